"""Patches are cut from a picture that is rendered whole and once, after `orient`, `resample` and `mode`.

Each sample is planned and joined as its whole picture. This stage then gives it its own part of that.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from rayimg.core.pictures import Picture
from rayimg.core.plan import NO_PLAN, Plan, Planner
from rayimg.core.render import padding_of, render
from rayimg.core.samples import InputType, Sample, SampleTable
from rayimg.core.spec import Cutting, Spec
from rayimg.errors import BadFile, Unusable, reworded
from rayimg.features.tiles.cutting import plain_header
from rayimg.features.tiles.inputs import Shared
from rayimg.features.volumes.geometry import part_geometry
from rayimg.formats.header import Header
from rayimg.pixels.crop import Box, Fit
from rayimg.pixels.patches import overhangs, window
from rayimg.table.columns import places_by_key
from rayimg.threads import Pool

# Each thread works on a picture ahead. Small pictures may be more, and very large ones are only two.
_FEW_BYTES, _MOST_BYTES = 16 << 20, 1 << 30
_MOST_PICTURES, _MOST_SAMPLES = 64, 4096

# Gives the corners of some rows' patches, from those rows, the picture's sides, and a way to get its mask.
Locate = Callable[[np.ndarray, tuple[int, ...], Callable[[], np.ndarray | None]], np.ndarray]


class Source(NamedTuple):
    """What a patch knows of the picture that it was cut from."""

    name: str
    header: Header  # before `orient` and `resample`
    file_header: Header
    file_bytes: int | None
    sha256: str


class Patch(Picture):
    __slots__ = ("_pixels", "corner", "source", "window")

    def __init__(self, source: Source, corner: list[int], header: Header, pixels: np.ndarray | None) -> None:
        self.source, self.corner, self.header, self._pixels = source, corner, header, pixels
        self.window = Box(corner[-2], corner[-1], *header.shape[-3:-1])
        self.file_bytes, self.held_bytes = source.file_bytes, 0 if pixels is None else pixels.nbytes

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def file_header(self) -> Header:
        return self.source.file_header

    def decode(self) -> np.ndarray:
        assert self._pixels is not None
        return self._pixels

    def sha256(self) -> str:
        return self.source.sha256

    def release(self) -> None:
        self._pixels = None


@dataclass(frozen=True)
class _Cut:
    """The patches of one picture, or of its mask."""

    source: Source
    header: Header  # of each patch
    plan: Plan
    pixels: list[np.ndarray | None]

    def sample(self, index: int, number: int, corner: list[int]) -> Sample:
        header, plan = self.header, self.plan
        if plan.geometry:
            depth = header.shape[-4] if len(corner) == 3 else None
            plan = replace(plan, geometry=part_geometry(plan.geometry, corner, depth))
        if number and header.warning:
            header = replace(header, warning=None)
        pixels, self.pixels[number] = self.pixels[number], None
        return Sample(index, Patch(self.source, corner, header, pixels), plan)


class _Cuts(NamedTuple):
    corners: list[list[int]]
    by_input: Mapping[str, _Cut]
    faults: Mapping[int, BadFile]  # of single patches
    statistics: object


@dataclass(frozen=True)
class PatchCutting(Cutting):
    size: tuple[int, ...]
    has_sha256: bool
    result_size: tuple[int, ...] | None = None  # if each patch is then resized
    result_fit: Fit = "stretch"

    @abstractmethod
    def locator(self, table: SampleTable, spec: Spec) -> Locate:
        """Prepare to place the patches of this table."""

    def cut(
        self, chunks: Iterable[list[Sample]], table: SampleTable, spec: Spec, planner: Planner
    ) -> Generator[list[Sample]]:
        image, locate = table.inputs["image"], self.locator(table, spec)
        visits = image.visits()[1] if isinstance(image, Shared) else np.arange(len(table))
        rows_by_visit = places_by_key(visits)
        started: dict[int, Future[_Cuts | BadFile]] = {}
        ahead: dict[int, int] = {}  # the bytes of each picture that has given no patch yet
        waiting: deque[Sample] = deque()

        def next_patch() -> list[Sample]:
            sample = waiting.popleft()
            visit = int(visits[sample.index])
            rows, _ = rows_by_visit[visit], ahead.pop(visit, None)
            cuts = (started.pop(visit) if sample.index == rows[-1] else started[visit]).result()
            return [_patch_of(sample, cuts, int(rows.searchsorted(sample.index)))]

        def is_far_ahead() -> bool:
            count, nbytes = len(ahead), sum(ahead.values())
            is_busy = count >= pool.threads and nbytes > _FEW_BYTES
            is_full = is_busy or count >= _MOST_PICTURES or nbytes > _MOST_BYTES
            return (count > 1 and is_full) or len(waiting) > _MOST_SAMPLES

        # These long tasks have threads of their own, so that they do not hold up the batches that are ready.
        with Pool(spec.threads) as pool:
            for sample in chain.from_iterable(chunks):
                if (visit := int(visits[sample.index])) not in started:
                    rows, ahead[visit] = rows_by_visit[visit], sample.plan.cost
                    started[visit] = pool.submit(self._cuts, sample, rows, locate, spec, planner)
                waiting.append(sample)
                while is_far_ahead():
                    yield next_patch()
            while waiting:
                yield next_patch()

    def _cuts(
        self, whole: Sample, rows: np.ndarray, locate: Locate, spec: Spec, planner: Planner
    ) -> _Cuts | BadFile:
        try:
            return whole.fault or self._sound_cuts(whole, rows, locate, spec, planner)
        except BadFile as fault:
            return fault.with_traceback(None)
        finally:
            whole.image.release()

    def _sound_cuts(
        self, whole: Sample, rows: np.ndarray, locate: Locate, spec: Spec, planner: Planner
    ) -> _Cuts:
        size, decodes = self.size, any(product.decodes for product in spec.products)
        sides = sides_to_cut(whole.plan.layout[0], size)
        others = [(kind, whole.others[kind.name]) for kind in spec.input_types if not kind.is_patch]
        masks = {kind.name: _Mask(kind, other) for kind, other in others if isinstance(other, Sample)}
        corners = locate(rows, sides, masks["mask"].pixels if "mask" in masks else lambda: None)
        is_outside = ((corners >= sides) | (corners + size <= 0)).any(axis=1)
        corners[is_outside] = 0
        sha256 = whole.image.sha256() if self.has_sha256 and spec.products else ""
        source, header = _described(whole, size, sha256)
        resizing = replace(spec.plan, regrid=None, mode=None, size=self.result_size, fit=self.result_fit)
        plan = replace(
            Planner(resizing, planner.share).plan(header),
            spec=spec.plan,
            geometry=whole.plan.geometry,
            meaning=whole.plan.meaning,
        )
        array = render(whole) if decodes else None
        statistics = spec.plan.measure(array) if spec.plan.measure and array is not None else None
        cuts = {"image": _Cut(source, header, plan, _windows(whole, array, corners, size))}
        for name, mask in masks.items():
            source, header = _described(mask.sample, size)
            pixels = _windows(mask.sample, mask.pixels() if decodes else None, corners, size)
            cuts[name] = _Cut(source, header, _following(plan, mask.sample.plan, header), pixels)
        outside = (
            f"its region is empty, or lies outside its {'×'.join(map(str, sides[::-1]))} voxels; "
            "drop the column `region` to cut it anew"
        )
        faults = {number: Unusable(outside) for number in np.flatnonzero(is_outside).tolist()}
        return _Cuts(corners.tolist(), cuts, faults, statistics)


def sides_to_cut(shape: tuple[int, ...], size: tuple[int, ...]) -> tuple[int, ...]:
    """Give those of a picture's sides that a patch of `size` is cut along."""
    if len(shape) <= len(size):
        raise Unusable("it is a 2-D picture, and three numbers cut volumes; give two, or add series=True")
    return shape[-1 - len(size) : -1]


class _Mask:
    """A whole mask, which is rendered when it is first needed."""

    def __init__(self, kind: InputType, sample: Sample) -> None:
        self._kind, self.sample, self._name = kind, sample, sample.image.name
        self._pixels: np.ndarray | None = None

    def pixels(self) -> np.ndarray:
        try:
            self._pixels = render(self.sample) if self._pixels is None else self._pixels
        except BadFile as fault:
            raise self._kind.blame(self._name, fault) from fault.__cause__
        return self._pixels


def _described(whole: Sample, size: tuple[int, ...], sha256: str = "") -> tuple[Source, Header]:
    picture, (shape, dtype), meaning = whole.image, whole.plan.layout, whole.plan.meaning
    shape = (*shape[: -1 - len(size)], *size, shape[-1])
    header = replace(plain_header(picture.header), shape=shape, dtype=dtype, warning=picture.header.warning)
    if meaning:
        header = replace(header, photometric=meaning.photometric, nodata=meaning.nodata)
    if dtype != picture.header.dtype:
        header.bits = None
    return Source(picture.name, picture.header, picture.file_header, picture.file_bytes, sha256), header


def _windows(
    whole: Sample, array: np.ndarray | None, corners: np.ndarray, size: tuple[int, ...]
) -> list[np.ndarray | None]:
    """Give views if the patches are more than the picture, and else copies, so that the smaller is held."""
    if array is None:
        return [None] * len(corners)
    sides = array.shape[-1 - len(size) : -1]
    is_padded, are_views = overhangs(array, corners, size), len(corners) * prod(size) >= prod(sides)
    fill = padding_of(whole, array) if is_padded else 0
    if are_views and is_padded:
        first = corners.min(axis=0)
        array = window(array, first.tolist(), (corners.max(axis=0) + size - first).tolist(), fill)
        corners = corners - first
    parts = [window(array, corner, size, fill) for corner in corners.tolist()]
    parts = parts if are_views else [part.copy("K") for part in parts]
    for part in parts:  # so that a `transform` gets a copy, and cannot change the neighbours
        part.flags.writeable = False
    return list(parts)


def _following(picture: Plan, whole: Plan, header: Header) -> Plan:
    """Plan a mask's patch, which is resized as its picture's is."""
    placement = picture.placement
    shape = placement.shape_of(header.shape) if placement else header.shape
    nbytes = prod(shape) * header.dtype.itemsize
    return Plan(
        whole.spec, (shape, header.dtype), nbytes, nbytes, placement=placement, as_stored=not placement
    )


def _patch_of(whole: Sample, cuts: _Cuts | BadFile, number: int) -> Sample:
    if fault := whole.fault or (cuts if isinstance(cuts, BadFile) else cuts.faults.get(number)):
        bad = Sample(whole.index, whole.image, NO_PLAN, reworded(fault, str(fault)))
        assert bad.fault
        bad.fault.__cause__, bad.others = fault.__cause__, whole.others
        return bad
    assert isinstance(cuts, _Cuts)
    parts = {
        name: one.sample(whole.index, number, cuts.corners[number]) for name, one in cuts.by_input.items()
    }
    sample = parts.pop("image")
    sample.others, sample.statistics = {**whole.others, **parts}, cuts.statistics
    return sample
