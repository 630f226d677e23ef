"""The dict that `Loader` gives for a batch."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg import checks
from rayimg.errors import Error
from rayimg.options import Options
from rayimg.pipeline.assemble import Column, Rows
from rayimg.pipeline.products import Transformed
from rayimg.pipeline.render import Normalize
from rayimg.pipeline.spec import Spec
from rayimg.pipeline.tensors import MaskTensor, Stack, Tensor
from rayimg.pixels.mode import CHANNELS
from rayimg.sources.entries import as_mask
from rayimg.table.schema import BOXES

Normalization = tuple[Sequence[float], Sequence[float]]  # the mean and std of each channel


class BatchMaker:
    def __init__(
        self,
        options: Options,
        normalize: Normalization | None,
        columns: str | Sequence[str] | None,
        tensors: str,
    ) -> None:
        self._names = checks.names("columns", () if columns is None else columns)
        self._boxes, self._for_torch = (
            options.boxes,
            checks.one_of("numpy", "torch")("tensors", tensors) == "torch",
        )
        if self._for_torch and find_spec("torch") is None:
            raise Error('tensors="torch" needs PyTorch: pip install torch')
        channels = None if options.transform else CHANNELS.get(options.mode or "")
        scaling = None if normalize is None else _scaling(normalize, channels)
        self._tensors = {"image": Tensor(scaling, options.transform and Transformed(options.transform))}
        if options.masks:
            self._tensors["mask"] = MaskTensor()
        self._columns: dict[str, Column] = {}
        sides = options.size or (options.tiles.size if options.tiles else (0, 0))
        dtype = np.uint8 if scaling is None else np.float32
        # What an empty batch holds. These are guesses until a batch has come.
        self._empty = {
            "image": np.empty((0, channels or 0, *sides), dtype),
            "mask": np.empty((0, *sides), np.uint8),
        }

    def spec(self, spec: Spec) -> Spec:
        """The job's spec, with arrays in place of its pixel columns."""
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

    def batch(self, rows: Rows) -> dict[str, Any]:
        arrays = {}
        for name, product in self._tensors.items():
            stack = rows.outputs[product]
            assert isinstance(stack, Stack)
            arrays[name] = stack.stacked(rows.places) if name == "image" else stack.stacked(rows.places)[:, 0]
            self._empty[name] = np.empty((0, *arrays[name].shape[1:]), arrays[name].dtype)
        return self._finished(
            arrays, {name: one.make(rows, one.field) for name, one in self._columns.items()}
        )

    def empty_batch(self) -> dict[str, Any]:
        nothing = {name: pa.nulls(0, column.field.type) for name, column in self._columns.items()}
        return self._finished({name: self._empty[name].copy() for name in self._tensors}, nothing)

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
    """Numbers as an array that may be written to, where a null is NaN, or −1 in `label_id`."""
    kind = column.type
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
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
