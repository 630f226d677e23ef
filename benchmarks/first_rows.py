"""Peak memory up to the first batch of Parquet and of slides, beside that at a tenth of the size."""

import os
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.inputs import files_of, jpegs
from benchmarks.servers import web_servers
from benchmarks.slide_inputs import write_slide

BATCH, FILE_ROWS, GROUP_ROWS = 256, 2000, 100


def first_batch(verb, source, is_tiled):
    options = {"tiles": rayimg.Tiles(tissue=0.5)} if is_tiled else {"size": 224, "fit": "crop"}
    start = time.perf_counter()
    if verb == "stream":
        batch = next(batches := iter(rayimg.stream(source, BATCH, mode="RGB", **options)))
        assert batch["id"][0].as_py() == 0
    else:
        ranks = {"rank": 7, "world_size": 16, "epoch_rows": 10**6}
        batch = next(
            batches := iter(rayimg.Loader(source, BATCH, shuffle=True, mode="RGB", **ranks, **options))
        )
    assert len(batch["image"]) == BATCH and batches
    return time.perf_counter() - start, peak_megabytes()


def links(bench, name, original, count):
    def make(folder):
        for number in range(count):
            (path := folder / f"{number:05}{original.suffix}").unlink(missing_ok=True)
            os.link(original, path)

    return bench.folder(f"{name}-{count}", make)


def pictures(bench, count):
    def make(folder):
        files = [path.read_bytes() for path in map(Path, files_of(jpegs(bench, FILE_ROWS)))]
        table = pa.table({"image": files, "label": np.arange(len(files)) % 1000})
        pq.write_table(table, folder / "part.parquet", GROUP_ROWS)

    return links(
        bench, "parquet-links", bench.folder("parquet-part", make) / "part.parquet", count // FILE_ROWS
    )


def urls(bench, count, server, names):
    """One file, in Arrow's usual groups of a million rows. Each URL is distinct."""
    path, schema = (
        bench.work / f"urls-{count}.parquet",
        pa.schema({"url": pa.string(), "caption": pa.string()}),
    )
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, count, 1 << 20):
            rows = np.arange(start, min(count, start + (1 << 20)))
            numbers = pa.array(rows).cast(pa.string())
            own = pc.binary_join_element_wise(server, pa.array(names).take(rows % len(names)), "")
            writer.write_table(
                pa.table([own, pc.binary_join_element_wise("A photograph", numbers, ", ")], schema)
            )
    return path


def slides(bench, count):
    source = bench.photos.parent / "slides" / "CMU-1-Small-Region.svs"
    side = 8192 if bench.quick else 40_960
    one = bench.folder(f"slide-{side}", lambda folder: write_slide(source, folder / "a.svs", side, 0.5))
    return links(bench, "slide-links", one / "a.svs", count)


def run(bench):
    scale, rows, served = 50 if bench.quick else 1, [], files_of(jpegs(bench, FILE_ROWS))
    with web_servers(served, 0) as (server,):
        names = [f"/{number}.jpg" for number in range(len(served))]
        sources = {
            "Parquet of 20 million pictures": (20_000_000, lambda count: pictures(bench, count)),
            "Parquet of 20 million URLs": (20_000_000, lambda count: urls(bench, count, server, names)),
            "4,000 slides": (4000, lambda count: slides(bench, count)),
        }
        for name, (count, make) in sources.items():
            both = make(count // scale // 10), make(count // scale)
            for verb in ("stream", "Loader"):
                (_, small), (seconds, peak) = (
                    in_fresh_process(first_batch, verb, one, "slides" in name) for one in both
                )
                rows.append((name, verb, seconds, peak, f"{peak / small:.2f}×"))
    bench.report(
        "Up to the first batch", ["", "Through", "Seconds", "Peak MB", "Peak ÷ that at a tenth"], rows
    )
