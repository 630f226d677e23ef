"""The main job: 250×250 JPEGs and PNGs through `stream`, `scan` and `read`; memory; start-up."""

import subprocess
import sys

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.inputs import crops, files_of, jpegs
from benchmarks.peers import drain


def run(bench):
    count = 200 if bench.quick else 20_000
    _jpeg_rates(bench, count)
    _png_rates(bench, count // 4)
    _memory(bench, count // 2)
    _start(bench, files_of(jpegs(bench, count))[:10])


def _jpeg_rates(bench, count):
    folder = jpegs(bench, count)
    peers.check_agreement(folder, daft_tolerance=1)
    runners = {
        "stream": lambda: drain(rayimg.stream(folder)),
        "Ceiling": lambda: drain(peers.ceiling(folder)),
        "Daft": peers.best_daft(bench, folder),
        "Pillow, threaded": lambda: drain(peers.pillow(folder)),
        "stream, threads=1": lambda: drain(rayimg.stream(folder, threads=1)),
        "scan": lambda: rayimg.scan(folder),
        'stream, pixels="encoded"': lambda: drain(rayimg.stream(folder, pixels="encoded")),
    }
    bench.report_rates("250×250 JPEGs", count, bench.race(runners, rounds=7))


def _png_rates(bench, count):
    folder = crops(bench, count, "png")
    peers.check_agreement(folder, daft_tolerance=0)
    runners = {
        "stream": lambda: drain(rayimg.stream(folder)),
        "Daft": peers.best_daft(bench, folder),
        "Pillow, threaded": lambda: drain(peers.pillow(folder)),
    }
    bench.report_rates("250×250 PNGs", count, bench.race(runners))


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
