"""Read the time, depth and channel of each plane of an OME-TIFF, ImageJ or QPTIFF stack."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf, prod

import numpy as np
from tifffile import TiffFile, TiffPage

from rayimg.errors import Unusable
from rayimg.formats.geometry import microns_in
from rayimg.formats.header import Geometry
from rayimg.formats.tiff.scale import microns_per_pixel
from rayimg.formats.tiff.scenes import OmeImage, Scene, run_of

_AXES = "TZC"
_MAX_PLANES = 1 << 24
_WAY_OUT = "drop series=True to read its pages as they are"


@dataclass(frozen=True, slots=True)
class Hyperstack:
    planes: np.ndarray  # (T, Z, C): the place in the file of each plane, whose samples are channels too
    geometry: Geometry | None
    warning: str | None = None

    def shape(self, plane: tuple[int, ...]) -> tuple[int, ...]:
        """Give (T, Z, H, W, C) for planes of (H, W, samples), with no time axis for one time point."""
        times, depth, channels = self.planes.shape
        shape = (times, depth, *plane[:2], channels * plane[2])
        return shape if times > 1 else shape[1:]

    @property
    def stains(self) -> int:
        return self.planes.shape[2]

    def slots(self, out: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Pair each plane's place in the file, in order, with the part of `out` that it fills."""
        parts = out.reshape(*self.planes.shape[:2], *out.shape[-3:-1], self.planes.shape[2], -1, copy=False)
        slots = [(int(place), parts[t, z, :, :, c]) for (t, z, c), place in np.ndenumerate(self.planes)]
        return sorted(slots, key=lambda slot: slot[0])


def read_stack(tiff: TiffFile, scene: Scene, stacked: int = 1) -> Hyperstack | None:
    """Read the file's own account of a scene's planes, if any. `stacked` planes lie under one header."""
    first = tiff.pages[scene.pages[0]].aspage()
    try:
        if scene.damage:
            raise ValueError(scene.damage)
        if scene.ome:
            return _ome(first, scene.ome, scene.pages)
        if first.is_qpi and first.samplesperpixel == 1:
            return Hyperstack(np.array([[scene.pages]]), _geometry(first, None, None, None, 1))
        if first.is_imagej and scene.pages[0] == 0:
            places = np.arange(stacked) if stacked > 1 else np.array(scene.pages)
            return _imagej(first, tiff.imagej_metadata or {}, places)
    except (LookupError, ValueError) as error:
        raise Unusable(f"its description of its axes is damaged ({error}); {_WAY_OUT}") from None
    return None


def stained_stack(tiff: TiffFile, scene: Scene, stacked: int = 1) -> Hyperstack | None:
    """Give the stack only if it has several stains. Without `series`, other pages stay as they are."""
    with suppress(Unusable):
        if max(len(scene.pages), stacked) > 1 and (stack := read_stack(tiff, scene, stacked)):
            return stack if stack.stains > 1 else None
    return None


def _imagej(first: TiffPage, fields: dict[str, object], places: np.ndarray) -> Hyperstack:
    count = len(places)
    sizes = [int(str(fields.get(name, 1))) for name in ("frames", "slices", "channels")]
    if first.samplesperpixel > 1 and prod(sizes) == count * sizes[2]:  # some count RGB as three channels
        sizes[2] = 1
    if prod(sizes) == 1:  # a plain stack
        sizes[1] = count
    unit = fields.get("zunit", fields.get("unit"))
    geometry = _geometry(first, None, fields.get("spacing", 1), unit, sizes[1])  # a spacing of 1 is left out
    if count == 1:  # programs that split a stack leave its description on every piece
        return Hyperstack(places.reshape(1, 1, 1), geometry)
    if prod(sizes) != count or min(sizes) < 1:
        raise Unusable(f"its description speaks of {prod(sizes)} planes, but it holds {count}; {_WAY_OUT}")
    order = str(fields.get("order", "czt")).upper().removeprefix("XY").replace("DEFAULT", "CZT")[::-1]
    if sorted(order) != sorted(_AXES):
        raise ValueError(f"its order is {fields['order']}")
    planes = places.reshape([sizes[_AXES.index(axis)] for axis in order])
    return Hyperstack(planes.transpose([order.index(axis) for axis in _AXES]), geometry)


def _ome(first: TiffPage, image: OmeImage, own_pages: list[int]) -> Hyperstack:
    sizes = {axis: image.size(axis, first.samplesperpixel) for axis in _AXES}
    order = image.pixels.get("DimensionOrder", "XYZCT")[:1:-1]  # the slowest axis first
    if sorted(order) != sorted(_AXES) or min(sizes.values()) < 1 or prod(sizes.values()) > _MAX_PLANES:
        raise ValueError("no stack has such axes")
    shape = [sizes[axis] for axis in order]
    pages, mapped = np.full(prod(shape), -1, np.int32), 0
    for block in image.blocks:
        page, length = run_of(block)
        start = 0
        for axis in order:
            if not 0 <= (index := int(block.get(f"First{axis}", 0))) < sizes[axis]:
                raise ValueError(f"First{axis} is {index}")
            start = start * sizes[axis] + index
        length = min(length or len(pages), len(pages) - start)
        mapped += length
        if page < 0 or length < 0 or page + length > own_pages[-1] + 1 or mapped > len(pages):
            raise Unusable(
                f"its description speaks of more planes than the {len(own_pages)} that it holds; {_WAY_OUT}"
            )
        pages[start : start + length] = np.arange(page, page + length)

    planes = pages.reshape(shape).transpose([order.index(axis) for axis in _AXES])
    present = [np.unique(indices) for indices in np.nonzero(planes >= 0)]
    own = planes[np.ix_(*present)]
    if own.min() < 0 or (np.diff(present[1]) > 1).any():
        raise Unusable(f"some planes of its stack are missing or in other files; {_WAY_OUT}")
    if not np.isin(own, own_pages).all():
        raise Unusable(f"the planes of its stack differ in shape or type; {_WAY_OUT}")
    warning = f"it holds {own.size} of its stack's {planes.size} planes" if own.size < planes.size else None
    step, unit = image.pixels.get("PhysicalSizeZ"), image.pixels.get("PhysicalSizeZUnit", "µm")
    return Hyperstack(own, _geometry(first, image, step, unit, own.shape[1]), warning)


def _geometry(
    first: TiffPage, image: OmeImage | None, step: object, unit: object, depth: int
) -> Geometry | None:
    if not (microns := microns_per_pixel(first, image)):
        return None
    in_plane = microns[1] / 1000, microns[0] / 1000
    between = 1.0 if depth == 1 else 0.0  # with one slice it places no voxel
    with suppress(KeyError, ValueError):
        between = abs(float(str(step))) * microns_in(str(unit)) / 1000 or between
    return Geometry((*in_plane, between) if 0 < between < inf else None, None, None, pixel_spacing=in_plane)


def check_stains_have_a_mode(stains: int, channels: int) -> None:
    """Refuse `mode` where it would drop a second or fourth stain."""
    if stains > 1 and channels in (2, 4):
        raise Unusable(
            f"`mode` has no meaning for a stack of {channels} channels, whose last is not alpha; "
            "drop `mode`, and choose channels with `transform`"
        )
