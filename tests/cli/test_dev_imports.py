from pathlib import Path

from stepfleet_cli.dev_watch import try_app

USED = {
    "app.py": "import stepfleet, importlib\napp = stepfleet.App()\nprint('hello', end='')\n"
    "importlib.import_module('plug' + 'in')\nSERVER = 'servers/clock.py'\n"
    "def later():\n    from shop.orders import find\n",
    "plugin.py": "",
    "shop/__init__.py": "",
    "shop/orders.py": "from . import prices",
    "shop/prices.py": "def broken(:",
    "servers/clock.py": "",
    "notes.py": "",
    "stepfleet.toml": "[mcp_commands.n]\ncommand = ['python', 'notes.py']\ntenants = ['*']",
}
UNUSED = {"client.py": "import app, report", "report.py": "", "tests/test_app.py": "import app"}


async def test_the_apps_files_are_told_from_the_scripts_beside_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (USED | UNUSED).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    app = await try_app()
    assert [name for name in USED | UNUSED if app.uses(Path(name))] == list(USED)
