"""The dict that `Loader` gives for a batch."""

import sys
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg import checks
from rayimg.core.assemble import Column, Rows
from rayimg.core.policy import ErrorPolicy
from rayimg.core.products import Transformed
from rayimg.core.reading import read_rows
from rayimg.core.render import Normalize
from rayimg.core.samples import Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.errors import Error
from rayimg.job import Job
from rayimg.options import Options
from rayimg.pixels.crop import RandomCrop
from rayimg.pixels.mode import CHANNELS
from rayimg.table.arrays import common_type
from rayimg.table.columns import as_mask
from rayimg.table.pandas_note import would_round
from rayimg.table.schema import BOXES
from rayimg.training.tensors import MaskTensor, Stack, Tensor, unlike

Batch = dict[str, Any]
Normalization = tuple[Sequence[float], Sequence[float]]  # the mean and std of each channel


class Part(NamedTuple):
    """Some rows of a batch."""

    table: SampleTable
    samples: list[Sample]
    arrays: dict[str, np.ndarray]
    columns: dict[str, pa.Array]

    def head(self, count: int) -> "Part":
        arrays = {name: one[:count] for name, one in self.arrays.items()}
        return Part(
            self.table,
            self.samples[:count],
            arrays,
            {name: one[:count] for name, one in self.columns.items()},
        )


class BatchMaker:
    def __init__(
        self,
        options: Options,
        normalize: Normalization | None,
        columns: str | Sequence[str] | None,
        tensors: str,
    ) -> None:
        self._names = checks.names("columns", () if columns is None else columns)
        self._for_torch = checks.one_of("numpy", "torch")("tensors", tensors) == "torch"
        if self._for_torch and find_spec("torch") is None:
            raise Error('tensors="torch" needs PyTorch: pip install torch')
        channels = None if options.transform else CHANNELS.get(options.mode or "")
        scaling = None if normalize is None else _scaling(normalize, channels)
        self._tensors = {"image": Tensor(scaling, options.transform and Transformed(options.transform))}
        self._boxes: str | None = None
        self._columns: dict[str, Column] = {}

    def spec(self, spec: Spec, options: Options) -> Spec:
        """Give the job's spec with arrays in place of its pixel columns. `options` are the job's too."""
        self._boxes = options.boxes
        if options.masks:
            self._tensors["mask"] = MaskTensor(next(one for one in spec.input_types if one.name == "mask"))
        known = {one.field.name: one for one in spec.columns if one.field.name not in self._tensors}
        if unknown := [name for name in self._names if name not in known and name not in self._tensors]:
            raise Error(f"columns: there is no column {unknown[0]!r}, only {', '.join(known)}.")
        self._columns = {name: known[name] for name in ("label_id", *self._names) if name in known}
        if self._boxes:
            self._columns["boxes"] = known[self._boxes]
        needed = {column.needs for column in self._columns.values()}
        # The geometry asks for `transform` to be run, which the image's tensor does.
        others = [one for one in spec.products if one in needed and not isinstance(one, Transformed)]
        return replace(spec.reading_for(self._names), products=(*others, *self._tensors.values()))

    def part(self, rows: Rows) -> Part:
        arrays = {}
        for name, product in self._tensors.items():
            stack = rows.outputs[product]
            assert isinstance(stack, Stack)
            arrays[name] = stack.stacked(rows.places) if name == "image" else stack.stacked(rows.places)[:, 0]
        return Part(
            rows.table,
            rows.samples,
            arrays,
            {name: one.make(rows, one.field) for name, one in self._columns.items()},
        )

    def batch(self, parts: Sequence[Part]) -> dict[str, Any]:
        if len(parts) == 1:
            return self._finished(parts[0].arrays, parts[0].columns)
        columns = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in self._columns}
        return self._finished({name: self._joined(name, parts) for name in self._tensors}, columns)

    def _joined(self, name: str, parts: Sequence[Part]) -> np.ndarray:
        arrays = [part.arrays[name] for part in parts]
        are_measured = self._tensors[name].are_measured([one for part in parts for one in part.samples])
        for part, array in zip(parts, arrays, strict=True):
            pair, common = (array, arrays[0]), common_type([array.dtype, arrays[0].dtype], are_measured)
            if array.shape[1:] != arrays[0].shape[1:] or common is None:
                last = [np.moveaxis(one[0], 0, -1) if name == "image" else one[0, ..., None] for one in pair]
                raise unlike(part.samples[0], *((one.shape, one.dtype) for one in last))
        return np.concatenate(arrays)

    def _finished(self, arrays: dict[str, np.ndarray], columns: dict[str, pa.Array]) -> dict[str, Any]:
        batch: dict[str, Any] = arrays
        for name, column in columns.items():
            is_boxes = column.type == BOXES and self._boxes and name in ("boxes", self._boxes)
            batch[name] = list(map(self._tensor, _boxes(column))) if is_boxes else _values(name, column)
        return {
            name: self._tensor(one) if isinstance(one, np.ndarray) else one for name, one in batch.items()
        }

    def _tensor(self, array: np.ndarray) -> Any:
        if not self._for_torch:
            return array
        import torch

        return torch.from_numpy(array)


class PartReader:
    """Reads samples as parts of batches, for one pass."""

    def __init__(self, maker: BatchMaker, job: Job, epoch: int, crop_seed: int) -> None:
        plan = job.spec.plan
        if isinstance(plan.fit, RandomCrop):
            plan = replace(plan, fit=replace(plan.fit, seed=crop_seed), epoch=epoch)
        self.maker, self.spec, self._storage = maker, replace(job.spec, plan=plan), job.storage()

    def table(self, samples: SampleTable, places: np.ndarray) -> SampleTable:
        """Prepare samples that have these places in the epoch."""
        return replace(samples)

    def parts(self, tables: Iterable[SampleTable], policy: ErrorPolicy, size: int) -> Generator[Part]:
        """Give the sound rows among each `size` samples of a table, if there are any."""
        with closing(read_rows(tables, self.spec, self._storage, policy, size, sys.maxsize)) as found:
            yield from map(self.maker.part, found)


def _scaling(normalize: object, channels: int | None) -> Normalize:
    wanted = "(mean, std), each with a number for every channel, and no std of 0"
    try:
        mean, std = values = np.array(normalize, float)
    except (TypeError, ValueError):
        raise checks.refuse("normalize", normalize, wanted) from None
    if values.ndim != 2 or not values.size or not np.isfinite(values).all() or not std.all():
        raise checks.refuse("normalize", normalize, wanted)
    if channels not in (None, len(mean)):
        raise Error(
            f"`normalize` has {len(mean)} values, but `mode` gives {channels} channels. Give one for each."
        )
    return (1 / (255 * std)).astype(np.float32), (-mean / std).astype(np.float32)


def _values(name: str, column: pa.Array) -> np.ndarray | list[object]:
    """Numbers as an array that may be written to, where a null is NaN, or −1 in `label_id`.

    Integers that a float would round come as a list, with None for a null.
    """
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
        return column.to_pylist()
    if name != "label_id" and would_round(column):
        return column.to_pylist()
    present = column.drop_null()
    values = as_mask(present) if pa.types.is_boolean(kind) else np.from_dlpack(present)
    if not column.null_count:
        return values.copy()
    filled = np.full(len(column), -1 if name == "label_id" else np.nan)
    filled[as_mask(column.is_valid())] = values
    return filled


def _boxes(column: pa.Array) -> list[np.ndarray]:
    corners = column.flatten().flatten().to_numpy().reshape(-1, 4).copy()
    return np.split(corners, column.value_lengths().fill_null(0).to_numpy().cumsum())[:-1]
