"""Runs a fleet under faults, and checks what it did against the promise."""

import argparse
import resource
import shutil
import signal
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import uvloop

from tests.chaos.mutants import CUTS
from tests.chaos.trial import Trial

SOAK = {"runs": 3600, "faults": 90, "seconds": 900}

parser = argparse.ArgumentParser("scripts/chaos", description=__doc__)
parser.add_argument("--seed", type=int, help="picks the runs and the faults")
parser.add_argument("--runs", type=int)
parser.add_argument("--faults", type=int)
parser.add_argument("--seconds", type=float, help="spreads them over at least this long")
parser.add_argument("--without", choices=CUTS, help="takes a safeguard out of a copy of the code")
parser.add_argument("--soak", action="store_true", help="watches memory and sockets for 15 minutes")
given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
trial = Trial(**(SOAK if given["soak"] else {}) | given)
if trial.runs < trial.faults + 2:
    parser.error("--runs must be at least two more than --faults")

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # leave no process
folder = Path(tempfile.mkdtemp(prefix="stepfleet-chaos-"))
uvloop.run(trial.run(folder, partial(print, flush=True)))
by_kind = defaultdict(list)
for kind, text in trial.violations:
    by_kind[kind].append(text)
for kind, texts in by_kind.items():
    print(f"\n{kind.upper()}: {len(texts)}", *(f"  {text[:2000]}" for text in texts[:8]), sep="\n")
if by_kind:
    sys.exit(f"\nThe promise was broken. The logs and Redis's files are in {folder}")
shutil.rmtree(folder)
print("The promise held.")
