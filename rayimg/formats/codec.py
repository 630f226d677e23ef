"""Every format implements `Codec`, and `register_format` adds one from outside."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from typing_extensions import override

from rayimg._native.library import Targets
from rayimg.errors import Error, NotAnImage, Unusable, as_bad_file, check_size
from rayimg.formats import registry
from rayimg.formats.file import File, PixelFile
from rayimg.formats.header import Header
from rayimg.formats.pyramid import Pyramid
from rayimg.formats.reading import no_such_scene
from rayimg.formats.samples import match_header

H = TypeVar("H", bound=Header)


@dataclass(frozen=True, slots=True)
class CodecSpec:
    max_bytes: int = 2 << 30
    rescale: bool = True
    display: bool = False  # `mode` will convert the pixels to 8 bits
    geometry: bool = False
    tags: tuple[str, ...] = ()
    volumes: bool = False  # `series=True`
    indices: bool = False  # `mode="P"`: the stored samples, with no palette applied
    formats: registry.AddedFormats = registry.ADDED  # a worker learns of them from this


class Reduced(NamedTuple):
    pixels: np.ndarray
    factor: int  # how many times smaller than the picture they are
    top: float  # where the picture's top and left edges lie in `pixels`
    left: float


class LevelPixels(NamedTuple):
    pixels: np.ndarray
    # The picture's extent in `pixels`, whose last row and column may stand for less than the others.
    height: float
    width: float


class Codec(ABC, Generic[H]):
    """A codec reads one format. Subclass it with `read_header` and `decode`, and call `register_format`.

    >>> class Raw16(rayimg.Codec):
    ...     def read_header(self, file):
    ...         height, width = np.frombuffer(file.read_range(4, 4), "<u2").tolist()
    ...         return rayimg.Header("raw16", (height, width, 1), np.uint16)
    ...
    ...     def decode(self, file, header):
    ...         return np.frombuffer(file.read(), "<u2", offset=8).reshape(header.shape)

    `file` has `size`, `read()` and `read_range(start, length)`. Many threads call one codec at once. For a
    file that it cannot read, it raises `BadFile` with the cause.

    The caller holds `file.size` and `header.nbytes` to `max_bytes`; a codec bounds what else it allocates.
    """

    has_large_files = False  # some of its headers are `by_region`, so a file's size alone refuses nothing

    def __init__(self, spec: CodecSpec) -> None:
        self.spec = spec

    @abstractmethod
    def read_header(self, file: File) -> H:
        """Read as little as possible. Files that are alike may share one header, so never change it."""

    def read_scene(self, file: File, number: int) -> H:
        """Read the header of a later scene, counted from 2. The other methods take it like the first's."""
        raise no_such_scene(number, 1)

    @abstractmethod
    def decode(self, file: File, header: H) -> np.ndarray:
        """Give the pixels, of the header's shape and dtype, with any strides."""

    def decode_checked(self, file: File, header: H) -> np.ndarray:
        """Decode, and raise `BadFile` if the pixels are not what the header said."""
        return match_header(self.decode(file, header), header.shape, header.dtype)

    def decode_into(self, file: File, header: H, out: memoryview) -> None:
        """Write the pixels into `out`, which is flat. Override this where a decoder can write there."""
        np.ndarray(header.shape, header.dtype, out)[...] = self.decode_checked(file, header)

    def decode_reduced(self, file: File, header: H, most: float) -> Reduced:
        """Decode the picture up to `most` times smaller. Override this where that saves work."""
        return Reduced(self.decode_checked(file, header), 1, 0, 0)

    def decode_level(self, file: File, header: H, most: float, nearest: bool) -> LevelPixels:
        """Decode the smallest level that is at most `most` times smaller, if the header is `by_region`."""
        return LevelPixels(self.decode_checked(file, header), *header.shape[-3:-1])

    def open_slide(self, file: File, scene: int = 1) -> tuple[Header, Pyramid] | None:
        """Open a scene as one 2-D picture that is read by region. Give None if it only decodes whole."""
        return None

    def to_display(
        self, array: np.ndarray, header: H, window: tuple[float, float] | None = None
    ) -> np.ndarray | None:
        """Make `array` uint8 by the format's own rule for viewers. Give None if it has no such rule.

        `window` is the range of values that the user wants mapped to 0..255, in place of the file's own.
        """
        return None


class ArrayCodec(Codec[Header]):
    @override
    def read_header(self, file: File) -> Header:
        assert isinstance(file, PixelFile)
        if self.spec.indices and file.array.ndim == 3 and not file.array.shape[-1]:  # a mask of no objects
            return Header("array", file.array.shape, file.array.dtype)
        return _header(file.array.shape, file.array.dtype)

    @override
    def decode(self, file: File, header: Header) -> np.ndarray:
        assert isinstance(file, PixelFile)
        pixels = np.asarray(file.array)
        return pixels if pixels.ndim > 2 else pixels[..., None]


@lru_cache(64)
def _header(shape: tuple[int, ...], dtype: np.dtype) -> Header:
    if not 2 <= len(shape) <= 5 or 0 in shape:
        raise Unusable(f"its cell has the shape {shape}, and a picture has (height, width, channels)")
    # In a stack, or among measurements, a second or fourth channel is seldom opacity.
    is_bands = shape[-1] in (2, 4) and len(shape) > 2 and (len(shape) > 3 or dtype.kind != "u")
    return Header(
        "array",
        shape if len(shape) > 2 else (*shape, 1),
        dtype.newbyteorder("="),
        photometric="bands" if is_bands else "",
    )


def register_format(
    name: str, codec: type[Codec], *, suffixes: Sequence[str] | None = None, magic: bytes | None = None
) -> None:
    """Teach rayimg a format, in this process and on its workers.

    >>> class Square(rayimg.Codec):
    ...     def read_header(self, file):
    ...         return rayimg.Header("square", (2, 2), np.uint8)
    ...
    ...     def decode(self, file, header):
    ...         return np.frombuffer(file.read(), np.uint8).reshape(header.shape)
    >>> rayimg.register_format("square", Square, suffixes=[".square"])

    Args:
        name: What the column `format` says of such files. Registering it again replaces it.
        codec: A subclass of `rayimg.Codec`, with `read_header` and `decode`.
        suffixes: How the files' names end. One that another format has is refused.
        magic: The bytes that every such file begins with. Give this, `suffixes` or both. Without it, bytes in
            a table cannot be recognised, and a pack holds such an image in another format.
    """
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise Error(f"A format's name is a word of letters, digits and underscores, not {name!r}.")
    if not (isinstance(codec, type) and issubclass(codec, Codec)):
        raise Error(f"codec must be a subclass of rayimg.Codec, the class itself, not {codec!r}.")
    if inspect.isabstract(codec):
        raise Error(f"{codec.__name__} must define {' and '.join(sorted(codec.__abstractmethods__))}.")
    endings = [suffixes] if isinstance(suffixes, str) else () if suffixes is None else suffixes
    if not isinstance(endings, list | tuple) or not all(
        isinstance(one, str) and re.fullmatch(r"(?:\.[\w-]+)+", one, re.ASCII) for one in endings
    ):
        raise Error(
            f'suffixes must be a list of endings with their dots, such as [".raw"], not {suffixes!r}.'
        )
    if magic is not None and not (isinstance(magic, bytes) and 0 < len(magic) <= 256):
        raise Error(f'magic must be the files\' first bytes, at most 256, such as b"RAW1", not {magic!r}.')
    if not (endings or magic):
        raise Error(f"Give suffixes or magic, so that rayimg can tell which files are {name}.")
    registry.add(name, codec, [one.lower() for one in endings], magic or b"")


def read_picture(file: File, spec: CodecSpec, scene: int = 1) -> tuple[Header, np.ndarray]:
    """Decode one file whole. A file of one picture gives that, whatever `scene` says."""
    codec = registry.Codecs(spec).identify(file)
    header = codec.read_header(file)
    if scene > 1 and header.scenes > 1:
        header = codec.read_scene(file, scene)
    check_size(header.nbytes, spec.max_bytes, "the decoded image")
    return header, codec.decode_checked(file, header)


@contextmanager
def unless_bad() -> Iterator[None]:
    """Leave the block if its file is bad or no picture. Shortages and rayimg's own bugs are still raised."""
    try:
        yield
    except NotAnImage:
        pass
    except Exception as error:
        as_bad_file(error)


class ChunkCodec(Codec[H]):
    """A codec that decodes its usual files in the C library, which also crops and resizes them."""

    def gains_from_company(self, header: H) -> bool:
        """Say whether such a file decodes faster among others, however large it is.

        It is then fetched whole beforehand. A file that is not all at hand is left undone.
        """
        return False

    @abstractmethod
    def decode_chunk(self, files: Sequence[File], headers: Sequence[H], targets: Targets) -> np.ndarray:
        """Fill the targets of each file, and say for which files that was done.

        It raises no `BadFile`. The caller decodes the others one by one, which names any fault.
        """
