"""What each row of a listing will cost, and cuts that give shards of even cost."""

import os
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayimg.engines.threads import Pool
from rayimg.errors import NotAnImage
from rayimg.options import Options
from rayimg.pipeline.rows import Row, read_headers
from rayimg.sources import names
from rayimg.sources.lister import no_images
from rayimg.sources.listing import Listing
from rayimg.sources.packed import unread_members
from rayimg.sources.storage import Storage

# Work is counted in bytes read or decoded, of which a core gets through about 700 million a second.
FILE_WORK = 32 << 10
_SHARD_WORK = (4 << 20, 768 << 20)  # enough to repay a task, and little enough to do again
_SHARDS_A_SLOT = 8
_SHARD_BLOCKS = 4  # rows leave in order, so a shard of many blocks would hold up those behind it
_REMOTE_ROWS = 4096  # a shard of fewer spends much of its time with few requests in flight
_FIRST_ROWS = 32
_ROW_BYTES = 200  # of the columns other than the pixels
_MOST_STATS = 1 << 15
_SAMPLES = 16


class Costs(NamedTuple):
    work: np.ndarray
    nbytes: np.ndarray  # of the result
    large_file: int | None = None  # the largest of a sample


def header_costs(listing: Listing) -> Costs:
    return Costs(np.full(len(listing), 8.0 * FILE_WORK), np.full(len(listing), _ROW_BYTES))


def estimate(listing: Listing, options: Options) -> Costs:
    """From the sizes of the files, and the headers of a few that span those sizes."""
    files = listing.files()
    sizes = _file_sizes(files)
    sample = _sample(files, sizes, options, listing.source)
    known = sizes[[row.index for row in sample]]
    sizes[np.isnan(sizes)] = np.mean([row.size or 0 for row in sample])

    def like_the_sample(values: list[int]) -> np.ndarray:
        if np.isnan(known).any() or not np.ptp(known):
            return np.full(len(sizes), np.mean(values))
        order = np.argsort(known)
        return np.interp(sizes, known[order], np.array(values)[order])

    decoded = like_the_sample([row.header.nbytes if row.header and not row.error else 0 for row in sample])
    work = FILE_WORK + sizes * options.reads_whole_files + decoded * options.decodes
    if options.pixels == "decoded":
        nbytes = like_the_sample([0 if row.error else (row.plan or row.header).nbytes for row in sample])
    else:
        nbytes = sizes * (options.pixels == "encoded")
    if listing.has_series:
        counts = listing.rows["slices"].combine_chunks().value_lengths().to_numpy()
        work, nbytes = (np.add.reduceat(values, np.cumsum(counts) - counts) for values in (work, nbytes))
    return Costs(work, nbytes + _ROW_BYTES, max(row.size or 0 for row in sample))


def _file_sizes(files: pa.Table) -> np.ndarray:
    """NaN where only a server could say. In a long listing a local file stands for its neighbours too."""
    if "size" in files.column_names:
        sizes = files["size"].to_numpy().astype(float)
    else:
        sizes = np.full(len(files), np.nan)
    unknown = np.flatnonzero(np.isnan(sizes))
    step = len(unknown) // _MOST_STATS + 1
    paths = files["path"].take(unknown[::step]).to_pylist()
    with Pool(4) as pool:  # a network disk answers slowly
        runs = pool.map(_stat, (paths[start : start + 1024] for start in range(0, len(paths), 1024)))
        sizes[unknown] = np.repeat([size for run in runs for size in run], step)[: len(unknown)]
    return sizes


def _stat(paths: list[str]) -> list[float]:
    sizes: list[float] = []
    for path in paths:
        try:
            sizes.append(np.nan if names.is_url(path) else os.stat(path).st_size)
        except (OSError, ValueError):
            sizes.append(0)
    return sizes


def _sample(files: pa.Table, sizes: np.ndarray, options: Options, source: str) -> list[Row]:
    """The rows of some images, or bad files; at least one."""
    options = replace(options, pixels="none", verify=False, hashes=())
    storage = Storage(options.storage_options)
    at_hand = np.flatnonzero(~unread_members(files))
    by_size = at_hand[np.argsort(sizes[at_hand], kind="stable")]
    places = np.linspace(0, len(by_size) - 1, min(_SAMPLES, len(by_size))).round().astype(int)
    chosen = np.sort(by_size[places])
    with Pool(options.threads) as pool:
        runs = read_headers(files.take(chosen), options, storage, pool)
        if sample := [row for run in runs for row in run if not isinstance(row.error, NotAnImage)]:
            for row in sample:
                row.index = chosen[row.index]
            return sample
        with closing(read_headers(files, options, storage, pool)) as runs:
            for run in runs:
                if sample := [row for row in run if not isinstance(row.error, NotAnImage)]:
                    return sample
    raise no_images(source)


def even_cuts(
    costs: Costs, slots: int, block_bytes: int, is_uncertain: bool = False, is_remote: bool = False
) -> list[int]:
    """Where shards begin, and the last one ends. `is_uncertain` says that the work may be far more."""
    least, most = _SHARD_WORK
    total = costs.work.sum()
    worth = min(total // least, len(costs.work) // _REMOTE_ROWS) if is_remote else total // least
    rounds = _SHARDS_A_SLOT if is_uncertain else np.clip(worth // slots, 1, _SHARDS_A_SLOT)
    # A row's share of a shard, by whichever limit it uses up faster.
    shares = np.maximum(
        costs.work / min(most, total / (rounds * slots)), costs.nbytes / (_SHARD_BLOCKS * block_bytes)
    )
    done = np.cumsum(np.minimum(shares, 1))
    count = slots * max(1, int(np.ceil(done[-1] / slots - 1e-6)))
    # Cutting by the rows' middles gives a row that fills a shard a shard of its own.
    ends = np.searchsorted(done - np.minimum(shares, 1) / 2, np.arange(1, count) * (done[-1] / count))
    cuts = sorted({0, *ends.tolist(), len(done)})
    # Ray passes no limit down to a source, so `take` waits for the whole first block.
    return [0, _FIRST_ROWS, *cuts[1:]] if cuts[1] > 4 * _FIRST_ROWS else cuts
