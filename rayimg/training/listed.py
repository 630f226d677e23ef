"""The epochs of a source whose rows are all listed beforehand."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any
from warnings import catch_warnings

import numpy as np
import pyarrow.compute as pc

from rayimg.core.cropping import count_repeats, with_other_crops
from rayimg.core.samples import Files, SampleTable
from rayimg.credentials import column_without_secrets
from rayimg.errors import Error
from rayimg.features.tiles.inputs import Shared
from rayimg.formats import registry
from rayimg.job import Job, Source, prepare
from rayimg.options import Options
from rayimg.sources.archives.members import TarEntry
from rayimg.sources.listing.lister import no_images
from rayimg.sources.tables.rows import RowPlaces, mixing
from rayimg.table.columns import as_mask, edges_of
from rayimg.training.epochs import Epochs, Run, Setting, Spares
from rayimg.training.order import Order
from rayimg.training.shared import places_with_rows

_STATE_1_WINDOW = 128 << 20  # the bytes of Parquet that were mixed at a time


class ListedEpochs(Epochs):
    def __init__(self, job: Job, order: Order, rank: int) -> None:
        self._samples, self._tiles, self._order, self._rank = job.samples, job.options.tiles, order, rank
        self._count = len(order)
        self._old_epoch: int | None = None  # of a state of format 1, which keeps that format's order
        if order.count and not self._count:
            rows = f"{job.samples.source} has {order.count:,} images"
            if order.epoch_rows:
                rows = f"epoch_rows is {order.epoch_rows:,}"
            elif order.buckets is not None and order.weights is None:
                rows = f"The fullest of the `buckets` has {np.bincount(order.buckets).max():,} images"
            raise Error(
                f"{rows}, too few for one batch of {order.batching.batch_size} on each of "
                f"{order.batching.ranks} ranks. Lower batch_size, or drop drop_last=True."
            )

    def __len__(self) -> int:
        return self._count

    def __str__(self) -> str:
        return f"{len(self._samples):,} images, in {len(self):,} batches for this rank"

    def runs(self, epoch: int, first: int) -> Iterator[Run]:
        is_old, order = epoch == self._old_epoch, self._order
        if order.batching.ranks > 1 and not is_old:
            order = replace(order, groups=_groups(self._samples))
        with mixing(_STATE_1_WINDOW if is_old else None):
            rows, lengths, spares = order.steps(epoch, self._mix)
        size, ranks = self._order.batching.batch_size, self._order.batching.ranks
        repeats, ends = count_repeats(rows), lengths.cumsum()
        cuts = {int(lengths[:first].sum()), *ends[first:][lengths[first:] < size * ranks].tolist(), len(rows)}
        for start, stop in pairwise(sorted(cuts)):
            places = np.arange(start + self._rank, stop, ranks)
            samples = with_other_crops(self._samples.take(rows[places]), repeats[places] << 32)
            yield Run(samples, places, partial(self._spares, spares, rows[places]))

    def _mix(self, rows: np.ndarray | None, random: np.random.RandomState) -> np.ndarray:
        image = self._samples.inputs["image"]
        if rows is None:
            return image.permutation(random, len(self._samples))
        return image.take(rows).permutation(random, len(rows))

    def _spares(self, spares: np.ndarray, rows: np.ndarray, batch: slice) -> Spares:
        if (buckets := self._order.buckets) is None:
            return Spares(self._samples, [spares], rows[batch])
        turns = dict.fromkeys([int(buckets[rows[batch.start]]), *range(buckets.max() + 1)])
        return Spares(self._samples, (spares[buckets[spares] == one] for one in turns), rows[batch])

    def settings(self) -> dict[str, Setting]:
        return {"dataset": self._fingerprint, "parts": self._parts_fingerprint, **self._order_fingerprints}

    def state(self, epoch: int, given: int) -> dict[str, Any]:
        return {"old_order": epoch == self._old_epoch}

    def upgraded(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Format 1 kept the signatures of URLs in its fingerprint, and had none of the parts."""
        is_old = state["dataset"] != self._fingerprint and state["dataset"] == fingerprint(
            self._samples, lambda paths: paths
        )
        dataset = self._fingerprint if is_old else state["dataset"]
        return {"parts": self._parts_fingerprint, **state, "dataset": dataset}

    def resume(self, state: Mapping[str, Any]) -> None:
        self._old_epoch = state["epoch"] if state.get("old_order", True) else None

    @cached_property
    def _order_fingerprints(self) -> dict[str, Setting]:
        given = {"weights": self._order.weights, "bucket_rows": self._order.buckets}
        return {
            name: None if one is None else hashlib.sha256(one.astype("<f8").tobytes()).hexdigest()[:32]
            for name, one in given.items()
        }

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._samples)

    @cached_property
    def _parts_fingerprint(self) -> str:
        """Tell apart rows that have the same paths, and show other parts of those files."""
        samples, tiles, digest = self._samples, self._tiles, hashlib.sha256()
        cells = sorted(samples.inputs["image"].files.column("column").unique().drop_null().to_pylist())
        digest.update(repr([tiles and (tiles.size, tiles.mpp), cells]).encode())
        for name in sorted({"region", "paths"} & set(samples.columns.column_names)):
            for start in range(0, len(samples), 1 << 16):
                part = column_without_secrets(samples.columns[name].slice(start, 1 << 16))
                digest.update(repr(part.to_pylist()).encode())
        return digest.hexdigest()[:32]


def _groups(samples: SampleTable) -> np.ndarray | None:
    """Number each row's tar or row group, if every row is a picture in one, or else its picture if
    it is a patch.
    """
    if isinstance(image := samples.inputs["image"], Shared):
        return np.unique(image.owners, return_inverse=True)[1] if len(samples) else None
    files = samples.inputs["image"].files
    if not isinstance(samples.inputs["image"], Files) or not len(files):
        return None
    if files.are(TarEntry).all():
        return files.location_numbers()
    return RowPlaces(files).groups if files.are_grouped.all() else None


def fingerprint(samples: SampleTable, clean: Callable[[Any], Any] = column_without_secrets) -> str:
    digest, listed = hashlib.sha256(), samples.columns
    for start in range(0, len(listed), 1 << 16):
        part = listed.slice(start, 1 << 16)
        digest.update(repr([clean(part[name]).to_pylist() for name in ("id", "path", "label_id")]).encode())
    if listed["path"].null_count:  # bytes in memory have nothing else to tell them by
        digest.update(samples.inputs["image"].files.numbers("size").tobytes())
    return digest.hexdigest()[:32]


def with_layout(state: Mapping[str, Any], source: Source, options: Options, job: Job) -> Mapping[str, Any]:
    """Format 1 knew no layouts, so it saw other labels. Its place holds if the rows are the same."""
    with suppress(Error), catch_warnings(action="ignore"):
        old = images_of(prepare(source, options.changed(layout="files"), counted=True, rereads=True))
        is_same = old.columns["path"].equals(job.samples.columns["path"])
        if is_same and state["dataset"] == fingerprint(old, lambda paths: paths):
            return {**state, "dataset": fingerprint(job.samples)}
    return state


def images_of(job: Job) -> SampleTable:
    """The samples that give rows. A file that is named as a picture does, so only the others are opened."""
    samples = job.samples
    if isinstance(image := samples.inputs["image"], Shared) and not job.options.tiles:
        doubtful = np.flatnonzero(
            np.bincount(image.owners)[image.owners] == 1
        )  # as a file that is no picture has
    elif type(image.file_by_file()) is Files or (job.options.series and not job.options.tiles):
        pattern = "(?i)(?:{})$".format(
            "|".join(map(re.escape, filter(registry.promises_image, registry.IMAGE_SUFFIXES)))
        )
        doubtful = np.flatnonzero(
            as_mask(pc.invert(pc.match_substring_regex(samples.columns["path"], pattern)))
        )
        if not job.options.series:  # a cell always gives a row
            doubtful = doubtful[~samples.inputs["image"].files.are_cells[doubtful]]
    elif job.options.tiles:  # a file that could not be cut has one sample, with no region
        doubtful = np.flatnonzero(~edges_of(samples.columns["region"]).any(1))
    else:
        doubtful = np.empty(0, np.int64)
    if not len(doubtful):
        return samples
    checked = replace(job, samples=samples.take(doubtful), spec=replace(job.spec, on_error="record"))
    is_row = np.ones(len(samples), bool)
    is_row[doubtful] = False
    is_row[doubtful[places_with_rows(checked)]] = True
    if not is_row.any() and not job.deferred:  # then other pictures follow
        raise no_images(samples.source)
    return samples.take(np.flatnonzero(is_row))
