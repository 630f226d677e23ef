"""32×32 images, where Python is much of the cost."""

import rayimg
from benchmarks.gil import gil_share
from benchmarks.inputs import crops
from benchmarks.peers import drain
from benchmarks.photos import compare


def on_one_thread(folder):
    return lambda: drain(rayimg.stream(folder, threads=1))


def run(bench):
    count = 200 if bench.quick else 20_000
    held = []
    for name, suffix, tolerance in (("PNGs", "png", 0), ("JPEGs", "jpg", 2)):
        folder = crops(bench, count, suffix, side=32)
        compare(bench, f"32×32 {name}", folder, tolerance, {"stream, threads=1": on_one_thread(folder)})
        if not bench.headline:
            held.append((name, f"{gil_share(bench, on_one_thread, folder):.0%}"))
    if held:
        bench.report("32×32 on one thread", ["", "GIL held, of CPU time"], held)
