"""What the benchmarks share. Each suite is a module with `run(bench)`, which prints Markdown tables."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Bench:
    photos: Path  # real photographs, from which the inputs are cut
    work: Path  # generated inputs, kept between runs
    quick: bool = False  # tiny inputs and one round: checks that a suite runs, measures nothing
    headline: bool = False  # only the cases in the README's chart
    tables: dict = field(default_factory=dict)

    def folder(self, name, make):
        """The folder `name`, which `make(folder)` fills the first time."""
        folder = self.work / (f"quick-{name}" if self.quick else name)
        done = folder.with_name(f".{folder.name}.done")
        if not done.exists():
            folder.mkdir(parents=True, exist_ok=True)
            make(folder)
            done.touch()
        return folder

    def race(self, runners, rounds=5, before=lambda: None):
        """Each function's best time in seconds. They take turns, so a noisy spell hits all alike.

        One that takes several seconds, and over twice as long as the first, is not run again.
        """
        best = dict.fromkeys(runners, float("inf"))
        for _ in range(1 if self.quick else rounds):
            for name, runner in runners.items():
                if max(3, 2 * next(iter(best.values()))) < best[name] < float("inf"):
                    continue
                before()
                start = time.perf_counter()
                runner()
                best[name] = min(best[name], time.perf_counter() - start)
        return best

    def report(self, title, columns, rows):
        self.tables[title] = [dict(zip(columns, row, strict=True)) for row in rows]
        lines = [columns, ["---"] * len(columns), *([_cell(value) for value in row] for row in rows)]
        print(f"\n### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)

    def report_rates(self, title, count, seconds, unit="Images"):
        """A row a runner, with how many times faster than it the first runner is."""
        first, ours = next(iter(seconds.items()))
        rows = [(name, count / time, f"{time / ours:.2f}×") for name, time in seconds.items()]
        self.report(title, ["", f"{unit} a second", f"{first} ÷ this"], rows)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def peak_megabytes():
    """This process's peak resident memory. Unlike getrusage, it does not inherit the parent's."""
    return _status_megabytes("VmHWM:")


def resident_megabytes():
    return _status_megabytes("VmRSS:")


def private_megabytes():
    """Resident memory without shared pages, such as those of Ray's object store."""
    return _status_megabytes("RssAnon:")


def _status_megabytes(field):
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024 / 1e6


def in_fresh_process(function, *arguments):
    """Call a module's function in a new interpreter; arguments and result travel as JSON."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as function;"
        "print('\\nRESULT', json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", code, json.dumps(arguments, default=os.fspath)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent.parent)
    if "\nRESULT " not in done.stdout:  # Ray may fail afterwards, as it shuts down in mid-job
        raise RuntimeError(f"{function.__name__} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.rpartition("\nRESULT ")[2].splitlines()[0])
