"""The same JPEGs from a folder, from archives, and from a web server that answers 30 ms late."""

import tarfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import rayimg
from benchmarks import peers
from benchmarks.inputs import files_of, jpegs
from benchmarks.peers import drain
from benchmarks.servers import web_servers

DELAY_SECONDS = 0.03


def run(bench):
    count = 200 if bench.quick else 20_000
    folder = jpegs(bench, count)
    _archives(bench, folder, count)
    _http(bench, files_of(folder)[: count // 2])


def _same_pixels(source, paths):
    return next(rayimg.stream(source, 100))["image"].equals(next(rayimg.stream(paths, 100))["image"])


def _archives(bench, folder, count):
    members = {path: Path(path).relative_to(folder).as_posix() for path in files_of(folder)}

    def make(archives):
        for name, method in (("stored.zip", zipfile.ZIP_STORED), ("deflated.zip", zipfile.ZIP_DEFLATED)):
            with zipfile.ZipFile(archives / name, "w", method) as archive:
                for path, member in members.items():
                    archive.write(path, member)
        for name, mode in (("plain.tar", "w"), ("gzipped.tar.gz", "w:gz")):
            with tarfile.open(archives / name, mode, format=tarfile.GNU_FORMAT) as archive:
                for path, member in members.items():
                    info = archive.gettarinfo(path, member)
                    with open(path, "rb") as stream:
                        archive.addfile(info, stream)

    archives = bench.folder(f"archives-{count}", make)
    names = {"Stored ZIP": "stored.zip", "Tar": "plain.tar"}
    names |= {"Deflated ZIP": "deflated.zip", "Gzipped tar": "gzipped.tar.gz"}
    sources = {"Folder": folder} | {title: archives / name for title, name in names.items()}
    assert all(_same_pixels(source, folder) for source in sources.values())
    runners = {name: lambda one=one: drain(rayimg.stream(one)) for name, one in sources.items()}
    seconds = bench.race(runners | {"Decoding alone, from the folder": lambda: drain(peers.ceiling(folder))})
    rows = [(name, count / time, f"{seconds['Folder'] / time:.2f}×") for name, time in seconds.items()]
    bench.report("Archives", ["", "Images a second", "This ÷ folder"], rows)


@contextmanager
def late_server(paths, delay):
    """Gives a URL for each of `paths`."""
    with web_servers(paths, delay) as (origin,):
        yield [f"{origin}/{index}.jpg" for index in range(len(paths))]


def _http(bench, paths):
    with late_server(paths, DELAY_SECONDS) as urls:
        assert _same_pixels(urls[:100], paths[:100])

        def daft(connections):
            return lambda: drain(peers.daft_frame(urls, max_connections=connections).iter_partitions())

        tried = bench.race({connections: daft(connections) for connections in (32, 128, 256, 512)}, rounds=1)
        best = min(tried, key=tried.get)
        runners = {"stream": lambda: drain(rayimg.stream(urls)), f"Daft, max_connections={best}": daft(best)}
        bench.report_rates("HTTP with 30 ms added to each reply", len(urls), bench.race(runners, rounds=3))
