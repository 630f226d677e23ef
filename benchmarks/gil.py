"""The share of a process's CPU time in which some thread holds the GIL, by py-spy's samples."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RATE = 250


def gil_share(bench, make_work, *arguments):
    """`make_work(*arguments)` gives a function, which another process calls again and again."""
    code = (
        f"import sys; from {make_work.__module__} import {make_work.__name__} as make\n"
        "work = make(*sys.argv[1:]); work(); print(flush=True)\n"
        "while True: work()"
    )
    worker = subprocess.Popen(
        [sys.executable, "-c", code, *arguments], stdout=subprocess.PIPE, cwd=Path(__file__).parent.parent
    )
    try:
        worker.stdout.readline()
        before, start = _cpu_ticks(worker.pid), time.perf_counter()
        held = _held_share(worker.pid, 1 if bench.quick else 12)
        busy = (_cpu_ticks(worker.pid) - before) / 100 / (time.perf_counter() - start)
    finally:
        worker.kill()
        worker.wait()
    return held / busy


def _cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def _held_share(pid, seconds):
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
        command += [f"--pid={pid}", f"--rate={RATE}", f"--duration={seconds}", "--format=raw"]
        said = subprocess.run([*command, "-o", f"{folder}/out"], capture_output=True, text=True, check=True)
    # A sample that failed was of a stack that changed meanwhile, so of a thread that held the GIL.
    samples, errors = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", said.stdout).groups())
    return (samples + errors) / (RATE * seconds)
