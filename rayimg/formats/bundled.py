"""The addresses of functions in the libraries that imagecodecs brings, for our C code to call."""

import ctypes
from functools import cache
from importlib.util import find_spec


@cache
def inflating_functions() -> tuple[int, ...]:
    return _addresses("_deflate", "libdeflate_", "alloc_decompressor zlib_decompress free_decompressor")


@cache
def libjpeg_functions() -> tuple[int, ...]:
    names = "std_error CreateDecompress mem_src read_header start_decompress read_scanlines finish_decompress"
    return _addresses("_jpeg8", "jpeg_", f"{names} destroy_decompress")


def _addresses(module: str, prefix: str, names: str) -> tuple[int, ...]:
    """Empty where the library is linked statically, which hides them."""
    if not (spec := find_spec(f"imagecodecs.{module}")):
        return ()
    library = ctypes.CDLL(spec.origin)
    found = [getattr(library, prefix + name, None) for name in names.split()]
    return tuple(ctypes.cast(one, ctypes.c_void_p).value or 0 for one in found if one) if all(found) else ()
