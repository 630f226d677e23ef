"""Images by index, for PyTorch's DataLoader. It does not import torch."""

from __future__ import annotations

import multiprocessing
import operator
import sys
from collections.abc import Iterable
from ctypes import c_int64
from dataclasses import replace
from multiprocessing.context import get_spawning_popen
from typing import Any, Unpack

import numpy as np

from rayimg import checks
from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Verified
from rayimg.core.reading import batch_bytes, record_batches
from rayimg.core.samples import SampleTable
from rayimg.errors import Error
from rayimg.job import Job, Source, prepare, spells_out_options
from rayimg.keywords import Keywords
from rayimg.layouts.webdataset import indexed
from rayimg.pixels.crop import RandomFit
from rayimg.table.arrays import arrays
from rayimg.threads import usable_cpus
from rayimg.training.axes import WithKnownAxes
from rayimg.training.class_folders import refuse_empty_classes
from rayimg.training.shared import class_names, places_with_rows, training_options


class ImageDataset:
    """A dataset for PyTorch's DataLoader and samplers, whose items are a (C, H, W) array and a label id.

    >>> data = rayimg.ImageDataset("photos", size=64, mode="RGB")
    >>> image, label_id = data[0]
    >>> image.shape, data.classes[label_id]
    ((3, 64, 64), 'circle')

    It takes the sources and options of `rayimg.read`, and lists the source and reads its headers once, here.
    `on_error="skip"` decodes every file here too, so that the length is true. `data.targets` has every label
    id, with −1 for none. A DataLoader's batch is decoded by threads, unless a subclass has its own
    `__getitem__`. `Loader` is faster.
    """

    @spells_out_options()
    def __init__(self, source: Source, **options: Unpack[Keywords]) -> None:
        checked = indexed(training_options("ImageDataset", options), "ImageDataset")
        if checked.masks or checked.boxes:
            raise Error(
                "ImageDataset gives a picture and its label. For `masks` and `boxes`, use rayimg.Loader."
            )
        transform = checked.transform and WithKnownAxes(checked.transform, first=True)
        job = prepare(source, checked.changed(hashes=(), transform=transform), counted=True)
        refuse_empty_classes(source, job)
        self._epoch = _Epoch(is_shared=isinstance(checked.fit, RandomFit) and checked.fit.seed is not None)
        spec = replace(job.spec, on_error="raise").only(["label_id", "image"])
        self._job = replace(job, samples=replace(_images_of(job), carried=None), spec=spec)
        self.classes: list[str] = class_names(job.samples)
        labels = self._job.samples.columns["label_id"].to_pylist()
        self.targets: list[int] = [-1 if label is None else label for label in labels]

    def __len__(self) -> int:
        return len(self._job.samples)

    def __repr__(self) -> str:
        return f"<ImageDataset of {len(self):,} images in {len(self.classes):,} classes>"

    def set_epoch(self, epoch: int) -> None:
        """Give a seeded `RandomCrop` this epoch's crops, in a DataLoader's running workers too."""
        self._epoch.cell.value = checks.whole_number("epoch", epoch, 0)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self._items([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[tuple[np.ndarray, int]]:
        """DataLoader asks for a whole batch through this, so it must not pass over a subclass's items."""
        kind = type(self)
        if (
            kind.__getitem__ is not ImageDataset.__getitem__
            and kind.__getitems__ is ImageDataset.__getitems__
        ):
            return [self[index] for index in indices]
        return self._items(indices)

    def _items(self, indices: Iterable[int]) -> list[tuple[np.ndarray, int]]:
        places = [self._place(index) for index in indices]
        if not places:
            return []
        samples = self._job.samples.take(np.array(places))
        spec = replace(self._job.spec, threads=min(len(places), self._job.spec.threads or _share_of_cpus()))
        spec = replace(spec, plan=replace(spec.plan, epoch=self._epoch.cell.value))
        axis = 0 if self._job.options.transform else -1  # of the channels
        storage, policy = self._job.storage(), ErrorPolicy("raise")
        items = [
            (_channels_first(image, axis), -1 if label is None else label)
            for batch in record_batches(
                [samples], spec, storage, policy, len(places), most_bytes=batch_bytes(1)
            )
            for image, label in zip(arrays(batch["image"]), batch["label_id"].to_pylist(), strict=True)
        ]
        if len(items) < len(places):
            raise Error(f"{samples.source}: a file is no longer an image. Make the ImageDataset again.")
        return items

    def _place(self, index: int) -> int:
        place, count = operator.index(index), len(self)
        if not -count <= place < count:
            raise IndexError(f"There is no image {place} among {count:,}.")
        return place % count


class _Epoch:
    """A number that worker processes share with their parent. Any other copy has one of its own."""

    def __init__(self, is_shared: bool, epoch: int = 0) -> None:
        self._is_shared = is_shared
        self.cell: Any = multiprocessing.RawValue("q", epoch) if is_shared else c_int64(epoch)

    def __reduce__(self) -> tuple[Any, ...]:
        state = vars(self) if self._is_shared and get_spawning_popen() else None
        return _Epoch, (self._is_shared and not state, self.cell.value), state


def _images_of(job: Job) -> SampleTable:
    samples, spec = job.samples, job.spec
    kept = places_with_rows(job, (Verified(),) if spec.verify or spec.on_error == "skip" else ())
    if len(samples) and not len(kept):
        raise Error(
            f'{samples.source} holds no images, or every image is bad. rayimg.read with on_error="record" '
            "tells why."
        )
    return samples.take(kept)


def _share_of_cpus() -> int:
    """DataLoader's workers divide the CPUs among them."""
    loading = sys.modules.get("torch.utils.data")
    worker = loading and loading.get_worker_info()
    return max(1, usable_cpus() // (worker.num_workers if worker else 1))


def _channels_first(image: np.ndarray | None, axis: int) -> np.ndarray:
    """A copy: torch wants arrays that it may write to."""
    assert image is not None
    return np.moveaxis(image, axis, 0).copy()
