"""Which time, depth and channel each plane of an OME-TIFF or ImageJ stack shows, and its spacing."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf, prod
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPage

from rayimg.errors import BadFile
from rayimg.formats.header import Geometry
from rayimg.formats.slides.scale import MICRONS, microns_per_pixel

_AXES = "TZC"
_MAX_PLANES = 1 << 24
_WAY_OUT = "drop series=True to read its pages as they are"


@dataclass(frozen=True, slots=True)
class Stack:
    planes: np.ndarray  # (T, Z, C): the place in the file of each plane, whose samples are channels too
    geometry: Geometry | None
    warning: str | None = None

    def shape(self, plane: tuple[int, ...]) -> tuple[int, ...]:
        """(T, Z, H, W, C) for planes of (H, W, samples), with no time axis for one time point."""
        times, depth, channels = self.planes.shape
        shape = (times, depth, *plane[:2], channels * plane[2])
        return shape if times > 1 else shape[1:]

    def slots(self, out: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Each plane's place in the file, in order, with the (H, W, samples) part of `out` that it fills."""
        parts = out.reshape(*self.planes.shape[:2], *out.shape[-3:-1], self.planes.shape[2], -1, copy=False)
        slots = [(int(place), parts[t, z, :, :, c]) for (t, z, c), place in np.ndenumerate(self.planes)]
        return sorted(slots, key=lambda slot: slot[0])


def read_stack(tiff: TiffFile, count: int) -> Stack | None:
    """The file's own account of its `count` planes; None if it gives none."""
    first = tiff.pages.first
    try:
        if first.is_ome:
            return _ome(first, count)
        return _imagej(first, tiff.imagej_metadata or {}, count) if first.is_imagej else None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise BadFile(f"its description of its axes is damaged ({error}); {_WAY_OUT}") from None


def _imagej(first: TiffPage, fields: dict[str, object], count: int) -> Stack:
    sizes = [int(str(fields.get(name, 1))) for name in ("frames", "slices", "channels")]
    if first.samplesperpixel > 1 and prod(sizes) == count * sizes[2]:  # some count RGB as three channels
        sizes[2] = 1
    if prod(sizes) == 1:  # a plain stack
        sizes[1] = count
    unit = fields.get("zunit", fields.get("unit"))
    geometry = _geometry(first, fields.get("spacing", 1), unit, sizes[1])  # ImageJ leaves out a spacing of 1
    if count == 1 < prod(sizes):  # programs that split a stack leave its description on every piece
        warning = f"its description speaks of {prod(sizes)} planes, but it holds one"
        return Stack(np.zeros((1, 1, 1), int), geometry, warning)
    if prod(sizes) != count or min(sizes) < 1:
        raise BadFile(f"its description speaks of {prod(sizes)} planes, but it holds {count}; {_WAY_OUT}")
    return Stack(np.arange(count).reshape(sizes), geometry)


def _ome(first: TiffPage, count: int) -> Stack | None:
    root = ElementTree.fromstring(first.description)
    images = [
        (pixels, _own_blocks(pixels, root.get("UUID"))) for pixels in root.findall("{*}Image/{*}Pixels")
    ]
    images = [(pixels, blocks) for pixels, blocks in images if blocks]
    if not images:  # the description is in a companion file
        return None
    # Of several images, take the one that has the first page.
    pixels, blocks = min(images, key=lambda image: min(int(block.get("IFD", 0)) for block in image[1]))
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in _AXES}
    sizes["C"] = max(sizes["C"] // first.samplesperpixel, 1)
    order = pixels.attrib["DimensionOrder"][:1:-1]  # the slowest axis first
    if sorted(order) != sorted(_AXES) or min(sizes.values()) < 1 or prod(sizes.values()) > _MAX_PLANES:
        raise ValueError("no stack has such axes")
    shape = [sizes[axis] for axis in order]
    pages, mapped = np.full(prod(shape), -1, np.int32), 0
    for block in blocks:
        page = int(block.get("IFD", 0))
        start = 0
        for axis in order:
            if not 0 <= (index := int(block.get(f"First{axis}", 0))) < sizes[axis]:
                raise ValueError(f"First{axis} is {index}")
            start = start * sizes[axis] + index
        length = int(block.get("PlaneCount", block.get("NumPlanes", 1 if "IFD" in block else 0)))
        length = min(length or len(pages), len(pages) - start)
        mapped += length
        if page < 0 or length < 0 or page + length > count or mapped > len(pages):
            raise BadFile(f"its description speaks of more planes than the {count} that it holds; {_WAY_OUT}")
        pages[start : start + length] = np.arange(page, page + length)

    planes = pages.reshape(shape).transpose([order.index(axis) for axis in _AXES])
    present = [np.unique(indices) for indices in np.nonzero(planes >= 0)]
    own = planes[np.ix_(*present)]
    if own.min() < 0 or (np.diff(present[1]) > 1).any():
        raise BadFile(f"some planes of its stack are missing or in other files; {_WAY_OUT}")
    warnings = [f"it holds {own.size} of its stack's {planes.size} planes"] * (own.size < planes.size)
    warnings += [f"it holds {len(images)} images, and only the first is read"] * (len(images) > 1)
    step, unit = pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit", "µm")
    return Stack(own, _geometry(first, step, unit, own.shape[1]), "; ".join(warnings) or None)


def _own_blocks(pixels: ElementTree.Element, uuid: str | None) -> list[dict[str, str]]:
    """The runs of an image's planes that are in this file: a data set may span several."""
    blocks = [
        (block.attrib, block.findtext("{*}UUID", "").strip()) for block in pixels.findall("{*}TiffData")
    ]
    if uuid is None and len({owner for _, owner in blocks}) == 1:
        uuid = blocks[0][1]
    return [attributes for attributes, owner in blocks if owner in ("", uuid)]


def _geometry(first: TiffPage, step: object, unit: object, depth: int) -> Geometry | None:
    if not (microns := microns_per_pixel(first)):
        return None
    in_plane = microns[1] / 1000, microns[0] / 1000
    between = 1.0 if depth == 1 else 0.0  # with one slice it places no voxel
    with suppress(KeyError, ValueError):
        between = abs(float(str(step))) * MICRONS[str(unit)] / 1000 or between
    return Geometry((*in_plane, between) if 0 < between < inf else None, None, None, pixel_spacing=in_plane)


def check_stains_have_a_mode(stains: int, channels: int) -> None:
    """`mode` would take a second or fourth stain for alpha, and drop it."""
    if stains > 1 and channels in (2, 4):
        raise BadFile(
            f"`mode` has no meaning for a stack of {channels} channels, whose last is not alpha; "
            "drop `mode`, and choose channels with `transform`"
        )
