"""A copy of the library with a safeguard cut out, to show that the checker notices."""

import shutil

from tests.support.fleet import ROOT

CUTS = {
    "fencing": [
        ("commit.lua", "state[1] ~= fence or ", ""),
        ("renew.lua", "fence == args[i + 1] and ", ""),
    ],
    "sweep": [("sweep.lua", "ipairs(overdue)", "ipairs({})")],
}


def library_without(safeguard, folder):
    package = shutil.copytree(ROOT / "shared/stepfleet", folder / "stepfleet")
    for name, old, new in CUTS[safeguard]:
        script = package / "store/lua" / name
        source = script.read_text()
        assert old in source, f"{name} no longer has {old!r}"
        script.write_text(source.replace(old, new))
    return folder
