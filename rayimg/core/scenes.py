"""The step that gives each scene of a file a sample, for jobs that must know their rows before they read.

Other jobs split a file when they meet it, so that nothing is opened before their first row.
"""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from rayimg.core.pictures import Picture
from rayimg.core.samples import SampleTable
from rayimg.core.steps import Context, Step
from rayimg.sources.listing.scenes import as_scenes
from rayimg.table import columns
from rayimg.table.columns import as_mask

_TIFF = r"(?i)\.(?:tiff?|btf|tf8|svs|ptif|qptiff|exr)(?:$|::|\?[^#]*$)"


_SPLIT = "rayimg.split"  # a listed column: the scene of a sample whose file was named as a whole


def split_samples(table: SampleTable) -> set[int]:
    """Find the samples that were split from a file. What was given for the file fits at most one of them."""
    has_any = _SPLIT in table.columns.column_names
    return (
        set(np.flatnonzero(np.from_dlpack(columns.joined(table.columns[_SPLIT]))).tolist())
        if has_any
        else set()
    )


def _count(picture: Picture) -> int:
    return 1 if picture.scene else picture.header.scenes


class SplitScenes(Step):
    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        paths = table.columns["path"]
        if pc.all(pc.ends_with(paths, "g")).as_py():  # .jpg and .png, which are much quicker to rule out
            return table
        tiffs = np.flatnonzero(as_mask(pc.match_substring_regex(paths, _TIFF)))
        lists_regions = table.carried is not None and "region" in table.carried.column_names
        return table if lists_regions else split(table, tiffs, context)  # such rows name their scenes already


def split(table: SampleTable, tiffs: np.ndarray, context: Context) -> SampleTable:
    """Split those of the samples at `tiffs` that have several scenes."""
    if not len(tiffs):
        return table
    paths = table.columns["path"]
    codes = np.from_dlpack(columns.joined(paths).take(columns.numbers(tiffs)).dictionary_encode().indices)
    firsts = tiffs[np.unique(codes, return_index=True)[1]]
    counts = np.ones(len(table), np.int64)
    counts[tiffs] = np.take(context.survey(table.take(firsts), _count), codes.astype(np.intp))
    if (counts == 1).all():
        return table
    owners = np.repeat(np.arange(len(table)), counts)
    numbers = (np.arange(len(owners)) - columns.offsets(counts)[owners] + 1) * (counts[owners] > 1)
    table = table.take(owners)
    image = table.inputs["image"]
    files = as_scenes(image.files, numbers)
    listed = table.columns.set_column(table.columns.column_names.index("path"), "path", files.paths)
    if _SPLIT not in listed.column_names:
        listed = listed.append_column(_SPLIT, columns.numbers(numbers))
    return replace(table, columns=listed, inputs={**table.inputs, "image": replace(image, files=files)})
