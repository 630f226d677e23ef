"""Slide tiles against fastslide, OpenSlide and bare JPEG decoding; thumbnails, tissue, HTTP and nodes.

The slides are generated from OpenSlide's CMU-1-Small-Region.svs, which must be in a folder `slides` beside
that of the photographs.
"""

import os
import time
from collections import Counter
from functools import partial

import numpy as np
import tifffile

import rayimg
from benchmarks import slide_peers as peers
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.servers import range_server
from benchmarks.slide_inputs import TILE, write_slide
from rayimg import Tiles

_THUMBNAIL = (1024, 1024)
_AGREEING_TILES = 600


def run(bench):
    source = bench.photos.parent / "slides" / "CMU-1-Small-Region.svs"
    if not source.exists():
        print(f"\nThe slides suite is skipped: it needs {source}, from OpenSlide's test data.")
        return
    side, sparse_side, huge_side = (2048, 3072, 4096) if bench.quick else (16_384, 30_720, 100_000)

    def slide(name, side, tissue):
        return (
            bench.folder(name, lambda folder: write_slide(source, folder / "a.svs", side, tissue)) / "a.svs"
        )

    solid, sparse = slide("slide-solid", side, 1.0), slide("slide-fifth", sparse_side, 0.2)
    with peers.pools() as pools:
        targets = race_tiles(bench, pools, solid, side)
    targets += huge_slide(bench, slide("slide-huge", huge_side, 0.2), huge_side)
    targets += thumbnails(bench, {"generated": solid, "small real": source})
    targets += tissue_only(bench, sparse)
    targets += over_http(bench, sparse)
    if not bench.quick:  # starting three nodes takes longer than all the rest
        targets += two_nodes(bench, solid)
    bench.report("Slides: the targets", ["", "Measured", "Target"], targets)


def count_tiles(path, size=TILE, tissue=0.0):
    return sum(map(len, rayimg.stream(path, tiles=Tiles((size, size), tissue=tissue), progress=False)))


def check_agreement(path, size, corners, readers):
    corners = corners[:_AGREEING_TILES]
    table = next(iter(rayimg.stream(path, len(corners), tiles=Tiles((size, size)), progress=False)))
    assert [tuple(region[:2]) for region in table["region"].to_pylist()] == corners[: len(table)]
    for name, reader in readers.items():
        for ours, theirs in zip(rayimg.arrays(table["image"]), reader(path, size, corners), strict=False):
            if name == "fastslide":  # its pixels differ a little; a tile one pixel off differs by over 10
                assert np.abs(ours.astype(int) - theirs).mean() < 3
            else:
                np.testing.assert_array_equal(ours, theirs)


def race_tiles(bench, pools, path, side):
    leads = {}
    for size, where in ((TILE, "on the stored grid"), (224, "that straddle the stored grid")):
        readers = {"fastslide": peers.fastslide_tiles, "OpenSlide": peers.openslide_tiles}
        readers |= {"bare decoding": peers.bare_tiles} if size == TILE else {}
        corners = peers.grid(side, size)
        check_agreement(path, size, corners, readers)

        def checked(count, *arguments, expected=len(corners)):  # noqa: B008
            assert count(*arguments) == expected

        runners = {"rayimg.stream": partial(checked, count_tiles, path, size)} | {
            f"{name}, {kind}": partial(checked, share_out, reader, path, size, corners)
            for name, reader in readers.items()
            for kind, share_out in pools.items()
        }
        seconds = bench.race(runners, 3, before=lambda: os.utime(path))  # so that rayimg keeps no index
        bench.report_rates(f"{len(corners):,} tiles of {size} pixels {where}", len(corners), seconds, "Tiles")
        for name in readers:
            leads[size, name] = min(seconds[f"{name}, {kind}"] for kind in pools) / seconds["rayimg.stream"]
    return [
        (f"{size}-pixel tiles, rate ÷ that of {name}", f"{leads[size, name]:.2f}×", f"at least {target}×")
        for size, name, target in (
            (TILE, "bare decoding", 0.8),
            (224, "fastslide", 1.8),
            (224, "OpenSlide", 5),
        )
    ]


def scan_seconds(path):
    """In a new process, so this includes the imports that the call makes."""
    start = time.perf_counter()
    rows = len(rayimg.scan(path, tiles=Tiles(), progress=False))
    return rows, time.perf_counter() - start


def stream_megabytes(path, size):
    return count_tiles(path, size), peak_megabytes()


def huge_slide(bench, path, side):
    """Streamed in tiles that straddle the stored ones, since a row of those must then be kept."""
    scanned, seconds = in_fresh_process(scan_seconds, path)
    streamed, megabytes = in_fresh_process(stream_megabytes, path, 224)
    assert (scanned, streamed) == ((side // TILE) ** 2, (side // 224) ** 2)
    title = f"A slide of {side:,} pixels a side"
    return [
        (f"{title}: `scan` of {scanned:,} tiles", f"{seconds:.2f} s", "under 2 s"),
        (f"{title}: peak memory of `stream`", f"{megabytes:.0f} MB", "under 500 MB"),
    ]


def our_thumbnail(path):
    return rayimg.arrays(rayimg.read(path, size=_THUMBNAIL, fit="inside", progress=False)["image"])[0]


def openslide_thumbnail(path):
    import openslide

    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.get_thumbnail(_THUMBNAIL))


def thumbnails(bench, slides):
    rows, targets = [], []
    for name, path in slides.items():
        assert np.abs(our_thumbnail(path).astype(int) - openslide_thumbnail(path)).mean() < 3
        runners = {"ours": partial(our_thumbnail, path), "theirs": partial(openslide_thumbnail, path)}
        forget = partial(os.utime, path) if name == "generated" else lambda: None
        ours, theirs = bench.race(runners, before=forget).values()
        rows.append((f"The {name} slide", ours * 1000, theirs * 1000))
        targets.append(
            (f"Thumbnail of the {name} slide, time ÷ OpenSlide's", f"{ours / theirs:.2f}×", "at most 1×")
        )
    bench.report("A thumbnail of 1,024 pixels", ["", "rayimg.read, ms", "OpenSlide, ms"], rows)
    return targets


def tissue_only(bench, path):
    runners = {"All": partial(count_tiles, path), "`tissue=0.5`": partial(count_tiles, path, tissue=0.5)}
    counts = [runner() for runner in runners.values()]
    assert 0.15 < counts[1] / counts[0] < 0.25
    seconds = bench.race(runners, 3, before=lambda: os.utime(path))
    rows = [(name, count, seconds[name]) for name, count in zip(runners, counts, strict=True)]
    bench.report("A slide that is a fifth tissue", ["", "Tiles", "Seconds"], rows)
    return [("A fifth tissue, time ÷ that of all tiles", f"{rows[1][2] / rows[0][2]:.2f}×", "at most 0.3×")]


def over_http(bench, path):
    """The index is all that is not a tile. Judging tissue uses the tiles of one small level too."""
    with tifffile.TiffFile(path) as tiff:
        lengths = [np.array(page.databytecounts) for page in tiff.pages]
        across = tiff.pages.first.imagewidth // TILE
    index = path.stat().st_size - sum(map(np.sum, lengths))
    tissue = Tiles(tissue=0.5)
    rows = []
    with range_server(path) as server:
        listed = rayimg.scan(server.url, tiles=tissue)
        judging = server.bytes_sent - index
        cases = {
            "Every tile": (server.url, {"tiles": Tiles()}),
            "`tissue=0.5`": (server.url, {"tiles": tissue}),
            "Every fifth of those, shuffled": (listed[::5], {"tiles": tissue, "shuffle": 0}),
        }
        for name, (source, options) in cases.items():
            os.utime(path)
            server.bytes_sent = server.requests = 0
            batches = rayimg.stream(source, progress=False, **options)
            regions = np.array([region for batch in batches for region in batch["region"].to_pylist()], int)
            used = int(lengths[0][regions[:, 1] // TILE * across + regions[:, 0] // TILE].sum())
            rows.append((name, len(regions), server.requests, used, server.bytes_sent))
    bench.report(
        f"Over HTTP, with an index of {index:,} bytes; judging tissue takes {judging:,}",
        ["", "Tiles", "Requests", "Bytes of the tiles", "Bytes sent"],
        rows,
    )
    worst = max((sent - index) / used for *_, used, sent in rows)
    return [("Over HTTP, bytes less the index ÷ those of the tiles", f"{worst:.2f}×", "at most 1.3×")]


def two_nodes(bench, path):
    """Work goes to the node that is free, so one whose worker starts late gets less of the first job."""
    from benchmarks.nodes import Nodes, node_name

    def count_rows():
        rows = rayimg.load(path, tiles=Tiles(), transform=node_name, progress=False)
        batches = rows.iter_batches(batch_size=None, batch_format="pyarrow")
        names = Counter(name.tobytes() for batch in batches for name in rayimg.arrays(batch["image"]))
        return names[b"a"], names[b"b"]

    with Nodes() as nodes:
        nodes.add("a", "b")
        rows = [(job, *count_rows()) for job in ("first job", "second job")]
    bench.report("One slide on two nodes", ["", "Rows on one", "Rows on the other"], rows)
    return [
        (f"Two nodes, difference in rows, {job}", f"{abs(a - b) / max(a, b):.1%}", "at most 10%")
        for job, a, b in rows
    ]
