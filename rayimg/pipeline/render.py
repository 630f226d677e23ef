"""The second stage: a row's pixels, from its file to its place in the batch."""

import hashlib
from collections.abc import Sequence

import numpy as np

from rayimg.engines.threads import Pool
from rayimg.errors import BadFile, describe
from rayimg.options import Options
from rayimg.pipeline.rows import Row
from rayimg.pixels.mode import convert

# Scaled decoding blurs less well than the resizer, which is therefore left at least this much to do.
_LEAST_FINAL_SHRINK = 1.25


def render_run(
    rows: Sequence[Row], starts: Sequence[int], buffer: memoryview, options: Options, pool: Pool
) -> None:
    """Fill `buffer[starts[i] : starts[i + 1]]` for each row, or note why it cannot be."""
    only_pixels = options.pixels == "decoded" and not options.hashes
    for row, start, stop in zip(rows, starts, starts[1:], strict=False):
        if pool.stopped:
            return
        if row.error:
            continue
        try:
            if not (only_pixels and row.plan.as_stored):
                _render(row, buffer[start:stop], options, pool)
            elif row.slices is None and hasattr(row.format, "decode_into"):  # the usual case, with no detour
                row.format.decode_into(row.file, row.header, options, buffer[start:stop])
            else:
                _decode_into(row, buffer[start:stop], options, pool)
            row.file = row.slices = None
        except Exception as error:
            row.fail(error)


def _render(row: Row, out: memoryview, options: Options, pool: Pool) -> None:
    if options.pixels == "encoded":
        out[:] = row.file.load()
    if "sha256" in options.hashes:
        digest = hashlib.sha256()
        for part in row.slices or [row]:
            digest.update(part.file.load())
        row.sha256 = digest.hexdigest()
    stored = None
    if "phash" in options.hashes:
        from rayimg.pixels.hashes import phash

        stored = _decode(row, options, pool)
        row.phash = phash(stored, row.header.bits)
    if options.pixels != "decoded":
        if options.verify and stored is None:
            _decode(row, options, pool)
    elif options.transform:
        row.image = _transformed(_finished(row, stored, options, pool), options)
    else:
        np.ndarray(*row.plan.layout, out)[...] = _finished(row, stored, options, pool)  # type: ignore[call-arg]


def _decode(row: Row, options: Options, pool: Pool) -> np.ndarray:
    header = row.header
    if row.slices:
        array = np.empty(header.shape, header.dtype)
        _decode_into(row, array.data.cast("B"), options, pool)
        return array
    array = row.format.decode(row.file, header, options)
    row.file.release()
    if (array.shape, array.dtype) != (header.shape, header.dtype):
        raise BadFile(
            f"its header says {header.shape} {header.dtype}, but it holds {array.shape} {array.dtype}"
        )
    return array


def _decode_into(row: Row, out: memoryview, options: Options, pool: Pool) -> None:
    if row.slices:
        volume = np.ndarray(row.header.shape, row.header.dtype, out)
        pool.share(
            lambda pair: _decode_slice(*pair, options, pool), list(zip(row.slices, volume, strict=True))
        )
    elif decode_into := getattr(row.format, "decode_into", None):
        decode_into(row.file, row.header, options, out)
    else:
        np.ndarray(row.header.shape, row.header.dtype, out)[...] = _decode(row, options, pool)


def _decode_slice(part: Row, out: np.ndarray, options: Options, pool: Pool) -> None:
    try:
        if part.header.dtype == out.dtype:
            _decode_into(part, out.data.cast("B"), options, pool)
        else:
            out[...] = _decode(part, options, pool)
    except Exception as error:
        raise BadFile(f"its slice {part.file.name.rpartition('/')[2]} is bad: {describe(error)}") from error
    part.file = None


def _finished(row: Row, stored: np.ndarray | None, options: Options, pool: Pool) -> np.ndarray:
    """The pixels after `resample`, `mode` and `size`."""
    header, plan, placement = row.header, row.plan, row.plan.placement
    box = placement and placement.box
    most = min(placement.scale) / _LEAST_FINAL_SHRINK if placement else 0
    if most >= 2 and hasattr(row.format, "decode_reduced"):
        array, factor, top, left = row.format.decode_reduced(row.file, header, most)
        box = box._make(
            (top + box.top / factor, left + box.left / factor, box.height / factor, box.width / factor)
        )
    else:
        array = _decode(row, options, pool) if stored is None else stored
    if plan.resamples:
        from rayimg.medical.resample import resample

        array = resample(array, header, options.resample or ())
    if options.mode and plan.converts:
        if hasattr(row.format, "to_display"):
            array = convert(row.format.to_display(array, header), options.mode)
        else:
            array = convert(array, options.mode, header.bits)
    if placement is None:
        return array
    from rayimg.pixels.resize import pad, resize

    # In a stack, a medical file or deep data, a second or fourth channel is as likely a measurement.
    alpha = array.shape[2:] in ((2,), (4,)) and array.dtype == np.uint8 and not header.medical
    resized = resize(array, placement.size, box, alpha and (header.format != "tiff" or bool(options.mode)))
    if placement.canvas == placement.size:
        return resized
    return pad(resized, placement, np.nanmin(array) if header.medical else 0)


def _transformed(array: np.ndarray, options: Options) -> np.ndarray:
    assert options.transform
    try:
        result = options.transform(np.require(array, requirements=("C", "W")))
        image = np.array(result)  # a copy, since a transform may reuse its output
    except Exception as error:
        raise BadFile(f"`transform` raised {type(error).__name__}: {error}") from error
    if image.dtype.kind not in "biufc" or not image.ndim:
        raise BadFile(f"`transform` must return an array of numbers, not {type(result).__name__}")
    return image
