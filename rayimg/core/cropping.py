"""The crops of `fit`: drawing each sample's random one, and the columns that say what a row shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rayimg.core.assemble import Column, Rows
from rayimg.core.samples import Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.pixels.crop import Box, CenterCrop, Placement, RandomCrop, draw_crops
from rayimg.sources.listing.scenes import scene_numbers
from rayimg.table import columns
from rayimg.table.columns import as_mask, region_column
from rayimg.table.schema import CROP_KEY, REGION

_KEY = "rayimg.crop_key"  # a listed column, which is there only where ids repeat
_REPEAT_STEP = 0x2545F4914F6CDD1D  # so large that a repeat's key is no other row's id
_SCENE_STEP = 0x1B03738712FAD5C9


@dataclass
class Crop(Step):
    fit: RandomCrop | CenterCrop

    def extend(self, spec: Spec) -> Spec:
        spec = spec.adding(Column(pa.field("region", REGION, metadata={CROP_KEY: "1"}), _regions))
        is_random = isinstance(self.fit, RandomCrop)
        return spec.adding(Column(pa.field("flipped", pa.bool_()), _flips)) if is_random else spec

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        """Tell repeats apart before the rows are shuffled or dealt out."""
        return with_own_crops(table) if isinstance(self.fit, RandomCrop) else table


def with_own_crops(table: SampleTable) -> SampleTable:
    """Give each repeat of an id a crop of its own."""
    keys, files = _keys(table), table.inputs["image"].files
    if (keys[1:] > keys[:-1]).all():
        return table
    if len(files) == len(keys):  # a file's scenes share an id, yet are no repeats
        keys = keys + scene_numbers(files) * _SCENE_STEP
    return with_other_crops(table, count_repeats(keys))


def count_repeats(keys: np.ndarray) -> np.ndarray:
    """Say of each key how often it has come before."""
    repeats, ascending = np.zeros_like(keys), np.sort(keys)
    if len(places := np.flatnonzero(np.isin(keys, ascending[1:][ascending[1:] == ascending[:-1]]))):
        order = places[keys[places].argsort(kind="stable")]
        repeats[order] = np.arange(len(order)) - keys[order].searchsorted(keys[order])
    return repeats


def with_other_crops(table: SampleTable, draws: np.ndarray) -> SampleTable:
    """Give each sample another of its crops. Draw 0 is the one that it has."""
    if not draws.any():
        return table
    keys = columns.numbers(_keys(table) + draws * _REPEAT_STEP)
    listed = table.columns.drop_columns([_KEY] if _KEY in table.columns.column_names else [])
    return replace(table, columns=listed.append_column(_KEY, keys))


def _keys(table: SampleTable) -> np.ndarray:
    """A row with no id goes by its place."""
    keys = np.arange(len(table))
    known = table.columns[_KEY if _KEY in table.columns.column_names else "id"]
    if known.null_count < len(known):
        keys[as_mask(known.is_valid())] = np.from_dlpack(known.drop_null().combine_chunks())
    return keys


class RandomKeys:
    """What the draws of one pass over `table` follow from. Each `number` gives others."""

    def __init__(self, seed: int | None, epoch: int, table: SampleTable, number: int = 0) -> None:
        seeds = np.random.SeedSequence(seed, spawn_key=(epoch,))
        self.seed = seeds.generate_state(number + 1, np.uint64)[number]
        self.by_row = np.arange(len(table)) if seed is None else _keys(table)


class RandomCropper:
    def __init__(self, crop: RandomCrop, epoch: int, table: SampleTable, number: int = 0) -> None:
        self._crop, self._keys = crop, RandomKeys(crop.seed, epoch, table, number)

    def apply(self, samples: Sequence[Sample]) -> None:
        planned = [(sample, whole) for sample in samples if (whole := sample.plan.placement)]
        if not planned:
            return
        indices, scenes, heights, widths = np.array(
            [(one.index, one.image.scene, *whole.box[2:]) for one, whole in planned], np.int64
        ).T
        keys = self._keys.by_row[indices] + (scenes - 1).clip(0) * _SCENE_STEP
        boxes, flips = draw_crops(self._crop, self._keys.seed, keys, heights, widths)
        for (sample, whole), box, flip in zip(planned, boxes.tolist(), flips.tolist(), strict=True):
            sample.plan = sample.plan.placed(Placement(Box._make(box), whole.size, whole.size, flip))


def _placements(rows: Rows) -> tuple[list[Placement], pa.Buffer | None]:
    found = [sample.plan.placement for sample in rows.samples]
    nothing = Placement(Box(0, 0, 0, 0), (1, 1), (1, 1))
    return [one or nothing for one in found], columns.validity(np.array([one is not None for one in found]))


def _regions(rows: Rows, field: pa.Field) -> pa.Array:
    placements, _ = _placements(rows)
    top, left, height, width = np.array([one.box for one in placements], float).T
    return region_column(np.stack([left, top, left + width, top + height], axis=1))


def _flips(rows: Rows, field: pa.Field) -> pa.Array:
    placements, valid = _placements(rows)
    bits = np.packbits([one.flip for one in placements], bitorder="little")
    return pa.Array.from_buffers(field.type, len(placements), [valid, pa.py_buffer(bits)])
