"""Cut pictures and volumes into patches on a regular grid."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class PatchGrid:
    """The whole patches of one image, numbered row by row. Nothing is copied until `cut`.

    The patch covers the axes just before the channels, and any axes ahead of those are walked
    one step at a time: (h, w) cuts each slice of a volume. A `patch` of None is the whole image.
    """

    def __init__(self, image: np.ndarray, patch: tuple[int, ...] | None, stride: tuple[int, ...] | None):
        patch = patch or image.shape[:-1]
        outer = image.ndim - 1 - len(patch)
        extent = (1,) * outer + patch
        self._image, self._extent = image, extent
        self._steps = (1,) * outer + (stride or patch)
        self._counts = tuple(
            (length - size) // step + 1 if 0 < size <= length else 0
            for length, size, step in zip(image.shape[:-1], extent, self._steps, strict=True)
        )
        self.patch_shape = (*patch, image.shape[-1])
        self.image_shape, self.dtype = image.shape, image.dtype

    def __len__(self) -> int:
        return math.prod(self._counts)

    def corners(self, start: int, stop: int) -> np.ndarray:
        """Say where those patches begin: a row each, with an index for every axis but the channels."""
        if start == stop:
            return np.zeros((0, len(self._counts)), np.intp)
        return np.stack(np.unravel_index(np.arange(start, stop), self._counts), axis=1) * self._steps

    def cut(self, corners: np.ndarray) -> np.ndarray:
        """Give the patches at `corners`, stacked."""
        if not len(corners):  # the image may be smaller than a window
            return np.zeros((0, *self.patch_shape), self.dtype)
        if self._extent == self.image_shape[:-1]:  # one patch, which is the whole image
            return self._image.reshape(1, *self.patch_shape)
        windows = sliding_window_view(self._image, (*self._extent, self.patch_shape[-1]))
        return windows[tuple(corners.T)].reshape(len(corners), *self.patch_shape)
