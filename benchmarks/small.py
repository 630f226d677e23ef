"""Work where Python is the whole cost: 32×32 images, and listing a million files."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process, resident_megabytes
from benchmarks.inputs import crops, jpegs
from benchmarks.peers import drain
from rayimg.options import Options
from rayimg.sources.lister import list_source


def run(bench):
    count = 200 if bench.quick else 40_000
    held = []
    for name, suffix, tolerance in (("PNGs", "png", 0), ("JPEGs", "jpg", 2)):
        folder = crops(bench, count, suffix, side=32)
        peers.check_agreement(folder, tolerance)
        runners = {
            "stream": lambda folder=folder: drain(rayimg.stream(folder)),
            "Daft": peers.best_daft(bench, folder),
            "Pillow, threaded": lambda folder=folder: drain(peers.pillow(folder)),
            "stream, threads=1": lambda folder=folder: drain(rayimg.stream(folder, threads=1)),
        }
        bench.report_rates(f"32×32 {name}", count, bench.race(runners, rounds=3))
        held.append((name, *_microseconds_a_file(folder, count)))
    bench.report("32×32 on one thread", ["", "µs a file", "Of that, holding the GIL"], held)
    _listing(bench, 2000 if bench.quick else 1_000_000)


def _microseconds_a_file(folder, count, passes=6):
    """All the time, and the share of it in which py-spy finds any thread holding the GIL."""
    code = (
        "import sys, time, rayimg\n"
        "def drain(): sum(map(len, rayimg.stream(sys.argv[1], threads=1)))\n"
        "drain(); print(flush=True)\n"
        "while True: start = time.perf_counter(); drain(); print(time.perf_counter() - start, flush=True)"
    )
    worker = subprocess.Popen([sys.executable, "-c", code, folder], stdout=subprocess.PIPE, text=True)
    try:
        worker.stdout.readline()
        seconds = min(float(worker.stdout.readline()) for _ in range(passes))
        share = _gil_share(worker.pid)
    finally:
        worker.kill()
        worker.wait()
    return seconds / count * 1e6, share * seconds / count * 1e6


def _gil_share(pid, rate=200, duration=10):
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking"]
        command += [f"--pid={pid}", f"--rate={rate}", f"--duration={duration}", "--format=raw"]
        said = subprocess.run([*command, "-o", f"{folder}/out"], capture_output=True, text=True, check=True)
    # A sample that failed was of a stack that changed meanwhile, so of a thread that held the GIL.
    samples, errors = map(int, re.search(r"Samples: (\d+) Errors: (\d+)", said.stdout).groups())
    return (samples + errors) / (rate * duration)


def _scandir_walk(folder):
    paths = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                paths += _scandir_walk(entry.path)
            else:
                paths.append(entry.path)
    return paths


def listing_bytes(folder):
    """What a listing keeps: its Arrow columns, and the growth of the whole process."""
    before = resident_megabytes()
    listing = list_source(folder, Options())
    return listing.rows.get_total_buffer_size(), (resident_megabytes() - before) * 1e6


def _listing(bench, count):
    folder = jpegs(bench, count)
    assert list_source(folder, Options()).rows["path"].to_pylist() == sorted(_scandir_walk(folder))
    runners = {"Listing": lambda: list_source(folder, Options()), "os.scandir": lambda: _scandir_walk(folder)}
    bench.report_rates(f"Listing {count:,} files", count, bench.race(runners), unit="Files")
    kept = [size / count for size in in_fresh_process(listing_bytes, folder)]
    path_length = len(next(folder.rglob("*.jpg")).as_posix())
    columns = ["Characters a path", "Bytes a file in the listing", "Bytes a file that the process grew"]
    bench.report("The listing's memory", columns, [(path_length, *kept)])
