"""Pixel data to arrays, a frame at a time so that temporaries stay small."""

from collections.abc import Iterator
from math import prod

import numpy as np

from rayimg.errors import BadFile
from rayimg.formats.dicom.container import inflate
from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.dicom.notes import Line, Notes, Stored
from rayimg.formats.dicom.samples import keep_bits, ybr_to_rgb
from rayimg.formats.header import Header
from rayimg.formats.rescale import rescale_into
from rayimg.options import Options
from rayimg.sources.file import File

_NATIVE = ("", "1.2.840.10008.1.2", "1.2.840.10008.1.2.1", "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2")
_RUN_BYTES = 1 << 24


def decode(file: File, header: Header, options: Options) -> np.ndarray:
    out = np.empty(header.shape, header.dtype)
    _fill(out, file, header.detail)
    return out


def decode_into(file: File, header: Header, options: Options, out: memoryview) -> None:
    _fill(np.frombuffer(out, header.dtype).reshape(header.shape), file, header.detail)


def apply_modality(out: np.ndarray, values: np.ndarray, step: Line | Lookup) -> None:
    if isinstance(step, Lookup):
        out[...] = step(values)
    else:
        rescale_into(out, values, *step)


def _fill(out: np.ndarray, file: File, notes: Notes) -> None:
    stored = notes.stored
    if stored.shape[2] > 1 and not stored.photometric.startswith(("RGB", "YBR", "MONOCHROME")):
        raise BadFile(f"its colour model {stored.photometric!r} cannot be read; convert it to RGB")
    if stored.length is None:
        from rayimg.formats.dicom.codecs import decoded_frames

        frames = decoded_frames(file.read_range(stored.start, file.size), stored)
    else:
        frames = _native_frames(file, stored, stored.length)
    for index, (frame, target) in enumerate(zip(frames, out.reshape(-1, *out.shape[-3:]), strict=True)):
        if notes.palette:
            target[...] = notes.palette(frame[..., 0])
        elif notes.rescaled:
            apply_modality(target, frame, notes.modality[index % len(notes.modality)])
        else:
            target[...] = frame


def _native_frames(file: File, stored: Stored, length: int) -> Iterator[np.ndarray]:
    height, width, samples = stored.shape
    count = prod(stored.shape)
    full_size = (stored.frames * count * stored.bits_allocated + 7) // 8
    # Files that were decompressed often keep the name of a subsampling that they no longer have.
    halved = stored.photometric.endswith("_422") and length < full_size and width % 2 == 0
    size = full_size * 2 // 3 if halved else full_size
    if length < size:
        compressed = (
            "" if stored.syntax in _NATIVE else f", and is not encapsulated as {stored.syntax} must be"
        )
        raise BadFile(
            f"its pixel data has {length:,} of the {size:,} bytes that its header implies{compressed}"
        )
    if stored.deflated_from is not None:
        data = inflate(file.read_range(stored.deflated_from, file.size), stored.start + size)
        file = File(file.name, data, len(data))
    if stored.start + size > file.size:
        raise BadFile(f"it is cut short: its pixel data has {file.size - stored.start:,} of {size:,} bytes")

    for values in _native_samples(file, stored, size):
        if halved:  # Y Y Cb Cr
            frame = values.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(stored.shape)
        elif stored.planar:
            frame = values.reshape(samples, height, width).transpose(1, 2, 0)
        else:
            frame = values.reshape(stored.shape)
        frame = keep_bits(frame, stored.dtype, stored.bits, stored.low_bit)
        yield ybr_to_rgb(frame, stored) if stored.photometric.startswith("YBR") else frame


def _native_samples(file: File, stored: Stored, size: int) -> Iterator[np.ndarray]:
    """Each frame's samples, flat."""
    swapped = stored.big_endian and stored.in_words and stored.bits_allocated <= 8
    if swapped or stored.bits_allocated == 1:  # frames need not start on a word, or even on a byte
        data = np.frombuffer(file.read_range(stored.start, size + size % 2 * swapped), np.uint8)
        if swapped:
            data = data.view(np.uint16).byteswap().view(np.uint8)[:size]
        if stored.bits_allocated == 1:
            data = np.unpackbits(data, count=stored.frames * prod(stored.shape), bitorder="little")
        yield from data.view(stored.dtype).reshape(stored.frames, -1)
        return
    frame_bytes = size // stored.frames
    run = max(_RUN_BYTES // frame_bytes, 1) * frame_bytes
    dtype = stored.dtype.newbyteorder(">" if stored.big_endian else "<")
    for offset in range(0, size, run):
        values = np.frombuffer(file.read_range(stored.start + offset, min(run, size - offset)), dtype)
        yield from values.astype(stored.dtype, copy=False).reshape(-1, frame_bytes // dtype.itemsize)
