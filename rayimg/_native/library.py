"""Loading the library, and passing memory to it: arrays, and the chunks of files that targets.h describes."""

import ctypes
import struct
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SIMD_NAMES = ("none", "NEON", "AVX2", "AVX-512")  # as common.h numbers them

_FOLDER = Path(__file__).parent
_PATH = _FOLDER / "librayimg.so"
_TYPES: dict[str, Any] = {
    "v": None,
    "?": ctypes.c_bool,
    "i": ctypes.c_int,
    "n": ctypes.c_ssize_t,
    "q": ctypes.c_int64,
    "P": ctypes.c_void_p,
}


def _load() -> ctypes.CDLL:
    """Only a checkout has the sources beside the library, and only there can the two drift apart."""
    way_out = "Run `python backend/native.py` in the checkout, or install rayimg again with pip."
    try:
        library = ctypes.CDLL(str(_PATH))
    except OSError as error:
        raise ImportError(f"rayimg's C library cannot be loaded ({error}). {way_out}") from None
    sources = b"".join(path.read_bytes() for path in sorted(_FOLDER.rglob("[!.]*.[ch]")))
    if sources and zlib.crc32(sources) != ctypes.c_uint32.in_dll(library, "rayimg_sources").value:
        raise ImportError(f"rayimg's C library was built from other sources. {way_out}")
    return library


_LIBRARY = _load()


def function(name: str, result: str, arguments: str | None, holds_gil: bool = False) -> Callable[..., Any]:
    """Bind a function, whose types are letters as in `struct`.

    Without `arguments` a call is quicker, but takes only bytes and C ints. Holding the GIL is quicker for
    work that is shorter than handing it over.
    """
    prototype = ctypes.PYFUNCTYPE if holds_gil else ctypes.CFUNCTYPE
    bound = prototype(_TYPES[result], *(_TYPES[letter] for letter in arguments or ""))((name, _LIBRARY))
    if arguments is None:
        bound.argtypes = None  # type: ignore[assignment]
    return bound


_first_byte, _address_of = ctypes.c_char.from_buffer, ctypes.addressof


def address(memory: np.ndarray | memoryview | bytearray) -> int:
    """Where the first item lies. The caller keeps `memory` alive for as long as that is used."""
    try:
        return _address_of(_first_byte(memory))  # type: ignore[arg-type]
    except (TypeError, ValueError):  # the quick way takes only writable, contiguous memory
        return np.asarray(memory).ctypes.data


def pointers(items: Sequence[bytes | int]) -> Any:
    """A C array that starts with these addresses, or those of these bytes, which it keeps alive."""
    array = _array_type(len(items).bit_length())()
    array[: len(items)] = items
    return array


@cache
def _array_type(bits: int) -> Any:
    """ctypes makes a class for each length, which takes longer than filling an array. So few are used."""
    return ctypes.c_char_p * (1 << bits)


simd = function("rayimg_simd", "i", "")
limit_simd = function("rayimg_limit_simd", "v", "i")


FILTERS = {"nearest": 0, "bilinear": 1, "bicubic": 2}  # as resize.h numbers them

# Describes a picture as its file stores it: height, width, channels, start, and the steps to make it upright.
stored_picture = struct.Struct("4n3?0n").pack
NO_PICTURE = stored_picture(0, 0, 0, 0, False, False, False)

_WORTH_JOINING = 4096  # bytes of a mean file, whose copying takes less time than finding its address

_target = struct.Struct("5d6n2Pi2?0n").pack
_chunk = struct.Struct("2n6P").pack


def target(
    box: tuple[float, float, float, float],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    interpolation: str = "nearest",
    flip: bool = False,
    alpha: bool = False,
    most_reduced: float = 1,
    normalize: tuple[int, int] = (0, 0),
) -> bytes:
    """Describe one result of (H, W, C). `normalize` has the addresses of its scale and offset."""
    return _target(*box, most_reduced, *shape, *strides, *normalize, FILTERS[interpolation], flip, alpha)


class Targets(NamedTuple):
    """The results of a chunk of files: the same number for each file, in the files' order.

    Whoever makes this vouches that each address has room for its result, until decoding returns.
    """

    described: Sequence[bytes]  # each by `target`
    addresses: Sequence[int] | np.ndarray

    def fill(
        self, decode: Callable[..., None], files: Sequence[bytes], stored: Sequence[bytes], *more: object
    ) -> np.ndarray:
        """Have one of the library's decoders fill the results, and say for each file whether it did."""
        count = len(files)
        each = len(self.described) // count
        if not (each and each * count == len(self.described) == len(self.addresses) and count == len(stored)):
            raise ValueError("the targets do not fit the files")
        done, sizes = np.zeros(count, bool), np.fromiter(map(len, files), np.intp, count)
        if (ends := sizes.cumsum())[-1] < _WORTH_JOINING * count:
            joined = bytearray().join(files)
            starts = ends - sizes + address(joined)
        else:
            starts = np.frombuffer(pointers(files), np.intp)
        addresses = np.array(self.addresses, np.uintp)
        parts = starts, sizes, bytearray().join(stored), bytearray().join(self.described), addresses, done
        decode(_chunk(count, each, *map(address, parts)), *more)
        return done
