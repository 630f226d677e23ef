"""The pass over the pictures that comes before tiling: their sizes, scales and versions, and their tissue."""

import json
from collections.abc import Generator
from dataclasses import dataclass, replace
from math import sqrt
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column, Rows, made
from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.products import Sha256, ValueProduct
from rayimg.core.samples import Input, Sample, SampleTable
from rayimg.core.steps import Context
from rayimg.crops import Tiles
from rayimg.errors import BadFile, Unusable, describe
from rayimg.features.annotations.masks import blamed
from rayimg.features.tiles.grid import lay_grid
from rayimg.features.tiles.planes import Scene, open_scenes
from rayimg.features.tiles.tissue import tissue_mask, tissue_shares
from rayimg.formats.codec import CodecSpec
from rayimg.formats.slides.pyramid import SlidePart
from rayimg.table import columns

_FACTS = np.dtype(
    [(name, "i8") for name in ("height", "width", "version", "weight", "strips", "strip_bytes")]
    + [("mpp", "f8", 2), ("is_unusable", "?")]
)
_TISSUE_SIDE = 16  # pixels of the small picture to a tile's side, if the slide is small
_TISSUE_PIXELS = 3 << 20


class Survey(NamedTuple):
    """By picture."""

    facts: np.ndarray  # zeros for one that is bad or absent
    faults: np.ndarray  # a `BadFile`, or None
    sha256: np.ndarray
    tissue: np.ndarray  # each tile's share, as the bytes of float32, or None
    parts: np.ndarray  # a `SlidePart`, or None

    def take(self, indices: np.ndarray) -> "Survey":
        return Survey(*(values[indices] for values in self))


def survey(
    table: SampleTable, name: str, codec: CodecSpec, context: Context, sha256: bool, tissue: Tiles | None
) -> Survey:
    is_mask = name != "image"
    wanted = [
        Column(pa.field("facts", pa.large_binary()), _facts),
        Column(pa.field("fault", pa.string()), _mask_faults if is_mask else assemble.errors),
        Column(pa.field("part", pa.string()), _parts),
        *([made("sha256", pa.string(), Sha256())] if sha256 else []),
        *([made("tissue", pa.large_binary(), _Tissue(tissue))] if tissue else []),
    ]
    scenes = _Scenes(table.inputs[name].files, table.inputs[name], replace(codec, tags=()))
    rows = context.survey(replace(table, inputs={"image": scenes}), wanted)
    indices, count = rows["index"].to_pylist(), len(table)
    facts = np.zeros(count, _FACTS)
    facts[indices] = np.frombuffer(b"".join(rows["facts"].to_pylist()), _FACTS)

    def spread(column: str, otherwise: str | None = None) -> np.ndarray:
        values = np.full(count, otherwise, object)
        if column in rows.column_names:
            values[indices] = np.fromiter(rows[column].to_pylist(), object, len(indices))
        return values

    faults = spread("fault", "its mask is no image" if is_mask else "it was no image when it was indexed")
    for index in np.flatnonzero(faults).tolist():
        faults[index] = (Unusable if facts["is_unusable"][index] else BadFile)(faults[index])
    parts = spread("part")
    for index in np.flatnonzero(parts).tolist():
        parts[index] = SlidePart(*json.loads(parts[index]))
    return Survey(facts, faults, spread("sha256"), spread("tissue"), parts)


@dataclass(frozen=True)
class _Scenes(Input):
    pictures: Input
    codec: CodecSpec

    def take(self, indices: np.ndarray) -> Self:
        pictures = replace(self.pictures, files=self.files).take(indices)
        return replace(self, files=pictures.files, pictures=pictures)

    def open(self, reader: HeaderReader) -> Generator[list[Picture]]:
        return open_scenes(replace(self.pictures, files=self.files), reader, self.codec)

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return self.pictures.by_sample(amounts)


def _facts(rows: Rows, field: pa.Field) -> pa.Array:
    facts = np.zeros(len(rows.samples), _FACTS)
    for row, sample in enumerate(rows.samples):
        if isinstance(one := sample.image, Scene):
            striped = one.header.nbytes if one.strips else 0
            facts[row] = (
                one.height,
                one.width,
                one.version,
                one.weight,
                one.strips,
                striped,
                one.mpp or 0,
                False,
            )
        if isinstance(sample.fault, Unusable):
            facts["is_unusable"][row] = True
    return columns.binaries([one.tobytes() for one in facts])


def _parts(rows: Rows, field: pa.Field) -> pa.Array:
    parts = [one.image.part if isinstance(one.image, Scene) else None for one in rows.samples]
    return columns.strings([part and json.dumps(part) for part in parts])


def _mask_faults(rows: Rows, field: pa.Field) -> pa.Array:
    return columns.strings([one.fault and describe(blamed(one.image, one.fault)) for one in rows.samples])


@dataclass(eq=False)
class _Tissue(ValueProduct[bytes]):
    tiles: Tiles

    def value(self, sample: Sample) -> bytes:
        scene = sample.image
        assert isinstance(scene, Scene)
        if scene.part:  # it is judged once its slide's smaller levels are known
            return b""
        grid = lay_grid(self.tiles, scene.height, scene.width, scene.mpp)
        if not grid.tiles:
            return b""
        most = max(1, min(grid.span) / _TISSUE_SIDE, sqrt(scene.height * scene.width / _TISSUE_PIXELS))
        # The next level may be a little coarser than is wanted, and still far quicker than the one before.
        coarser = max(scene.resolution(min(2 * most, min(grid.span) / 4)).downsample)
        # A damaged tile passes for tissue, so that its windows become bad rows and are not lost in silence.
        dtype = scene.header.dtype
        damaged = (1 << (scene.header.bits or 8 * dtype.itemsize) - 1) if dtype.kind == "u" else None
        pixels, height, width = scene.reduced(max(most, coarser), damaged=damaged)
        mask = tissue_mask(pixels, scene.header.bits, scene.header.nodata, scene.header.photometric)
        shares = tissue_shares(mask, grid.rows * height / scene.height, grid.columns * width / scene.width)
        return shares.astype(np.float32).tobytes()

    def column(self, values: list[bytes | None]) -> pa.Array:
        return columns.binaries(values)
