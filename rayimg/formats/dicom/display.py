"""Map DICOM values to what a viewer shows."""

from collections.abc import Sequence

import numpy as np

from rayimg.formats.dicom.header import DicomHeader, Window
from rayimg.formats.dicom.lookup import Lookup
from rayimg.formats.dicom.pixels import apply_modality
from rayimg.formats.dicom.stored import decoded_padding


def to_display(array: np.ndarray, header: DicomHeader, window: tuple[float, float] | None) -> np.ndarray:
    """Map to uint8 by `window`, else the file's window or VOI table, else the bit depth or own range."""
    frames = array.reshape(-1, *array.shape[-3:])
    inverted = header.stored.photometric == "MONOCHROME1"
    view = _between(*window) if window else header.view
    # A window is in real-world units, so stored values must be rescaled for it.
    steps = header.modality if view and not header.rescaled else ((1.0, 0.0),)
    blanks = _padding_ranges(header, array.dtype) if window or not view else []
    if view is None and array.dtype.kind == "u" and _spans_its_bits(header):
        if array.dtype == np.uint8 and not (inverted or header.bits):
            return array
        view, blanks = _between(0, 2.0 ** (header.bits or array.itemsize * 8) - 1), []
    chosen = view or _own_range(frames, blanks)

    def shown(values: np.ndarray, index: int) -> np.ndarray:
        real = np.empty(values.shape, np.float64)
        apply_modality(real, values, steps[index * len(steps) // len(frames)])
        levels = np.nan_to_num(_brightness(real, chosen), copy=False).clip(0, 1)
        grey = np.rint(levels * 255).astype(np.uint8)
        if inverted:
            grey = 255 - grey
        if blanks:
            grey[_within(values, blanks[index * len(blanks) // len(frames)])] = 0
        return grey

    out = np.empty(frames.shape, np.uint8)
    if array.itemsize <= 2 and max(len(steps), len(blanks)) == 1 and array.size > 1 << 8 * array.itemsize:
        codes = np.dtype(f"u{array.itemsize}")
        table = shown(np.arange(1 << 8 * array.itemsize, dtype=codes).view(array.dtype), 0)
        for frame, target in zip(frames, out, strict=True):
            table.take(frame.view(codes), out=target, mode="wrap")
    else:
        for index, frame in enumerate(frames):
            out[index] = shown(frame, index)
    return out.reshape(array.shape)


def covering(views: Sequence[Window | Lookup | None]) -> Window | Lookup | None:
    """Make one view that spans all frames. An empty frame's own window would burn out the others."""
    windows = [view for view in views if isinstance(view, Window)]
    middle = views[len(views) // 2]
    if not windows or isinstance(middle, Lookup):
        return middle
    if all(window == windows[0] for window in windows):
        return windows[0]
    low = min(window.centre - window.width / 2 for window in windows)
    high = max(window.centre + window.width / 2 for window in windows)
    return Window((low + high) / 2, high - low, windows[0].function)


def _between(low: float, high: float) -> Window:
    width = high - low or 1.0
    return Window(low + width / 2, width, "LINEAR_EXACT")


def _spans_its_bits(header: DicomHeader) -> bool:
    return bool(header.bits or not header.rescaled or header.modality[0] == (1, 0))


def _padding_ranges(header: DicomHeader, dtype: np.dtype) -> list[np.ndarray]:
    """Give the least and the greatest padding value in the decoded pixels: for all frames, or for each."""
    if header.padding is None:
        return []
    steps = header.modality if header.rescaled else ((1.0, 0.0),)
    return [np.sort(decoded_padding(header.padding, step, dtype)) for step in steps]


def _within(values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return (ends[0] <= values) & (values <= ends[1])


def _own_range(frames: np.ndarray, blanks: list[np.ndarray]) -> Window:
    """Make a window from the least to the greatest finite value that is not padding."""
    if not blanks and np.isfinite(ends := [float(frames.min()), float(frames.max())]).all():
        return _between(*ends)
    ends = []
    for index, frame in enumerate(frames):
        counts = np.isfinite(frame)
        if blanks:
            counts &= ~_within(frame, blanks[index * len(blanks) // len(frames)])
        if (values := frame[counts]).size:
            ends += float(values.min()), float(values.max())
    return _between(min(ends, default=0), max(ends, default=0))


def _brightness(values: np.ndarray, view: Window | Lookup) -> np.ndarray:
    """Map values to 0 for black and 1 for white, by the formulas of DICOM PS3.3 C.11.2."""
    if isinstance(view, Lookup):
        return view(np.nan_to_num(np.rint(values))) / (2.0**view.bits - 1)
    if view.function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - view.centre) / view.width)
    if view.function == "LINEAR_EXACT" or view.width < 1:
        return (values - view.centre) / view.width + 0.5
    if view.width == 1:
        return (values > view.centre - 0.5).astype(np.float64)
    return (values - (view.centre - 0.5)) / (view.width - 1) + 0.5
