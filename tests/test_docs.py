"""The manual's examples run, its links lead somewhere, and its references are current.

- A page's `python` blocks run as one script in a starter project; `await` works at the top level.
- `toml` blocks load as settings, and `yaml` blocks as manifests.
- `sh`, `python fleet` and `python app.py` blocks need a fleet. Their feature's tests run them.
- `yaml compose` blocks are Compose overrides, which its tests read.
- `shell` blocks are not run as written: they install, take minutes, or need Docker or a real model.
"""

import re
import subprocess
import sys
import tomllib
from itertools import product
from typing import get_args

import pytest

from scripts import references
from stepfleet.manifests.files import read_manifest
from stepfleet.settings import Settings
from stepfleet_cli.init import init
from tests.support.docs import PAGES, blocks
from tests.support.fleet import ROOT, clean_environment

RUN_WITH_AWAIT = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), "page", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if pending := eval(code, globals()):
    asyncio.run(pending)
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_and_links_work(page, tmp_path):
    for text in blocks(page, "toml"):
        Settings(**tomllib.loads(text))
    for text in blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text(text)
        read_manifest(tmp_path / "example.yaml")
    if script := "\n".join(blocks(page, "python")):
        init(tmp_path)
        options = {"cwd": tmp_path, "env": clean_environment(), "text": True, "check": True}
        subprocess.run([sys.executable, "-c", RUN_WITH_AWAIT], input=script, **options)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def prose(page):
    return re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_a_page_whose_examples_need_a_fleet_is_read_by_a_features_test():
    tests = [path.read_text() for path in ROOT.glob("tests/*/test_*.py")]
    for page, kind in product(PAGES, ("sh", "python fleet", "python app.py")):
        if blocks(page, kind):
            is_read = any(page.name in test and f', "{kind}")' in test for test in tests)
            assert is_read, f"No test runs the `{kind}` blocks of {page.name}."


def test_one_page_names_hosted_models_and_the_providers_sdks_list_them():
    from anthropic._data import DEPRECATED_MODELS
    from anthropic.types import Model
    from openai.types import ChatModel

    current = {*get_args(ChatModel), *get_args(get_args(Model)[0])} - DEPRECATED_MODELS.keys()
    pattern = re.compile(r"\b(?:gpt|claude)-[\w.-]*\w")
    named = {page.name: names for page in PAGES if (names := pattern.findall(page.read_text()))}
    assert named.keys() == {"models.md"}
    assert current.issuperset(named["models.md"])


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    listed = readme.read_text()
    assert [page for page in others if f"({page.relative_to(ROOT)})" not in listed] == []


def test_the_references_are_current():
    for file, text in references.pages().items():
        assert file.read_text() == text, "Run scripts/references."
