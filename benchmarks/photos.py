"""The main job: JPEGs and PNGs through `stream`, `scan` and `read`; a cold page cache; memory; start-up."""

import subprocess
import sys
from functools import partial

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.inputs import crops, evict, files_of, jpegs, photo_copies
from benchmarks.peers import drain


def run(bench):
    count = 200 if bench.quick else 10_000
    small, photographs = jpegs(bench, count), photo_copies(bench, 1 if bench.quick else 15)
    others = {
        "stream, threads=1": lambda: drain(rayimg.stream(small, threads=1)),
        "scan": lambda: rayimg.scan(small),
        'stream, pixels="encoded"': lambda: drain(rayimg.stream(small, pixels="encoded")),
    }
    compare(bench, "250×250 JPEGs", small, 1, _alone(small) | others)
    compare(bench, "Photographs", photographs, 2, _alone(photographs))
    compare(bench, "250×250 PNGs", crops(bench, count // 4, "png"), 0, {})
    if not bench.headline:
        compare(bench, "Photographs, cold page cache", photographs, 2, {}, partial(evict, photographs))
        _memory(bench, count)
        _start(bench, files_of(small)[:10])


def _alone(folder):
    return {"Decoding alone": lambda: drain(peers.ceiling(folder))}


def compare(bench, title, folder, daft_tolerance, others, before=lambda: None):
    peers.check_agreement(folder, daft_tolerance)
    runners = {
        "stream": lambda: drain(rayimg.stream(folder)),
        **peers.at_best(bench, peers.DECODERS, folder, before),
        "Daft": peers.best_daft(bench, folder),
    }
    bench.report_rates(title, len(files_of(folder)), bench.race(runners | others, 3, before))


def streamed_peak(folder):
    drain(rayimg.stream(folder))
    return peak_megabytes()


def read_peak(folder):
    pixels = sum(image.nbytes for image in rayimg.arrays(rayimg.read(folder)["image"]))
    return peak_megabytes(), pixels / 1e6


def _memory(bench, count):
    rows = [
        ("stream", files, in_fresh_process(streamed_peak, jpegs(bench, files)), "")
        for files in (count, 10 * count)
    ]
    rows.append(("read", count, *in_fresh_process(read_peak, jpegs(bench, count))))
    bench.report("Memory", ["", "Files", "Peak MB", "Pixels kept, MB"], rows)


def _start(bench, paths):
    programs = {
        "import numpy, pyarrow": "import numpy, pyarrow",
        "import rayimg, and read ten files": f"import rayimg; rayimg.read({paths!r})",
    }
    runners = {
        name: lambda code=code: subprocess.run([sys.executable, "-c", code], check=True)
        for name, code in programs.items()
    }
    bench.report("Start-up", ["", "Seconds"], list(bench.race(runners, rounds=10).items()))
