"""Images by index, for PyTorch's DataLoader. It does not import torch."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.api import Source
from rayimg.engines.threads import usable_cpus
from rayimg.errors import Error
from rayimg.options import Keywords, parse, spells_out_options
from rayimg.pipeline.job import Job, batch_bytes, prepare, run_here
from rayimg.pipeline.shard import read_shard
from rayimg.pipeline.tally import Tally
from rayimg.sources.listing import Listing
from rayimg.sources.storage import Storage
from rayimg.table.image import IMAGE, arrays

_PIXELS = pa.schema({"label_id": pa.int64(), "image": IMAGE})
_PLACES = pa.schema({"id": pa.int64()})
_MOST_CLASSES = 10_000_000


class ImageDataset:
    """`data[i]` is `((C, H, W) array, label_id)`, and `data.classes[label_id]` its label. No label is −1.

    It takes the sources and options of `rayimg.read`. The source is listed and its headers are read once,
    here. A DataLoader's batch is decoded by threads. `on_error="skip"` decodes every file here too, so that
    the length is true.
    """

    @spells_out_options()
    def __init__(self, source: Source, **options: Unpack[Keywords]) -> None:
        checked = parse(options)
        if checked.pixels != "decoded":
            raise Error(
                f'ImageDataset gives decoded pixels. Use rayimg.stream for pixels="{checked.pixels}".'
            )
        if checked.on_error == "record":
            raise Error('ImageDataset has nowhere to record an error. Use on_error="skip" or "raise".')
        job = prepare(source, replace(checked, hashes=()))
        self._listing = _images_of(job)
        self._options = replace(job.options, on_error="raise", verify=False)
        self.classes: list[str] = _classes(job.listing)

    def __len__(self) -> int:
        return len(self._listing)

    def __repr__(self) -> str:
        return f"<ImageDataset of {len(self):,} images in {len(self.classes):,} classes>"

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[tuple[np.ndarray, int]]:
        """DataLoader asks for a whole batch through this."""
        places = [self._place(index) for index in indices]
        if not places:
            return []
        listing = self._listing.take(places)
        options = replace(self._options, threads=min(len(places), self._options.threads or _share_of_cpus()))
        storage, tally = Storage(options.storage_options), Tally(listing, "raise")
        items = [
            (_channels_first(image), -1 if label is None else label)
            for batch in read_shard(listing, options, _PIXELS, storage, tally, len(places), batch_bytes(1))
            for image, label in zip(arrays(batch["image"]), batch["label_id"].to_pylist(), strict=True)
        ]
        if len(items) < len(places):
            raise Error(f"{listing.source}: a file is no longer an image. Make the ImageDataset again.")
        return items

    def _place(self, index: int) -> int:
        place, count = operator.index(index), len(self)
        if not -count <= place < count:
            raise IndexError(f"There is no image {place} among {count:,}.")
        return place % count


def _images_of(job: Job) -> Listing:
    """The listing without what gives no row: only a file's content tells whether it is an image."""
    listing, options = replace(job.listing, carried=None), job.options
    places = columns.numbers(np.arange(len(listing)))  # a source table's ids may repeat
    numbered = replace(
        listing, rows=listing.rows.set_column(listing.rows.column_names.index("id"), "id", places)
    )
    headers = replace(options, pixels="none", verify=options.verify or options.on_error == "skip")
    kept = [np.from_dlpack(batch["id"]) for batch in run_here(Job(numbered, headers, _PLACES), 1024)]
    if not kept:
        raise Error(f'{listing.source}: every image is bad. rayimg.read with on_error="record" tells why.')
    return listing.take(np.concatenate(kept))


def _classes(listing: Listing) -> list[str]:
    """The name of each id. A source table keeps its own ids, which a filter may have left with gaps."""
    pairs = set(zip(listing.rows["label_id"].to_pylist(), listing.rows["label"].to_pylist(), strict=True))
    pairs = {(number, name) for number, name in pairs if number is not None and name is not None}
    if pairs <= set(enumerate(listing.classes)):
        return list(listing.classes)
    names = dict(pairs)
    if (
        not len(pairs) == len(names) == len(set(names.values()))
        or min(names) < 0
        or max(names) > _MOST_CLASSES
    ):
        raise Error(
            f"{listing.source}: its label_id does not number its labels. Drop that column, or pass `classes`."
        )
    return [names.get(number, f"(unused {number})") for number in range(max(names) + 1)]


def _share_of_cpus() -> int:
    """DataLoader's workers divide the CPUs among them."""
    loading = sys.modules.get("torch.utils.data")
    worker = loading and loading.get_worker_info()
    return max(1, usable_cpus() // (worker.num_workers if worker else 1))


def _channels_first(image: np.ndarray | None) -> np.ndarray:
    """A copy: torch wants arrays that it may write to."""
    assert image is not None
    return np.moveaxis(np.atleast_3d(image), -1, 0).copy()
