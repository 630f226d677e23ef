"""Store nested arrays as compressed, checksummed bytes, with no pickles.

    magic (8 bytes) | version (u32) | CRC-32 of the rest (u32) | outline's length (u32) | outline | blobs

The outline is JSON that mirrors the value, with each array replaced by its dtype, shape and blobs.
"""

from __future__ import annotations

import io
import json
import os
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from rayimg.errors import Error, check_machine, redact
from rayimg.events.streams import with_window, zeros
from rayimg.sources import names
from rayimg.sources.storage import local

VERSION = 1
_MAGIC = b"RAYIMGEV"
_HEADER = struct.Struct("<8sIII")
_SPARSE_FROM_BYTES = 1 << 16
_SPARSE_BELOW = 1 / 16  # of the values are not zero; beyond that zstd alone is faster
_BYTE_PLANES_UP_TO = 64  # bytes a record


class Damaged(Exception):
    """A file of ours is missing, damaged or of another version, and has to be made again."""


class Unstorable(Exception):
    """The value holds something that only a pickle could store. The message is its type."""


def checksum(data: Any) -> int:
    from imagecodecs import deflate_crc32  # several times zlib's speed

    return int(deflate_crc32(data)) if len(data) else 0


def encode(value: Any) -> bytes:
    blobs: list[bytes] = []
    outline = _outline(value, blobs)
    text = json.dumps([outline, [len(blob) for blob in blobs]], separators=(",", ":")).encode()
    body = b"".join([text, *blobs])
    return _HEADER.pack(_MAGIC, VERSION, checksum(body), len(text)) + body


def decode(data: bytes) -> Any:
    if len(data) < _HEADER.size:
        raise Damaged
    magic, version, crc, position = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if (magic, version) != (_MAGIC, VERSION) or crc != checksum(body):
        raise Damaged
    try:
        outline, lengths = json.loads(bytes(body[:position]))
        blobs = []
        for length in lengths:
            blobs.append(body[position : position + length])
            position += length
        return _build(outline, iter(blobs))
    except (ValueError, TypeError, LookupError, RuntimeError, StopIteration) as error:
        raise Damaged from error


@contextmanager
def reading(path: str) -> Iterator[io.BufferedReader]:
    """Open one of our own files, and raise `Damaged` if it cannot be read."""
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        check_machine(error)
        raise Damaged from error


def read_file(path: str) -> Any:
    with reading(path) as file:
        return decode(file.read())


@contextmanager
def written_atomically(path: str, option: str) -> Iterator[BinaryIO]:
    """Write a file whole or not at all. It is not synced: checksums catch what a power cut leaves."""
    try:
        with local.written_atomically(path) as file:
            yield file
    except OSError as error:
        raise Error(f"{path}: {error.strerror}; give {option} a writable folder with room") from None


def local_folder(option: str, path: object) -> str:
    """Check an option that names a folder for rayimg's own files, and make the folder."""
    if not isinstance(path, str | os.PathLike) or "://" in (folder := names.absolute(os.fspath(path), None)):
        raise Error(f"{option} must be a folder on a local or mounted disk, not {redact(repr(path))}")
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: {error.strerror}; give {option} a folder that can be written") from None
    return folder


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _outline(value: Any, blobs: list[bytes]) -> Any:
    if isinstance(value, np.generic):  # before the plain types, some of which these inherit from
        scalar = np.asarray(value)
        return ["scalar", _describe(scalar.dtype), scalar.tobytes().hex()]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        outline = ["array", _describe(value.dtype), value.shape, _pack(np.asarray(value), blobs)]
        window = getattr(value, "window", None)
        return ["windowed", outline, window] if window else outline
    if is_tensor(value):
        try:
            return ["tensor", _outline(value.detach().cpu().numpy(), blobs)]
        except TypeError:
            raise Unstorable(f"tensor of {value.dtype}, {value.layout}") from None
    if isinstance(value, bytes):
        return ["bytes", _outline(np.frombuffer(value, np.uint8), blobs)]
    if isinstance(value, Mapping):
        return ["dict", *([_outline(key, blobs), _outline(part, blobs)] for key, part in value.items())]
    if isinstance(value, slice | range):
        return [
            type(value).__name__,
            *(_outline(end, blobs) for end in (value.start, value.stop, value.step)),
        ]
    if type(value) in (tuple, list):
        return [type(value).__name__, *(_outline(part, blobs) for part in value)]
    raise Unstorable(type(value).__name__)


def _build(outline: Any, blobs: Iterator[memoryview]) -> Any:
    if not isinstance(outline, list):
        return outline
    match outline:
        case ["scalar", description, digits]:
            dtype = _dtype(description)
            return np.frombuffer(bytearray.fromhex(digits), dtype)[0]
        case ["array", description, shape, packing]:
            return _unpack(_dtype(description), tuple(shape), packing, blobs)
        case ["windowed", events, [start, end]]:
            return with_window(_build(events, blobs), (start, end))
        case ["tensor", array]:
            import torch

            return torch.from_numpy(_build(array, blobs))
        case ["bytes", array]:
            return _build(array, blobs).tobytes()
        case ["dict", *pairs]:
            return {_build(key, blobs): _build(part, blobs) for key, part in pairs}
    kind, parts = outline[0], [_build(part, blobs) for part in outline[1:]]
    if kind in ("slice", "range"):
        return slice(*parts) if kind == "slice" else range(*parts)
    return tuple(parts) if kind == "tuple" else parts


def _describe(dtype: np.dtype) -> Any:
    if dtype.hasobject:
        raise Unstorable("array of Python objects")
    return _outline(dtype_to_descr(dtype), [])


def _dtype(description: Any) -> np.dtype:
    dtype = descr_to_dtype(_build(description, iter(())))
    if dtype.hasobject:
        raise ValueError("bytes from a file must never become pointers")
    return dtype


def _pack(array: np.ndarray, blobs: list[bytes]) -> str:
    from imagecodecs import zstd_encode

    if not array.nbytes:
        return "empty"
    flat, size = np.ascontiguousarray(array).reshape(-1), array.itemsize
    if array.dtype.kind in "biuf" and size <= 8 and array.nbytes >= _SPARSE_FROM_BYTES:
        bits = flat.view(f"u{size}")  # so that -0.0 is kept
        is_set = bits != 0
        if np.count_nonzero(is_set) < _SPARSE_BELOW * len(flat):  # as event frames are
            places = np.flatnonzero(is_set)
            gaps = np.diff(places, prepend=0)
            gaps = gaps.astype(np.min_scalar_type(gaps.max(initial=0)))
            blobs.append(encode((gaps, bits[places])))
            return "sparse"
    data = flat.view(np.uint8)
    # Grouping the n-th bytes of all records compresses far better, since high bytes hardly vary.
    in_planes = 1 < size <= _BYTE_PLANES_UP_TO
    ordered: Any = np.ascontiguousarray(data.reshape(-1, size).T) if in_planes else data
    blobs.append(bytes(zstd_encode(ordered, level=1)))
    return "planes" if in_planes else "plain"


def _unpack(dtype: np.dtype, shape: tuple[int, ...], packing: str, blobs: Iterator[memoryview]) -> np.ndarray:
    from imagecodecs import zstd_decode

    if packing == "sparse":
        gaps, bits = decode(bytes(next(blobs)))
        array = zeros(shape, dtype)
        array.reshape(-1).view(bits.dtype)[np.cumsum(gaps, dtype=np.intp)] = bits
        return array
    array = np.empty(shape, dtype)
    if packing == "empty":
        return array
    data = array.reshape(-1).view(np.uint8)
    unpacked = data if packing == "plain" else np.empty_like(data)
    if len(zstd_decode(bytes(next(blobs)), out=unpacked.data)) != len(data):
        raise ValueError("too few bytes")
    if packing == "planes":
        for place, plane in enumerate(unpacked.reshape(dtype.itemsize, -1)):
            data[place :: dtype.itemsize] = plane
    return array
