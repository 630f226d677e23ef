"""A plane is a 2-D picture that windows are cut from: read by region if it can be, else decoded once."""

from __future__ import annotations

import threading
import weakref
from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from math import prod, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import FilePicture, ManyScenes, Picture, Unreadable, file_sha256
from rayimg.core.samples import Input
from rayimg.errors import BadFile, NotAnImage, Unusable, as_bad_file, check_size, reworded
from rayimg.formats.codec import CodecSpec, LevelPixels
from rayimg.formats.dicom.slide_parts import join
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.formats.pyramid import Level, Pyramid, SlidePart
from rayimg.formats.registry import Codecs
from rayimg.formats.slides.reduced import read_reduced
from rayimg.formats.slides.regions import Fill, RegionRun, Stride, TileCache
from rayimg.formats.tiff.axes import check_stains_have_a_mode
from rayimg.pixels.mode import own_range
from rayimg.pixels.patches import least_pixel
from rayimg.sources.entries import Entries

_RANGE_PIXELS = 16 << 20  # the range of values in a larger picture is taken from about so many


class Run(Protocol):
    def read(self, window: int, out: np.ndarray, fill: Fill = 0) -> BadFile | None: ...


class Resolution(NamedTuple):
    height: int
    width: int
    downsample: tuple[float, float]
    level: Level | None = None


class Plane(Picture):
    part: SlidePart | None = None  # if it is one file of a DICOM slide, which has yet to join the others

    def __init__(
        self, header: Header, name: str, file_bytes: int | None, held_bytes: int, version: int
    ) -> None:
        self.header, self._name, self.file_bytes, self.held_bytes = header, name, file_bytes, held_bytes
        self.version = version
        self.height, self.width, self.channels = header.shape[-3:]
        spacing = header.geometry and (header.geometry.pixel_spacing or header.geometry.spacing)
        self.mpp = (spacing[1] * 1000, spacing[0] * 1000) if spacing and min(spacing[:2]) > 0 else None
        self.weight = header.nbytes + held_bytes  # in memory, for as long as its tiles are being read
        self.strips = 0  # if it is read by region but stored in strips, how many
        self._range: tuple[float, float] | None = None
        self._least: np.ndarray | None = None
        self._ranging = threading.Lock()

    @property
    def name(self) -> str:
        return self._name

    def resolution(self, downsample: float) -> Resolution:
        """The smallest that is fine enough for a result so many times smaller than the picture."""
        return Resolution(self.height, self.width, (1.0, 1.0))

    @abstractmethod
    def run(
        self, at: Resolution, boxes: Sequence[Sequence[int]], cache: TileCache, stride: Stride | None
    ) -> Run:
        """A reader of these windows, as `RegionRun` is."""

    @abstractmethod
    def reduced(self, most: float, nearest: bool = False, damaged: float | None = None) -> LevelPixels:
        """As by `read_reduced`."""

    def decode(self) -> np.ndarray:
        return self.reduced(1).pixels

    def overview(self) -> np.ndarray:
        """All of its pixels, or a fair sample of them if it is a large picture that is read by region."""
        most = max(1, 2 * sqrt(self.height * self.width / _RANGE_PIXELS))
        return self.reduced(most if most > 2 else 1, nearest=True, damaged=self.header.nodata or 0).pixels

    def least_values(self) -> np.ndarray:
        """Give the least value of each channel."""
        with self._ranging:
            if self._least is None:
                self._least = least_pixel(self.overview(), is_colour=False)
            return self._least

    def value_range(self) -> tuple[float, float]:
        """The least and greatest value, so that `mode` maps all of its tiles alike."""
        with self._ranging:
            if self._range is None:
                nodata = self.header.nodata
                colours = self.overview()[..., : 1 if self.channels < 3 else 3]
                self._range = own_range(colours, None if nodata is None else colours == nodata)
            return self._range


class StoredPlane(Plane):
    def __init__(self, file: File, header: Header, pyramid: Pyramid, max_bytes: int) -> None:
        super().__init__(header, file.name, file.size, len(file.head), file.version)
        full = pyramid.levels[0]
        check_size(full.tiles.nbytes, max_bytes, "one of its tiles")
        self._file, self._pyramid, self._max_bytes = file, pyramid, max_bytes
        self.mpp, self.weight = pyramid.mpp, pyramid.index_bytes + self.held_bytes
        self.strips = full.grid[0] if full.grid[1] == 1 else 0
        self.part = pyramid.part

    def joined(self, others: Sequence[StoredPlane]) -> StoredPlane:
        """The slide of which this is the first file."""
        planes = [self, *others]
        file, pyramid = join([one._file for one in planes], [one._pyramid for one in planes])
        slide = StoredPlane(file, self.header, pyramid, self._max_bytes)
        slide.file_bytes, slide.held_bytes = self.file_bytes, sum(one.held_bytes for one in planes)
        slide.weight = sum(one.weight for one in planes)
        return slide

    def resolution(self, downsample: float) -> Resolution:
        level = self._pyramid.level_for(downsample)
        return Resolution(level.height, level.width, level.downsample, level)

    def run(
        self, at: Resolution, boxes: Sequence[Sequence[int]], cache: TileCache, stride: Stride | None
    ) -> Run:
        assert at.level
        return RegionRun(self._file, at.level, boxes, self._max_bytes, cache, stride)

    def reduced(self, most: float, nearest: bool = False, damaged: float | None = None) -> LevelPixels:
        try:
            return read_reduced(self._file, self._pyramid, most, self._max_bytes, nearest, damaged)
        except OSError as error:
            raise as_bad_file(error) from error

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        check_stains_have_a_mode(self._pyramid.pages, self.channels)
        return None

    def sha256(self) -> str:
        return file_sha256(self._file)

    def release(self) -> None:
        self._file = File(self.name, b"", 0)


class DecodedPlane(Plane):
    """Its pixels live as long as it does, and so until the last of its tiles is released."""

    def __init__(self, picture: Picture, max_bytes: int, version: int = 0) -> None:
        super().__init__(picture.header, picture.name, picture.file_bytes, picture.held_bytes, version)
        if prod(picture.header.shape[:-3]) > 1:
            size = "×".join(map(str, picture.header.shape[-2::-1]))
            raise Unusable(
                f"it is a {size} stack or volume, and `tiles` of two numbers cuts 2-D pictures; give three"
            )
        check_size(picture.header.nbytes, max_bytes, "the decoded image")
        self._picture, self._decoding = picture, threading.Lock()
        self._pixels: np.ndarray | BadFile | None = None
        self.following: weakref.ref[DecodedPlane] | None = None

    def decode(self) -> np.ndarray:
        if self._pixels is None:
            plane: DecodedPlane | None = self
            # Rather than wait for another thread, decode the picture that will be needed next.
            while plane and self._pixels is None and not plane._try_decoding(wait=False):
                plane = plane.following() if plane.following else None
            self._try_decoding(wait=True)
        if isinstance(self._pixels, BadFile):
            raise reworded(self._pixels, str(self._pixels)) from self._pixels.__cause__
        assert self._pixels is not None
        return self._pixels

    def _try_decoding(self, wait: bool) -> bool:
        """False if another thread is at it."""
        if not self._decoding.acquire(wait):
            return False
        try:
            if self._pixels is None:
                self._pixels = self._picture.decode().reshape(self.header.shape[-3:])
        except BadFile as fault:
            self._pixels = fault.with_traceback(None)
        finally:
            self._decoding.release()
        return True

    def run(
        self, at: Resolution, boxes: Sequence[Sequence[int]], cache: TileCache, stride: Stride | None
    ) -> Run:
        return _Cutting(self, boxes)

    def reduced(self, most: float, nearest: bool = False, damaged: float | None = None) -> LevelPixels:
        step = 1 if nearest else max(1, int(most / 2))  # all values are at hand, so a range may be exact
        return LevelPixels(self.decode()[::step, ::step], self.height / step, self.width / step)

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        if window or not self.header.medical:
            return self._picture.to_display(array, window)
        # A viewer may scale by the values that it is given, so it is given the picture's extremes too.
        ends = np.array(self.value_range(), array.dtype).repeat(self.channels).reshape(1, 2, -1)
        shown = self._picture.to_display(np.hstack([array.reshape(1, -1, self.channels), ends]), None)
        return None if shown is None else shown[:, :-2].reshape(*array.shape[:2], -1)

    def sha256(self) -> str:
        return self._picture.sha256()

    def release(self) -> None:
        self._picture, self._pixels = Unreadable(BadFile("it was let go")), None


@dataclass(slots=True)
class _Cutting:
    plane: DecodedPlane
    boxes: Sequence[Sequence[int]]

    def read(self, window: int, out: np.ndarray, fill: Fill = 0) -> BadFile | None:
        top, left, height, width = self.boxes[window]
        y, x = max(top, 0), max(left, 0)
        part = self.plane.decode()[y : max(top + height, 0), x : max(left + width, 0)]
        if part.shape != out.shape:
            out[...] = fill
        out[y - top :, x - left :][: len(part), : part.shape[1]] = part
        return None


class _PlaneReader(HeaderReader):
    prefetches = False  # most of a slide may never be wanted

    def pictures(self, files: Entries) -> Generator[list[Picture]]:
        with closing(super().pictures(files)) as chunks:
            for chunk in chunks:
                chunk[:] = map(self._chosen, chunk)
                yield chunk

    def _chosen(self, picture: Picture) -> Picture:
        """A file of several scenes is opened for the one that its path names."""
        if isinstance(picture, ManyScenes):
            return picture.refused()
        if not isinstance(picture, FilePicture):
            return picture
        file, limit = picture.file, self.spec.max_bytes
        try:
            slide = picture.codec.open_slide(file, picture.scene)
            return StoredPlane(file, *slide, limit) if slide else _as_plane(picture, limit, file.version)
        except Exception as error:
            return Unreadable(as_bad_file(error), file.size, name=file.name)

    def _picture(self, codecs: Codecs, file: File) -> Picture:
        try:
            if (slide := codecs.identify(file).open_slide(file)) and slide[0].scenes == 1:
                return StoredPlane(file, *slide, self.spec.max_bytes)
        except NotAnImage:
            pass  # the usual reader words it
        except Exception as error:
            return Unreadable(as_bad_file(error), file.size, name=file.name)
        picture = super()._picture(codecs, file)
        return (
            picture
            if isinstance(picture, ManyScenes)
            else _as_plane(picture, self.spec.max_bytes, file.version)
        )


def _as_plane(picture: Picture, max_bytes: int, version: int = 0) -> Picture:
    if isinstance(picture, Plane) or picture.fault:
        return picture
    try:
        return DecodedPlane(picture, max_bytes, version)
    except BadFile as fault:
        return Unreadable(fault, picture.file_bytes, picture.header, picture.name)


def open_planes(pictures: Input, reader: HeaderReader, spec: CodecSpec) -> Generator[list[Picture | None]]:
    """A `Plane` for each picture that can be cut into tiles."""
    last: weakref.ref[DecodedPlane] | None = None
    with closing(pictures.open(_PlaneReader(spec, reader.storage, reader.pool, reader.whole))) as chunks:
        for chunk in chunks:
            planes = [picture and _as_plane(picture, spec.max_bytes) for picture in chunk]
            chunk.clear()  # or the pixels of all would be kept until the last was done
            last = _linked(planes, last)
            yield planes


def _linked(
    planes: list[Picture | None], last: weakref.ref[DecodedPlane] | None
) -> weakref.ref[DecodedPlane] | None:
    for plane in planes:
        if isinstance(plane, DecodedPlane):
            before, last = last and last(), weakref.ref(plane)
            if before:
                before.following = last
    return last
