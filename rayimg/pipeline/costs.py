"""What each sample will cost, judged before a job is cut into shards."""

import os
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import chain, islice
from math import prod
from typing import NamedTuple

import numpy as np

from rayimg.engines.threads import Pool
from rayimg.errors import BadFile, NotAnImage
from rayimg.pipeline.headers import HeaderReader
from rayimg.pipeline.pictures import Picture
from rayimg.pipeline.plan import NO_PLAN, Plan, Planner
from rayimg.pipeline.products import Encoded
from rayimg.pipeline.samples import Input, SampleTable
from rayimg.pipeline.spec import Spec
from rayimg.sources import names
from rayimg.sources.entries import Entries, Packing
from rayimg.sources.lister import no_images
from rayimg.sources.packed import unread_members
from rayimg.sources.storage import Storage
from rayimg.table.image import IMAGE

# Work is counted in bytes read or decoded, of which a core gets through about 700 million a second.
FILE_WORK = 32 << 10
ROW_BYTES = 200  # of the columns other than the pixels
_MOST_STATS = 1 << 15
_USUAL_COMPRESSION = 10
_PROBES = 16
_PROBED_FILES = 256  # about, where a sample has many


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
    sizes = _by_sample(image, _file_sizes(image.files), len(table))
    if image.files.packed_as(Packing.ROW).any():  # a probe would have to read a row group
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


def _file_sizes(files: Entries) -> np.ndarray:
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
