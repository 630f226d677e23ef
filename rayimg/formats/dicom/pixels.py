"""Decode pixel data a frame at a time, so that temporaries stay small."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from rayimg.errors import BadFile, Unusable
from rayimg.formats.dicom.container import gunzipped, inflate
from rayimg.formats.dicom.header import DicomHeader, Line, Stored
from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.dicom.mosaic import tile
from rayimg.formats.dicom.stored import keep_bits, ybr_to_rgb
from rayimg.formats.file import File
from rayimg.formats.samples import rescale_into

_NATIVE = ("", "1.2.840.10008.1.2", "1.2.840.10008.1.2.1", "1.2.840.10008.1.2.1.99", "1.2.840.10008.1.2.2")
_RUN_BYTES = 1 << 24


def apply_modality(out: np.ndarray, values: np.ndarray, step: Line | Lookup) -> None:
    if isinstance(step, Lookup):
        out[...] = step(values)
    else:
        rescale_into(out, values, *step)


def fill(out: np.ndarray, file: File, header: DicomHeader, limit: int) -> None:
    """Decode the header's frames into `out`. `limit` bounds what a gzipped file may inflate to."""
    stored = header.stored
    if stored.shape[2] > 1 and not stored.photometric.startswith(("RGB", "YBR", "MONOCHROME")):
        raise Unusable(f"its colour model {stored.photometric!r} cannot be read; convert it to RGB")
    if stored.gzipped:
        file = gunzipped(file, limit, "what its gzip data holds")
    targets = out.reshape(-1, *out.shape[-3:])
    order: Sequence[int] = range(len(targets))
    wanted = order
    if header.chosen:  # in stored order, so that neighbours are read together
        order = sorted(order, key=header.chosen.__getitem__)
        wanted = sorted(header.chosen)
    if stored.mosaic_side:
        (sheet,) = stored_frames(file, stored, range(1))
        frames: Iterator[np.ndarray] = (tile(sheet, stored.mosaic_side, index) for index in wanted)
    else:
        frames = stored_frames(file, stored, wanted)
    for index, frame in zip(order, frames, strict=True):
        target = targets[index]
        if header.palette:
            target[...] = header.palette(frame[..., 0])
        elif header.rescaled:
            apply_modality(target, frame, header.modality[index % len(header.modality)])
        else:
            target[...] = frame


def stored_frames(file: File, stored: Stored, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    if stored.length is not None:
        return _native_frames(file, stored, stored.length, wanted)
    from rayimg.formats.dicom.compressed import decoded_frames

    return decoded_frames(file, stored, wanted)


def _native_frames(file: File, stored: Stored, length: int, wanted: Sequence[int]) -> Iterator[np.ndarray]:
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

    for values in _native_samples(file, stored, size, wanted):
        if halved:  # Y Y Cb Cr
            frame = values.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(stored.shape)
        elif stored.planar:
            frame = values.reshape(samples, height, width).transpose(1, 2, 0)
        else:
            frame = values.reshape(stored.shape)
        frame = keep_bits(frame, stored.dtype, stored.bits, stored.low_bit)
        yield ybr_to_rgb(frame, stored) if stored.photometric.startswith("YBR") else frame


def _native_samples(file: File, stored: Stored, size: int, wanted: Sequence[int]) -> Iterator[np.ndarray]:
    """Give each wanted frame's samples, flat."""
    count = (
        prod(stored.shape) if stored.bits_allocated == 1 else size // stored.frames // stored.dtype.itemsize
    )
    frame_bits = count * stored.bits_allocated
    word = 2 if stored.big_endian and stored.in_words and stored.bits_allocated <= 8 else 1
    dtype = stored.dtype.newbyteorder(">" if stored.big_endian else "<")
    for first, frames in _runs(wanted, max(_RUN_BYTES // (count * dtype.itemsize), 1)):
        # Frames need not start on a word, or even on a byte.
        words, skipped_bits = divmod(first * frame_bits, 8 * word)
        length = -(-(skipped_bits + frames * frame_bits) // (8 * word)) * word
        data = file.read_range(stored.start + words * word, length)
        if len(data) < length:
            raise BadFile("it is cut short inside its pixel data")
        values = np.frombuffer(data, dtype)
        if word == 2:
            values = values.view(np.uint16).byteswap().view(dtype)
        if stored.bits_allocated == 1:
            values = np.unpackbits(values, bitorder="little")
        values = values[skipped_bits // stored.bits_allocated :][: frames * count]
        yield from values.astype(stored.dtype, copy=False).reshape(frames, count)


def _runs(wanted: Sequence[int], longest: int) -> Iterator[tuple[int, int]]:
    """Give the first frame and the length of each run of consecutive frames."""
    first, length = wanted[0], 0
    for frame in wanted:
        if frame != first + length or length == longest:
            yield first, length
            first, length = frame, 0
        length += 1
    yield first, length
