"""An input whose header has been read, and which can be decoded on demand."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from rayimg.errors import BadFile, NotAnImage, Unusable, as_bad_file, check_size
from rayimg.formats.codec import Codec, LevelPixels, Reduced
from rayimg.formats.file import File
from rayimg.formats.header import Header
from rayimg.pixels.crop import Box

if TYPE_CHECKING:
    from rayimg.core.plan import PlanSpec

NO_HEADER = Header("", (0, 0, 0, 0), np.dtype(np.uint8))
_NO_FILE = File("", b"", 0)
_PIECE_BYTES = 16 << 20


class Picture(ABC):
    """Its methods raise `BadFile` for damage. Whatever else they raise is not the file's fault."""

    __slots__ = ("file_bytes", "header", "held_bytes")
    header: Header
    file_bytes: int | None
    held_bytes: int  # of its files, fetched and waiting to be decoded
    fault: BadFile | NotAnImage | None = None
    window: Box | None = None  # the part of the file's picture at full size that this is, if not all of it
    scene = 0  # its number, from 1, if its file holds several pictures
    is_unnamed_scene = False  # its sample's path names the whole file

    @property
    def name(self) -> str:
        """Of its file, for messages."""
        return ""

    @property
    def file_header(self) -> Header:
        """What the table's columns describe: the stored picture, of which this may be a window."""
        return self.header

    @property
    def part_headers(self) -> Sequence[Header]:
        """Those of the pictures that its channels come from, each on its own grid."""
        return [self.header]

    @abstractmethod
    def decode(self) -> np.ndarray:
        """Pixels of the header's shape and dtype."""

    def decode_into(self, out: memoryview) -> None:
        np.ndarray(self.header.shape, self.header.dtype, out)[...] = self.decode()

    def decode_reduced(self, most: float) -> Reduced | None:
        """The picture up to `most` times smaller, where that saves work."""
        return None

    def decode_level(self, most: float, nearest: bool) -> LevelPixels:
        """As `Codec.decode_level`."""
        return LevelPixels(self.decode(), *self.header.shape[-3:-1])

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        """uint8 as a viewer shows it, where the format has a rule for that."""
        return None

    def measured(self, spec: "PlanSpec") -> Any:
        """For a part that was cut from a larger picture, what `spec.measure` gives for all of that."""
        return None

    def encoded(self) -> Sequence[bytes]:
        """The bytes of each of its files."""
        return ()

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for data in self.encoded():
            digest.update(data)
        return digest.hexdigest()

    def release(self) -> None:  # noqa: B027 - a picture need not hold anything
        """Let go of the bytes, once nothing more will be decoded."""


class Unreadable(Picture):
    """Stands in for a picture that failed, with as much as was known of it by then."""

    def __init__(
        self,
        fault: BadFile | NotAnImage,
        file_bytes: int | None = None,
        header: Header = NO_HEADER,
        name: str = "",
    ) -> None:
        self._name = name
        self.fault, self.file_bytes, self.header, self.held_bytes = fault, file_bytes, header, 0

    @property
    def name(self) -> str:
        return self._name

    def decode(self) -> np.ndarray:
        raise BadFile(str(self.fault))


class FilePicture(Picture):
    """The usual picture: one file and its codec. Here a decoder's own exceptions become `BadFile`."""

    __slots__ = ("codec", "file")

    def __init__(self, file: File, codec: Codec[Header], header: Header) -> None:
        self.file, self.codec, self.header = file, codec, header
        self.file_bytes, self.held_bytes = file.size, len(file.head)

    @property
    def name(self) -> str:
        return self.file.name

    def decode(self) -> np.ndarray:
        try:
            array = self.codec.decode_checked(self.file, self.header)
        except Exception as error:
            _blame_file(error)
        self.file.release()
        return array

    def decode_into(self, out: memoryview) -> None:
        try:
            self.codec.decode_into(self.file, self.header, out)
        except Exception as error:
            _blame_file(error)

    def decode_reduced(self, most: float) -> Reduced | None:
        try:
            return self.codec.decode_reduced(self.file, self.header, most)
        except Exception as error:
            _blame_file(error)

    def decode_level(self, most: float, nearest: bool) -> LevelPixels:
        try:
            return self.codec.decode_level(self.file, self.header, most, nearest)
        except Exception as error:
            _blame_file(error)

    def sha256(self) -> str:
        return file_sha256(self.file) if self.header.by_region else super().sha256()

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        return self.codec.to_display(array, self.header, window)

    def encoded(self) -> Sequence[bytes]:
        check_size(self.file.size, self.codec.spec.max_bytes, "the file")  # a slide was let past this
        try:
            return (self.file.load(),)
        except OSError as error:
            _blame_file(error)

    def release(self) -> None:
        self.file = _NO_FILE


class Scene(FilePicture):
    """One of several pictures in a file."""


class ManyScenes(FilePicture):
    """A file of several pictures, of which none was named. By itself it is the first."""

    __slots__ = ()

    def choose(self, number: int, is_named: bool = True) -> Picture:
        picture: Scene | Unreadable
        try:
            header = self.header if number == 1 else self.codec.read_scene(self.file, number)
            picture = Scene(self.file, self.codec, header)
        except Exception as error:
            picture = Unreadable(as_bad_file(error), self.file_bytes, name=self.name)
        picture.scene, picture.is_unnamed_scene = number, not is_named
        return picture

    def split(self) -> list[Picture]:
        return [self.choose(number, is_named=False) for number in range(1, self.header.scenes + 1)]

    def refused(self) -> Picture:
        cause = (
            f"it holds {self.header.scenes} scenes; pass the result of scan, or of read with column='image'"
        )
        return Unreadable(Unusable(cause), self.file_bytes, self.header, self.name)


def file_sha256(file: File) -> str:
    """A piece at a time, for a file of any size."""
    digest = hashlib.sha256()
    try:
        for start in range(0, file.size, _PIECE_BYTES):
            digest.update(file.read_range(start, _PIECE_BYTES))
    except OSError as error:
        _blame_file(error)
    return digest.hexdigest()


def _blame_file(error: Exception) -> NoReturn:
    raise as_bad_file(error)
