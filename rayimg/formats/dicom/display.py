"""DICOM values as a viewer shows them."""

import numpy as np

from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.dicom.notes import Notes, Window
from rayimg.formats.dicom.pixels import apply_modality
from rayimg.formats.header import Header


def to_display(array: np.ndarray, header: Header) -> np.ndarray:
    """uint8 through the first window or VOI table; with neither, by bit depth or the image's own range."""
    notes: Notes = header.detail
    frames = array.reshape(-1, *array.shape[-3:])
    # A window is in real-world units, so stored values must be rescaled for it.
    steps = notes.modality if notes.view and not notes.rescaled else ((1.0, 0.0),)
    view = notes.view or _whole_range(array, header)
    inverted = notes.stored.photometric == "MONOCHROME1"
    if (
        array.dtype == np.uint8
        and view == Window(127.5, 255, "LINEAR_EXACT")
        and not (inverted or notes.view)
    ):
        return array

    def shown(values: np.ndarray, index: int) -> np.ndarray:
        real = np.empty(values.shape, np.float64)
        apply_modality(real, values, steps[index * len(steps) // len(frames)])
        levels = np.nan_to_num(_brightness(real, view), copy=False).clip(0, 1)
        grey = np.rint(levels * 255).astype(np.uint8)
        return 255 - grey if inverted else grey

    out = np.empty(frames.shape, np.uint8)
    if array.itemsize <= 2 and len(steps) == 1 and array.size > 1 << 8 * array.itemsize:
        codes = np.dtype(f"u{array.itemsize}")
        table = shown(np.arange(1 << 8 * array.itemsize, dtype=codes).view(array.dtype), 0)
        for frame, target in zip(frames, out, strict=True):
            table.take(frame.view(codes), out=target, mode="wrap")
    else:
        for index, frame in enumerate(frames):
            out[index] = shown(frame, index)
    return out.reshape(array.shape)


def _whole_range(array: np.ndarray, header: Header) -> Window:
    notes: Notes = header.detail
    low, high = 0.0, 0.0
    if array.dtype.kind == "u" and (header.bits or not notes.rescaled or notes.modality[0] == (1, 0)):
        high = 2.0 ** (header.bits or array.itemsize * 8) - 1
    else:
        low, high = float(array.min()), float(array.max())
        if not np.isfinite(high - low):
            finite = array[np.isfinite(array)]
            low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    width = high - low or 1.0
    return Window(low + width / 2, width, "LINEAR_EXACT")


def _brightness(values: np.ndarray, view: Window | Lookup) -> np.ndarray:
    """0 for black and 1 for white, by the formulas of DICOM PS3.3 C.11.2."""
    if isinstance(view, Lookup):
        return view(np.nan_to_num(np.rint(values))) / (2.0**view.bits - 1)
    if view.function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - view.centre) / view.width)
    if view.function == "LINEAR_EXACT" or view.width < 1:
        return (values - view.centre) / view.width + 0.5
    if view.width == 1:
        return (values > view.centre - 0.5).astype(np.float64)
    return (values - (view.centre - 0.5)) / (view.width - 1) + 0.5
