"""Finding the channels in what a `transform` gives, so that no array is batched with the wrong axes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayimg.errors import Error
from rayimg.table.grids import is_channels_first


@dataclass(frozen=True)
class WithKnownAxes:
    """A transform whose result has its channels last or, if `first`, after any axis of views."""

    transform: Callable[[np.ndarray], Any]
    first: bool = False

    def __call__(self, image: np.ndarray) -> Any:
        result = self.transform(image)
        views = result if isinstance(result, list | tuple) and len(result) else [result]
        arrays = list(map(np.asarray, views))
        if any(array.dtype.kind not in "biufc" for array in arrays):
            return result  # whoever called says what is wrong with it
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise Error(
                f"its views have the shapes {', '.join(map(str, shapes))}, and only one can be batched"
            )
        array = np.stack(arrays) if views is result else arrays[0]
        if not array.ndim:
            return result
        lead = max(0, array.ndim - image.ndim)  # the axes of views
        is_torch = any(kind.__module__ == "torch" for kind in type(views[0]).__mro__)
        if array.ndim < 3 or (array.shape == image.shape[:-1] and views is not result):
            array = np.atleast_3d(array) if array.ndim < 3 else array[..., None]
        elif _is_first(array.shape[lead:], image.shape, is_torch):
            array = np.moveaxis(array, lead, -1)
        return np.moveaxis(array, -1, lead) if self.first else array


def _is_first(shape: tuple[int, ...], given: tuple[int, ...], is_torch: bool) -> bool:
    if (is_first := is_channels_first(shape, given, is_torch)) is None:
        raise Error(
            f"it turned {given} into {shape}, and nothing tells which axis has the channels. "
            "Leave the grid to `size`, or give at most 4 channels"
        )
    return is_first
