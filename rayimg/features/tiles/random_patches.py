"""The step for `fit=RandomPatch(…)`, and where its patches lie."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import Column, Rows
from rayimg.core.cropping import RandomKeys, with_other_crops, with_own_crops
from rayimg.core.pictures import Picture
from rayimg.core.samples import SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, NotAnImage
from rayimg.features.tiles.inputs import repeated, shared_inputs
from rayimg.features.tiles.patches import Locate, Patch, PatchCutting
from rayimg.formats.registry import promises_image
from rayimg.options import Options
from rayimg.pixels.crop import RandomPatch, uniforms
from rayimg.table.columns import region_column
from rayimg.table.schema import CROP_KEY, region_type

_VOXEL_BYTES = 16  # a guess, from which follows how many pictures' patches are mixed
_BLOCK_VOXELS = 1 << 18


class DrawPatches(Step):
    counts_rows = True

    def __init__(self, options: Options) -> None:
        self._fit: RandomPatch = options.fit
        self._size, self._hashes = options.size, options.hashes

    def extend(self, spec: Spec) -> Spec:
        if self._fit.foreground and not any(kind.name == "mask" for kind in spec.input_types):
            raise Error(
                "RandomPatch's `foreground` looks for the classes of a mask, so it needs `masks`, with one "
                "mask for each picture."
            )
        cutting = _AtRandom(self._size, "sha256" in self._hashes, needs_mask=bool(self._fit.foreground))
        spec = replace(spec, plan=replace(spec.plan, size=None), cutting=cutting, unit="patches")
        field = pa.field("region", region_type(len(self._size)), metadata={CROP_KEY: "1"})
        return spec.adding(Column(field, _regions))

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        table, count = with_own_crops(table), self._fit.count
        if count == 1:
            return table
        counts = np.full(len(table), count)
        paths = table.columns["path"].to_pylist()
        if doubtful := [row for row, path in enumerate(paths) if path and not promises_image(path)]:
            rows = np.array(doubtful)  # a file that is no picture is passed over once
            counts[rows[context.survey(table.take(rows), _is_other_file)]] = 1
        owners = np.repeat(np.arange(len(table)), counts)
        weights = np.full(len(table), count * prod(self._size) * _VOXEL_BYTES)
        table = repeated(table, owners, shared_inputs(table, owners, weights, most=count))
        # The lower bits number the repeats of a row.
        return with_other_crops(table, (np.arange(len(owners)) - owners.searchsorted(owners)) << 16)


def _is_other_file(picture: Picture) -> bool:
    return isinstance(picture.fault, NotAnImage)


def _regions(rows: Rows, field: pa.Field) -> pa.Array:
    edges = np.zeros((len(rows.samples), field.type.list_size))
    for row, sample in enumerate(rows.samples):
        if isinstance(patch := sample.image, Patch):
            ends = np.add(patch.corner, patch.header.shape[-1 - len(patch.corner) : -1])
            edges[row] = *patch.corner[::-1], *ends[::-1]
    return region_column(edges)


@dataclass(frozen=True, kw_only=True)
class _AtRandom(PatchCutting):
    needs_mask: bool

    def decodes(self, name: str) -> bool:
        return self.needs_mask and name == "mask"

    def locator(self, table: SampleTable, spec: Spec) -> Locate:
        fit, size = spec.plan.fit, np.array(self.size)
        assert isinstance(fit, RandomPatch)
        keys = RandomKeys(fit.seed, spec.plan.epoch, table)
        draws = uniforms(keys.seed, keys.by_row, 3 + len(size))

        def locate(
            rows: np.ndarray, sides: tuple[int, ...], mask: Callable[[], np.ndarray | None]
        ) -> np.ndarray:
            chance, of_class, of_voxel = draws[rows, :3].T
            room = (sides - size).clip(0)
            corners = (draws[rows, 3:] * (room + 1)).astype(np.int64)
            wanted = np.flatnonzero(chance < fit.foreground)
            if len(wanted) and (labels := mask()) is not None and (classes := _Classes(labels)):
                voxels = [classes.voxel(of_class[at], of_voxel[at])[-len(size) :] for at in wanted]
                corners[wanted] = (voxels - size // 2).clip(0, room)
            return corners

        return locate


class _Classes:
    """Counts each class of a mask block by block, so that no list of all its voxels is made.

    The classes of different channels are different.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self._sides = mask.shape[:-1]
        self._channels = mask.reshape(-1, mask.shape[-1]).T
        self._counts: dict[tuple[int, float], dict[int, int]] = {}
        for channel, voxels in enumerate(self._channels):
            for start in range(0, len(voxels), _BLOCK_VOXELS):
                block = voxels[start : start + _BLOCK_VOXELS]
                values, counts = np.unique(block[block != 0], return_counts=True)
                for value, count in zip(values.tolist(), counts.tolist(), strict=True):
                    if value == value:  # NaN is no class
                        self._counts.setdefault((channel, value), {})[start] = count
        self._classes = sorted(self._counts)

    def __bool__(self) -> bool:
        return bool(self._classes)

    def voxel(self, of_class: float, of_voxel: float) -> tuple[np.intp, ...]:
        """Choose a class and then one of its voxels, each by a share from 0 to 1."""
        channel, value = chosen = self._classes[int(of_class * len(self._classes))]
        starts, counts = zip(*self._counts[chosen].items(), strict=True)
        ends = np.cumsum(counts)
        block = ends.searchsorted(number := int(of_voxel * ends[-1]), "right")
        places = np.flatnonzero(self._channels[channel, starts[block] :][:_BLOCK_VOXELS] == value)
        return np.unravel_index(starts[block] + places[number - ends[block]], self._sides)
