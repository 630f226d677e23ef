"""The dict that `Loader` gives for a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from math import prod
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from rayimg import checks
from rayimg.core.assemble import Column, Rows
from rayimg.core.products import Product, Transformed
from rayimg.core.samples import Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.errors import Error
from rayimg.options import Options
from rayimg.pixels.mode import CHANNELS
from rayimg.table.arrays import common_type
from rayimg.table.schema import is_by_box
from rayimg.training import returned
from rayimg.training.loose import LoosePixels
from rayimg.training.normalize import Normalize, Pair, scaling_of
from rayimg.training.statistics import Measure, Measured
from rayimg.training.tensors import MaskTensor, Stack, Tensor, unlike
from rayimg.training.values import (
    Values,
    box_ids_of,
    box_masks_of,
    boxes_of,
    holds_box_ids,
    ids_of,
    values_of,
)
from rayimg.training.views import ViewOutput, ViewPixels, Views, stacked_views

Batch = dict[str, Any]
Normalization = Pair | Normalize


class Part(NamedTuple):
    """Some rows of a batch."""

    table: SampleTable
    samples: list[Sample]
    arrays: dict[str, np.ndarray]  # each has the rows first, even a view's
    columns: dict[str, pa.Array]
    items: Sequence[returned.Item] = ()  # what `augment` made of each row's columns, in place of those
    dtypes: Mapping[str, np.dtype] = MappingProxyType({})  # of the columns that it was given

    def head(self, count: int) -> "Part":
        return self._replace(
            samples=self.samples[:count],
            arrays={name: one[:count] for name, one in self.arrays.items()},
            columns={name: one[:count] for name, one in self.columns.items()},
            items=self.items[:count],
        )


class BatchMaker:
    """With `is_augmented`, reading gives loose arrays, and `augment`'s threads write the tensors."""

    def __init__(
        self,
        options: Options,
        normalize: Normalization | None,
        columns: str | Sequence[str] | None,
        tensors: str,
        views: Views,
        is_augmented: bool,
    ) -> None:
        self._names = checks.names("columns", () if columns is None else columns)
        self._for_torch = checks.one_of("numpy", "torch")("tensors", tensors) == "torch"
        if self._for_torch and find_spec("torch") is None:
            raise Error('tensors="torch" needs PyTorch: pip install torch')
        channels = None if options.transform or is_augmented else CHANNELS.get(options.mode or "")
        scaling = None if normalize is None else scaling_of(normalize, channels)
        self._measure = (
            Measure(scaling.measure, options.transform) if scaling and scaling.needs_statistics else None
        )
        transformed = options.transform and Transformed(options.transform)
        self.views, self._is_augmented = views, is_augmented
        self.tensors = {name: Tensor(scaling, None if views else transformed) for name in views or ["image"]}
        self.view_pixels = ViewPixels(views, self.tensors, transformed, not is_augmented) if views else None
        self.loose_pixels = LoosePixels(transformed)  # these two give `augment` its arrays
        self.mask_column: Column | None = None
        self._columns: dict[str, Column] = {}
        self.by_box: dict[str, Any] = {}  # for the columns that have an array a row, what makes those

    def spec(self, spec: Spec, options: Options) -> Spec:
        """Give the job's spec with arrays in place of its pixel columns. `options` are the job's too."""
        known = {one.field.name: one for one in spec.columns}
        pixels = {name: known.pop(name) for name in ("image", "mask")[: 1 + bool(options.masks)]}
        if self.views:
            self._check_views(options)
            # Each view plans anew, so this plan only serves to weigh the work.
            largest = max((one.size for one in self.views.values()), key=prod)
            spec, pixels = replace(spec, plan=replace(spec.plan, size=largest)), {}
        stacks_masks = "mask" in pixels and not is_by_box(pixels["mask"].field)
        if kind := next((one for one in spec.input_types if one.name == "mask" and stacks_masks), None):
            self.tensors["mask"] = MaskTensor(kind)
        if unknown := [name for name in self._names if name not in known and name not in pixels]:
            raise Error(f"columns: there is no column {unknown[0]!r}, only {', '.join(known)}.")
        self._columns = {name: known[name] for name in ("label_id", *self._names) if name in known}
        if options.boxes:
            self._columns["boxes"] = known[options.boxes]
            self.by_box = dict.fromkeys(("boxes", options.boxes), boxes_of)
            if (ids := known.get("box_label_ids")) and holds_box_ids(ids.field.type):
                self._columns["box_label_ids"], self.by_box["box_label_ids"] = ids, box_ids_of
        if options.masks and not kind:  # it has a channel for each box
            self._columns["mask"], self.by_box["mask"] = pixels["mask"], box_masks_of
        own: list[Product] = [self.view_pixels] if self.view_pixels else [*self.tensors.values()]
        if self._is_augmented and not self.views:
            self.mask_column = pixels["mask"] if kind else None
            own = [*filter(None, [self.mask_column and self.mask_column.needs]), self.loose_pixels]
        if self._measure:
            spec, own = replace(spec, plan=replace(spec.plan, measure=self._measure)), [Measured(), *own]
        needed = {column.needs for column in self._columns.values()}
        # The geometry asks for `transform` to be run, which the image's own product does.
        others = [one for one in spec.products if one in needed and not isinstance(one, Transformed)]
        return replace(spec.reading_for([*self._names, *self._columns]), products=(*others, *own))

    def _check_views(self, options: Options) -> None:
        if annotated := "masks" if options.masks else options.boxes and "boxes":
            raise Error(
                f"`views` cannot go with `{annotated}`, whether given or a column of the source. "
                'Drop those, as layout="files" does for a dataset\'s own, or use `size` and `fit`.'
            )
        taken = {"label_id", *self._names}
        if clash := taken & {*self.views, *["view"] * self._is_augmented}:
            raise Error(f"`views` and a column would each give the key {min(clash)!r}. Rename one.")

    def columns_of(self, rows: Rows) -> dict[str, pa.Array]:
        return {name: one.make(rows, one.field) for name, one in self._columns.items()}

    def values(self, name: str, column: pa.Array) -> Values:
        return ids_of(column) if name == "label_id" else self.by_box.get(name, values_of)(column)

    def part(self, rows: Rows) -> Part:
        arrays = {name: self._stacked(name, rows) for name in self.tensors}
        return Part(rows.table, rows.samples, arrays, self.columns_of(rows))

    def _stacked(self, name: str, rows: Rows) -> np.ndarray:
        output = rows.outputs[self.view_pixels or self.tensors[name]]
        if isinstance(output, ViewOutput):
            return stacked_views(output.stacks[name], self.views[name].count, rows.places)
        assert isinstance(output, Stack)
        return output.stacked(rows.places) if name == "image" else output.stacked(rows.places)[:, 0]

    def batch(self, parts: Sequence[Part]) -> Batch:
        batch: Batch = {name: self._joined(name, parts) for name in self.tensors}
        batch |= {name: np.ascontiguousarray(batch[name].swapaxes(0, 1)) for name in self.views}
        if self._is_augmented:
            batch |= self._collated([item for part in parts for item in part.items], parts[0].dtypes)
        else:
            for name in self._columns:
                own = [part.columns[name] for part in parts]
                batch[name] = self.values(name, pa.concat_arrays(own) if len(own) > 1 else own[0])
        return self._for_framework(batch) if self._for_torch else batch

    def _joined(self, name: str, parts: Sequence[Part]) -> np.ndarray:
        arrays = [part.arrays[name] for part in parts]
        if len(parts) == 1:
            return arrays[0]
        are_measured = self.tensors[name].are_measured([one for part in parts for one in part.samples])
        for part, array in zip(parts, arrays, strict=True):
            pair, common = (array, arrays[0]), common_type([array.dtype, arrays[0].dtype], are_measured)
            if array.shape[1:] != arrays[0].shape[1:] or common is None:
                firsts = [
                    one[0, 0] if self.views else one[None, 0] if name == "mask" else one[0] for one in pair
                ]
                raise unlike(part.samples[0], *((np.moveaxis(one, 0, -1).shape, one.dtype) for one in firsts))
        return np.concatenate(arrays)

    def _collated(self, items: list[returned.Item], dtypes: Mapping[str, np.dtype]) -> Batch:
        for item in items:
            if item.keys() != items[0].keys():
                odd = min(item.keys() ^ items[0].keys())
                raise returned.wrong(odd, "for one sample and not for another", "Add it to every sample")
        by_key = {key: [item[key] for item in items] for key in items[0]}
        return {
            key: values
            if key in self.by_box and key in self._columns
            else returned.collated(key, values, dtypes.get(key))
            for key, values in by_key.items()
        }

    def _for_framework(self, batch: Batch) -> Batch:
        import torch

        def converted(value: object) -> object:
            return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

        return {
            name: list(map(converted, one))
            if name in self.by_box and isinstance(one, list)
            else converted(one)
            for name, one in batch.items()
        }
