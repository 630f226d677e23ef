"""A partition is a part of a job that one worker reads alone.

Listed samples are cut into some of even cost.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.plan import NO_PLAN, Plan, Planner
from rayimg.core.products import Encoded
from rayimg.core.samples import Input, SampleTable
from rayimg.core.spec import Spec
from rayimg.errors import BadFile, NotAnImage, redact
from rayimg.sources import names
from rayimg.sources.archives.compressed_tar import MemberLoader, between_archives, unread_members
from rayimg.sources.entries import Entries
from rayimg.sources.listing.lister import no_images
from rayimg.sources.listing.listing import Listing
from rayimg.sources.listing.parts import Parts
from rayimg.sources.storage.storage import Storage
from rayimg.sources.streaming import MIXED_PARTS, listings, seeded
from rayimg.sources.tables.rows import RowPlaces
from rayimg.table.image import IMAGE
from rayimg.threads import Pool

# Work is counted in bytes read or decoded, of which a core gets through about a billion a second.
FILE_WORK = 32 << 10
ROW_BYTES = 200  # of the columns other than the pixels
_MOST_STATS = 1 << 15
_USUAL_COMPRESSION = 10
_PROBES = 16
_PROBED_FILES = 256  # about, where a sample has many


class Partition(ABC):
    """The driver and Ray hold partitions. Only the worker that reads one holds its samples."""

    name: str  # for messages
    rows: int  # about
    nbytes: int  # about, of its result

    @abstractmethod
    def files(self) -> Entries:
        """Say what must be fetched, so that a worker can tell whether it sees the same."""

    @abstractmethod
    def tables(self, storage: Storage) -> Iterator[SampleTable]: ...


class Listed(Partition):
    def __init__(self, table: SampleTable, nbytes: int = 0) -> None:
        self._table, self.rows, self.nbytes = table, len(table), nbytes
        first, last = (redact(table.name_of(index)) for index in (0, len(table) - 1))
        self.name = first if len(table) == 1 else f"The {len(table):,} files from {first} to {last}"

    def files(self) -> Entries:
        return self._table.files()

    def tables(self, storage: Storage) -> Iterator[SampleTable]:
        yield self._table


Tabulate = Callable[[Listing, Storage], SampleTable]


@dataclass(frozen=True)
class Streamed:
    """Samples that are listed while they are read."""

    parts: Parts
    tabulate: Tabulate  # applies the job's steps to a chunk
    seed: int | None = None  # if the rows are shuffled
    skip: int = 0  # chunks of the first part that are read elsewhere

    def shuffled(self, seed: int) -> "Streamed":
        parts = self.parts.divided(MIXED_PARTS).for_mixing()
        dealt = parts.take(seeded(seed, 0).permutation(len(parts)))
        return replace(self, parts=dealt, seed=seed)

    def tables(self, storage: Storage, rows: int) -> Generator[SampleTable]:
        """Give the samples, in tables that end where batches of `rows` do."""
        with closing(listings(self.parts, storage, rows, self.seed, self.skip)) as chunks:
            yield from filter(len, (self.tabulate(chunk, storage) for chunk in chunks))


class Workers(NamedTuple):
    """What partitions are cut for."""

    slots: int  # how many are read at once
    future_slots: int  # how many may be, once more nodes have joined
    block_bytes: int


def listed_partitions(
    table: SampleTable, costs: "Costs", workers: Workers, storage: Storage, is_uncertain: bool = False
) -> Iterator[Listed]:
    if not len(table):
        return
    files = table.files()
    cuts = even_cuts(
        costs, workers.slots, workers.block_bytes, is_uncertain, files.has_urls, workers.future_slots
    )
    if len(images := table.inputs["image"].files) == len(table) and images.has_cells:
        cuts = RowPlaces(images).aligned(cuts)
    cuts = table.inputs["image"].aligned(cuts)
    whole_archives = between_archives(files, cuts, 2 * workers.slots) if len(files) == len(table) else None
    members = MemberLoader(files, storage, storage.max_bytes)
    for start, stop in pairwise(whole_archives or cuts):
        part = table.take(np.arange(start, stop))
        if not whole_archives:  # or every worker would inflate a compressed tar from its start
            part = part.map_files(members.loaded)
        yield Listed(part, int(costs.nbytes[start:stop].sum()))


class Costs(NamedTuple):
    work: np.ndarray
    nbytes: np.ndarray  # of the result
    large_file: int | None = None  # the largest that was probed


def header_costs(count: int) -> Costs:
    return Costs(np.full(count, 8.0 * FILE_WORK), np.full(count, ROW_BYTES))


def estimate(table: SampleTable, spec: Spec, storage: Storage) -> Costs:
    """From the sizes of the image files, and the plans of a few samples that span those sizes."""
    if not len(table):
        return header_costs(0)
    image = table.inputs["image"]
    sizes = _by_sample(image, file_sizes(image.files), len(table))
    if image.files.are_grouped.any():  # a probe would have to read a row group
        return _guess(np.nan_to_num(sizes), spec)
    with Pool(spec.threads) as pool:
        probes = _probe(table, sizes, HeaderReader(spec.codec, storage, pool, whole=False))
        planner = Planner(spec.plan, pool.share)
        plans = [_plan(picture, planner) for picture in probes.values()]
    known, files_a_sample = sizes[list(probes)], len(image.files) / len(table)
    probed_sizes = np.array([picture.file_bytes or 0 for picture in probes.values()])
    sizes[np.isnan(sizes)] = probed_sizes.mean() * min(1, files_a_sample)  # tiles share their file

    def like_the_probes(values: list[int]) -> np.ndarray:
        if np.isnan(known).any() or not np.ptp(known):
            return np.full(len(sizes), np.mean(values))
        order = np.argsort(known)
        return np.interp(sizes, known[order], np.array(values)[order])

    decoded, result = (
        like_the_probes([one.cost for one in plans]),
        like_the_probes([one.nbytes for one in plans]),
    )
    if spec.cutting:  # the plans are those of whole pictures, each of which is decoded once
        voxels = like_the_probes([prod(one.layout[0][-1 - len(spec.cutting.size) : -1]) for one in plans])
        result *= prod(spec.cutting.size) / voxels.clip(1)
        decoded = result + decoded * np.minimum(1, image.by_sample(np.ones(len(image.files))))
    work, nbytes, _ = _costs(sizes, decoded, result, spec)
    large_file = int(probed_sizes.max() / max(1, files_a_sample))
    return Costs(work + FILE_WORK * max(0, files_a_sample - 1), nbytes, large_file)


def _guess(sizes: np.ndarray, spec: Spec) -> Costs:
    decoded = _USUAL_COMPRESSION * sizes
    result = np.full(len(sizes), 3.0 * prod(spec.plan.size)) if spec.plan.size else decoded
    return _costs(sizes, np.maximum(decoded, result), result, spec)


def _costs(stored: np.ndarray, decoded: np.ndarray, result: np.ndarray, spec: Spec) -> Costs:
    """From each sample's bytes at those three stages."""
    decodes = any(product.decodes for product in spec.products)
    gives_pixels = any(one.needs and one.needs.decodes and one.field.type == IMAGE for one in spec.columns)
    gives_bytes = any(isinstance(product, Encoded) for product in spec.products)
    work = FILE_WORK + stored * bool(spec.products) + decoded * decodes
    return Costs(work, ROW_BYTES + result * gives_pixels + stored * gives_bytes)


def _by_sample(image: Input, amounts: np.ndarray, count: int) -> np.ndarray:
    return np.array(image.by_sample(amounts), float) if len(amounts) else np.zeros(count)


def _plan(picture: Picture, planner: Planner) -> Plan:
    with suppress(BadFile):
        return NO_PLAN if picture.fault else planner.plan(picture.header)
    return NO_PLAN


def file_sizes(files: Entries) -> np.ndarray:
    """NaN where only a server could say. In a long listing a local file stands for its neighbours too."""
    sizes = files.sizes()
    unknown = np.flatnonzero(np.isnan(sizes) & ~files.having("data"))
    if not len(unknown):
        return sizes
    step = len(unknown) // _MOST_STATS + 1
    paths = files.paths.take(unknown[::step]).to_pylist()
    with Pool(4) as pool:  # a network disk answers slowly
        chunks = pool.map(_stat, (paths[start : start + 1024] for start in range(0, len(paths), 1024)))
        sizes[unknown] = np.repeat([size for chunk in chunks for size in chunk], step)[: len(unknown)]
    return sizes


def _stat(paths: list[str | None]) -> list[float]:
    sizes: list[float] = []
    for path in paths:
        try:
            sizes.append(np.nan if not path or names.is_url(path) else os.stat(path).st_size)
        except (OSError, ValueError):
            sizes.append(0)
    return sizes


def _probe(table: SampleTable, sizes: np.ndarray, reader: HeaderReader) -> dict[int, Picture]:
    """Some samples' pictures, sound or bad, by index; at least one."""
    image = table.inputs["image"]
    at_hand = np.flatnonzero(_by_sample(image, unread_members(image.files).astype(float), len(table)) == 0)
    by_size = at_hand[np.argsort(sizes[at_hand], kind="stable")]
    count = min(len(by_size), _PROBES, max(2, _PROBED_FILES * len(table) // max(1, len(image.files))))
    spread = np.sort(by_size[np.linspace(0, len(by_size) - 1, count).round().astype(int)])
    found = dict(_pictures(image.take(spread), spread, reader)) if count else {}
    if not found:
        with closing(_pictures(image, np.arange(len(table)), reader)) as all_pictures:
            found = dict(islice(all_pictures, 1))
    if not found:
        raise no_images(table.source)
    return found


def _pictures(image: Input, indices: np.ndarray, reader: HeaderReader) -> Generator[tuple[int, Picture]]:
    with closing(image.open(reader)) as chunks:
        for index, picture in zip(indices, chain.from_iterable(chunks), strict=False):
            if not isinstance(picture.fault, NotAnImage):
                yield int(index), picture


_PARTITION_WORK = (4 << 20, 768 << 20)  # enough to repay a task, and little enough to do again
_PARTITIONS_A_SLOT = 8
_PARTITION_BLOCKS = 4  # rows leave in order, so a partition of many blocks would hold up those behind it
_REMOTE_ROWS = 4096  # a partition of fewer spends much of its time with few requests in flight
_TASKS_A_SECOND = 50  # Ray Data costs the driver about 10 ms a task
_FEW_TASKS = 64  # cost it too little to be worth sparing
_WORK_A_SECOND = 1e9
_FIRST_ROWS = 32
_PARTITIONS_A_FUTURE_SLOT = 4
_FUTURE_PARTITION_WORK = 128 << 20


def most_tasks(work: float, slots: int) -> int:
    """Give the number of tasks that the driver can start while the workers do this much work.

    Past the point where more tasks would cost the driver more than they save, some CPUs are better left idle.
    """
    affordable = _TASKS_A_SECOND * work / _WORK_A_SECOND  # by a driver that feeds one CPU
    rounds = int(affordable / slots / slots)
    return max(rounds * slots, min(slots, int(affordable**0.5)), _FEW_TASKS)


def even_cuts(
    costs: Costs,
    slots: int,
    block_bytes: int,
    is_uncertain: bool = False,
    is_remote: bool = False,
    future_slots: int = 0,
) -> list[int]:
    """Say where partitions begin, and the last one ends. `is_uncertain` says that the work may be far more.

    The cuts cannot change later, and the autoscaler adds nodes only for partitions that wait. So there are
    also enough for `future_slots`, as far as the work repays them.
    """
    least, most = _PARTITION_WORK
    total = costs.work.sum()
    worth = min(total // least, len(costs.work) // _REMOTE_ROWS) if is_remote else total // least
    rounds = _PARTITIONS_A_SLOT if is_uncertain else np.clip(worth // slots, 1, _PARTITIONS_A_SLOT)
    repaid = len(costs.work) if is_uncertain else total // _FUTURE_PARTITION_WORK
    wanted = max(rounds * slots, min(repaid, _PARTITIONS_A_FUTURE_SLOT * future_slots))
    # A row's share of a partition, by whichever limit it uses up faster.
    shares = np.maximum(
        costs.work / min(most, total / wanted), costs.nbytes / (_PARTITION_BLOCKS * block_bytes)
    )
    done = np.cumsum(np.minimum(shares, 1))
    count = slots * max(1, int(np.ceil(done[-1] / slots - 1e-6)))
    count = min(count, max(most_tasks(total, slots), wanted if is_uncertain else 0))
    # Cutting by the rows' middles gives a row that fills a partition a partition of its own.
    ends = np.searchsorted(done - np.minimum(shares, 1) / 2, np.arange(1, count) * (done[-1] / count))
    cuts = sorted({0, *ends.tolist(), len(done)})
    # `take` waits for the whole first block, and `iter_batches` for the second too, so those are small.
    return [0, _FIRST_ROWS, 2 * _FIRST_ROWS, *cuts[1:]] if cuts[1] > 4 * _FIRST_ROWS else cuts
