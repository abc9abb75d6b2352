import re

from tests.support.fleet import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, kind):
    """The fenced blocks whose whole info string is `kind`."""
    fenced = re.findall(r"^```([^\n]*)\n(.*?)^```$", (ROOT / page).read_text(), re.M | re.S)
    return [text for info, text in fenced if info == kind]
