"""Turn patches into finished chunks. This is the slow part of writing, and runs in any thread or worker."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import imagecodecs
import numpy as np

from rayimg.errors import Error
from rayimg.hdf5.axes import AxisOrder

TASK_BYTES = 1 << 20  # of patches at a time: few enough to stay in cache, many enough to repay a thread


@dataclass(frozen=True)
class Packed:
    """Holds patches that are ready to store."""

    shape: tuple[int, ...]  # of one patch, channels last
    dtype: np.dtype
    chunks: list[Any]  # bytes for each patch, in stored order
    total: np.ndarray | None  # their sum, likewise; None if there are none, and for masks


@dataclass(frozen=True)
class Encoder:
    path: str
    dtype: np.dtype | None  # to cast to
    level: int
    layout: str | None
    shuffle: bool
    deflate: bool
    shape: tuple[int, ...] | None = None  # of the patches already stored, if any are
    stored_dtype: np.dtype | None = None
    sums: bool = True

    def for_masks(self) -> Encoder:
        """Masks share the patches' axes and deflate. They keep their own type, and have no mean."""
        return replace(self, dtype=None, shuffle=False, shape=None, stored_dtype=None, sums=False)

    def check(self, shape: tuple[int, ...], dtype: np.dtype, what: str) -> None:
        """Refuse patches that this store cannot hold."""
        if len(shape) not in (3, 4) or 0 in shape:
            raise Error(
                f"{self.path}: {what} gives patches of shape {shape}, and a store holds (H, W, C) or "
                "(D, H, W, C). Grey needs its channel axis, and a 4-D image needs patch=."
            )
        if self.shape is not None and shape != self.shape:
            raise Error(
                f"{self.path} holds patches of shape {self.shape}, but {what} gives {shape}. All must agree: "
                "see patch=, and mode= and size= when reading images. Nothing was added."
            )
        if self.stored_dtype is not None and dtype != self.stored_dtype:
            raise Error(
                f"{self.path} holds {self.stored_dtype} patches, but {what} gives {dtype}. To cast them, "
                f'pass dtype="{self.stored_dtype}". Nothing was added.'
            )

    def pack(self, patches: np.ndarray, what: str) -> Packed:
        """Encode (n, H, W, C) or (n, D, H, W, C) patches. `what` names them in messages."""
        shape, dtype = patches.shape[1:], self.dtype or patches.dtype.newbyteorder("=")
        if patches.dtype.kind not in ("iuf" if self.dtype is None else "biuf") or dtype.itemsize > 8:
            raise Error(
                f"{self.path}: {what} gives {patches.dtype} patches. Pass integers or floats, or dtype=."
            )
        self.check(shape, dtype, what)
        layout = AxisOrder.for_rank(self.path, self.layout, patches.ndim - ("C" not in (self.layout or "C")))
        if "C" not in layout.axes and shape[-1] != 1:
            raise Error(f"{self.path}: layout={self.layout!r} has no C, but {what} has {shape[-1]} channels.")
        if not len(patches):
            return Packed(shape, dtype, [], None)
        stored = np.ascontiguousarray(layout.to_stored(cast(patches, dtype, f"{self.path}: {what}")))
        with np.errstate(invalid="ignore", over="ignore"):
            total = (stored[0] if len(stored) == 1 else stored.sum(0, np.float64)) if self.sums else None
        rows: Any = stored.reshape(len(stored), -1).view(np.uint8)
        if self.shuffle and dtype.itemsize > 1:
            rows = rows.reshape(len(stored), -1, dtype.itemsize).transpose(0, 2, 1).copy()
        if not self.deflate:
            return Packed(shape, dtype, [row.tobytes() for row in rows], total)
        return Packed(shape, dtype, [imagecodecs.deflate_encode(row, self.level) for row in rows], total)


def check_dtype(dtype: Any) -> np.dtype | None:
    if dtype is None:
        return None
    try:
        checked = np.dtype(dtype)
    except (TypeError, ValueError):
        checked = np.dtype(object)
    if checked.kind not in "iuf" or checked.itemsize > 8:
        raise Error(f'dtype must be an integer or float type, such as "float32", not {dtype!r}.')
    return checked.newbyteorder("=")


def cast(values: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    """Cast values. Floats may round to a narrower float, and any other change is refused."""
    source = values.dtype
    with np.errstate(all="ignore"):
        result = values.astype(dtype, copy=False)
        # NumPy calls int64 to float64 safe, which it is not.
        if np.can_cast(source, dtype) and (source.kind == dtype.kind or source.itemsize < dtype.itemsize):
            return result
        if source.kind == dtype.kind == "f":
            lost = np.isinf(result) & ~np.isinf(values)
        elif dtype.kind == "f":
            lost = (result.astype(source) != values) | (result >= np.float64(int(np.iinfo(source).max) + 1))
            lost |= np.isinf(result)
        elif source.kind == "f":
            lost = (result != values) | (values >= np.float64(int(np.iinfo(dtype).max) + 1))
        else:
            lost = result != values
    if lost.any():
        raise Error(
            f"{what} has the value {values[lost][0]}, which {dtype} cannot hold. Values are cast, never "
            "scaled or clipped: convert or round them first, or use a wider type. Nothing was added."
        )
    return result
