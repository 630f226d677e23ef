"""Each channel's mean, spread and range, gathered in parts that merge without losing precision."""

from __future__ import annotations

import math

import numpy as np

_CHUNK_VALUES = 1 << 16  # as float64, they stay in the processor's cache


class Moments:
    def __init__(self, channels: int) -> None:
        self.images = 0
        self.not_finite = self.nodata = 0  # values, which are left out
        self.count, self.mean, self._squares = np.zeros((3, channels))  # squares of distances from the mean
        self.low, self.high = np.full(channels, np.inf), np.full(channels, -np.inf)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self._squares / np.maximum(self.count, 1))

    def add(self, images: list[np.ndarray], nodata: float | None = None) -> None:
        self.images += len(images)
        rows = [image.reshape(-1, len(self.count)) for image in images]
        pixels = np.concatenate(rows) if len(rows) > 1 else rows[0]
        step = max(1, _CHUNK_VALUES // len(self.count))
        for start in range(0, len(pixels), step):
            chunk = pixels[start : start + step].T
            planes = (np.abs(chunk) if chunk.dtype.kind == "c" else chunk).astype(np.float64, "C")
            if nodata is not None and math.isfinite(nodata):
                with np.errstate(over="ignore"):  # compared in the pixels' own type, as it was stored
                    planes[is_blank := chunk == nodata] = np.nan
                self.nodata += (blank := int(is_blank.sum()))
                self.not_finite -= blank
            self._add_planes(planes)

    def merge(self, other: Moments) -> None:
        self.images += other.images
        self.not_finite += other.not_finite
        self.nodata += other.nodata
        self._join(other.count, other.mean, other._squares, other.low, other.high)

    def _add_planes(self, planes: np.ndarray) -> None:
        count = np.full(len(planes), float(planes.shape[1]))
        low, high, missing = planes.min(axis=1), planes.max(axis=1), None
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            missing = ~np.isfinite(planes)
            self.not_finite += int(missing.sum())
            count -= missing.sum(axis=1)
            low = planes.min(axis=1, where=~missing, initial=np.inf)
            high = planes.max(axis=1, where=~missing, initial=-np.inf)
            planes[missing] = 0
        mean = planes.sum(axis=1) / np.maximum(count, 1)
        planes -= mean[:, None]
        if missing is not None:
            planes[missing] = 0
        self._join(count, mean, np.einsum("ij,ij->i", planes, planes), low, high)

    def _join(
        self, count: np.ndarray, mean: np.ndarray, squares: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        """The pairwise update of Chan, Golub and LeVeque."""
        share, gap = count / np.maximum(self.count + count, 1), mean - self.mean
        self._squares = self._squares + squares + gap**2 * self.count * share
        self.count, self.mean = self.count + count, self.mean + gap * share
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
