"""The pass over the pictures that comes before tiling: their sizes, scales and versions, and their tissue."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from math import sqrt
from typing import NamedTuple, Self

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.samples import Input, InputType, SampleTable
from rayimg.core.steps import Context
from rayimg.errors import BadFile, describe, reworded
from rayimg.features.tiles.grid import Tiles, lay_grid
from rayimg.features.tiles.planes import Plane, open_planes
from rayimg.features.tiles.tissue import tissue_mask, tissue_shares
from rayimg.formats.codec import CodecSpec
from rayimg.formats.pyramid import SlidePart

_TISSUE_SIDE = 16  # pixels of the small picture to a tile's side, if the slide is small
_TISSUE_PIXELS = 3 << 20


class Facts(NamedTuple):
    """What tiling needs to know of one picture. One that is bad or absent has zeros."""

    fault: BadFile | None = None
    height: int = 0
    width: int = 0
    version: int = 0
    weight: int = 0
    strips: int = 0
    strip_bytes: int = 0
    mpp: tuple[float, float] | None = None
    part: SlidePart | None = None
    sha256: str | None = None
    tissue: np.ndarray | None = None  # each tile's share


def survey(
    table: SampleTable,
    context: Context,
    kind: InputType | None = None,
    sha256: bool = False,
    tissue: Tiles | None = None,
) -> list[Facts]:
    """Survey the images, or with `kind` another input that covers them."""
    pictures, codec = table.inputs[kind.name if kind else "image"], context.spec.codec
    planes = _Planes(pictures.files, pictures, replace(kind.codec(codec) if kind else codec, tags=()))
    function = partial(_facts, kind, sha256, tissue)
    return context.survey(replace(table, inputs={"image": planes}), function, decodes=bool(sha256 or tissue))


@dataclass(frozen=True)
class _Planes(Input[Picture | None]):
    pictures: Input
    codec: CodecSpec

    def take(self, indices: np.ndarray) -> Self:
        pictures = replace(self.pictures, files=self.files).take(indices)
        return replace(self, files=pictures.files, pictures=pictures)

    def open(self, reader: HeaderReader) -> Generator[list[Picture | None]]:
        return open_planes(replace(self.pictures, files=self.files), reader, self.codec)

    def by_sample(self, amounts: np.ndarray) -> np.ndarray:
        return self.pictures.by_sample(amounts)


def _facts(kind: InputType | None, sha256: bool, tiles: Tiles | None, plane: Picture | None) -> Facts:
    if plane is None:
        return Facts()
    if not isinstance(plane, Plane):
        fault = (
            plane.fault
            if isinstance(plane.fault, BadFile)
            else BadFile("it was no image when it was indexed")
        )
        return Facts(kind.blame(plane.name, fault) if kind else reworded(fault, describe(fault)))
    striped = plane.header.nbytes if plane.strips else 0
    facts = Facts(
        None,
        plane.height,
        plane.width,
        plane.version,
        plane.weight,
        plane.strips,
        striped,
        plane.mpp,
        plane.part,
    )
    try:
        # A file of a DICOM slide is judged once its slide's smaller levels are known.
        tissue = _tissue(plane, tiles) if tiles and not plane.part else None
        return facts._replace(sha256=plane.sha256() if sha256 else None, tissue=tissue)
    except BadFile as fault:
        return facts._replace(fault=reworded(fault, describe(fault)))
    finally:
        plane.release()


def _tissue(plane: Plane, tiles: Tiles) -> np.ndarray:
    grid, header = lay_grid(tiles, plane.height, plane.width, plane.mpp), plane.header
    if not grid.tiles:
        return np.empty(0, np.float32)
    most = max(1, min(grid.span) / _TISSUE_SIDE, sqrt(plane.height * plane.width / _TISSUE_PIXELS))
    # The next level may be a little coarser than is wanted, and still far quicker than the one before.
    coarser = max(plane.resolution(min(2 * most, min(grid.span) / 4)).downsample)
    # A damaged tile passes for tissue, so that its windows become bad rows and are not lost in silence.
    damaged = (1 << (header.bits or 8 * header.dtype.itemsize) - 1) if header.dtype.kind == "u" else None
    pixels, height, width = plane.reduced(max(most, coarser), damaged=damaged)
    mask = tissue_mask(pixels, header.bits, header.nodata, header.photometric)
    shares = tissue_shares(mask, grid.rows * height / plane.height, grid.columns * width / plane.width)
    return shares.astype(np.float32).ravel()
