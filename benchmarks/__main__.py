"""Run the benchmarks: python -m benchmarks --photos FOLDER [--headline | SUITE ...]"""

import argparse
import importlib
import json
import os
import tempfile
from pathlib import Path

from benchmarks import HEADLINE, SUITES
from benchmarks.harness import Bench

os.environ.update(DO_NOT_TRACK="1", DAFT_ANALYTICS_ENABLED="0", DAFT_PROGRESS_BAR="0")
os.environ.update(RAY_USAGE_STATS_ENABLED="0")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default all")
parser.add_argument("--photos", type=Path, required=True, help="a folder of real JPEG photographs")
parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "rayimg-benchmarks")
parser.add_argument("--headline", action="store_true", help="only the cases in the README's chart")
parser.add_argument("--quick", action="store_true", help="tiny inputs, only to check that the suites run")
parser.add_argument("--json", type=Path, help="also write the tables here")
arguments = parser.parse_args()

bench = Bench(arguments.photos.resolve(), arguments.work.resolve(), arguments.quick, arguments.headline)
for suite in arguments.suites or (HEADLINE if arguments.headline else SUITES):
    importlib.import_module(f"benchmarks.{suite}").run(bench)
    if arguments.json:
        arguments.json.write_text(json.dumps(bench.tables, indent=1))
