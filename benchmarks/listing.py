"""Listing a million files, from their folder and from a table of their paths."""

import os

import pyarrow as pa

import rayimg
from benchmarks.harness import in_fresh_process, resident_megabytes
from benchmarks.inputs import jpegs
from rayimg.sources.listing.lister import Lister, ListSpec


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
    listing = Lister(ListSpec()).list(folder)
    return listing.columns.get_total_buffer_size(), (resident_megabytes() - before) * 1e6


def run(bench):
    count = 2000 if bench.quick else 1_000_000
    folder = jpegs(bench, count)
    paths = sorted(_scandir_walk(folder))
    table = pa.table({"path": paths})
    assert Lister(ListSpec()).list(folder).columns.equals(Lister(ListSpec()).list(table).columns)
    assert Lister(ListSpec()).list(folder).columns["path"].equals(table["path"])
    runners = {
        "The folder": lambda: Lister(ListSpec()).list(folder),
        "A table": lambda: Lister(ListSpec()).list(table),
        "A Python list": lambda: Lister(ListSpec()).list(paths),
        "os.scandir": lambda: _scandir_walk(folder),
    }
    rows = [(name, seconds / count * 1e6) for name, seconds in bench.race(runners, 3).items()]
    bench.report(f"Listing {count:,} files", ["", "µs a file"], rows)
    kept = [size / count for size in in_fresh_process(listing_bytes, folder)]
    columns = ["Characters a path", "Bytes a file in the listing", "Bytes a file that the process grew"]
    bench.report("The listing's memory", columns, [(len(paths[0]), *kept)])
    fewer = jpegs(bench, count // 10)
    table = rayimg.scan(fewer).select(["path"])
    runners = {
        "scan of a table": lambda: rayimg.scan(table),
        "scan of its folder": lambda: rayimg.scan(fewer),
    }
    bench.report_rates(f"Scanning {len(table):,} files", len(table), bench.race(runners, 3), unit="Files")
