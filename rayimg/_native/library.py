"""Loading the library, and passing memory to it."""

import ctypes
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

SIMD_NAMES = ("none", "NEON", "AVX2", "AVX-512")  # as common.h numbers them

_FOLDER = Path(__file__).parent
_PATH = _FOLDER / "librayimg.so"
_TYPES = {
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


def pointers(items: Sequence[bytes | int]) -> ctypes.Array:
    """A C array of these addresses, or of the contents of these bytes, which it keeps alive."""
    array = (ctypes.c_char_p * len(items))()
    array[:] = items
    return array


simd = function("rayimg_simd", "i", "")
limit_simd = function("rayimg_limit_simd", "v", "i")
