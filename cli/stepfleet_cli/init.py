"""`stepfleet init`."""

import shlex
import shutil
import sys
from pathlib import Path

STARTER = Path(__file__).with_name("starter")
FILES = {
    "stepfleet.toml": "stepfleet.toml",
    "app.py.txt": "app.py",
    "agents/assistant.yaml": "agents/assistant.yaml",
    "gitignore": ".gitignore",
}


def init(directory: Path = Path(), /) -> None:
    """Make a starter project. It runs with no API key, on a scripted model.

    Args:
        directory: Where to make it.
    """
    taken = [name for name in FILES.values() if (directory / name).exists()]
    if clashes := [name for name in taken if name != ".gitignore"]:
        sys.exit(f"error: {directory / clashes[0]} exists. Choose another folder.")
    try:
        for source, name in FILES.items():
            if name not in taken:
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(STARTER / source, directory / name)
    except OSError as error:
        sys.exit(f"error: cannot write to {directory}: {error.strerror}.")
    print(f"Made a project in {directory.resolve()}. Next:\n")
    if directory != Path():
        print(f"  cd {shlex.quote(str(directory))}")
    print(
        '  stepfleet dev\n  stepfleet run assistant "Where is order A-1001?"  # in another terminal'
    )
