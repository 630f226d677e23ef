"""A row's arrays with their channels last, whatever axes a transform or a model has given them."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.table.arrays import arrays
from rayimg.table.schema import GRID_KEY

GRID_COLUMNS = ("depth", "height", "width", "channels")  # as stored
_SMALL = 16
_FEW = 4  # an axis this short is of channels, where nothing else tells


def grid_note(schema: pa.Schema) -> bytes | None:
    return (schema.field("image").metadata or {}).get(GRID_KEY) if "image" in schema.names else None


def images_of(batch: pa.RecordBatch) -> list[np.ndarray | None]:
    """Each row's `image` as (H, W, C), (D, H, W, C) or (T, D, H, W, C)."""
    return with_channels_last(arrays(batch["image"]), batch)


def with_channels_last(images: list[np.ndarray | None], batch: pa.RecordBatch) -> list[np.ndarray | None]:
    """An array for each row, judged by the grid that the row was read with."""
    if all(image is None or is_plain(image.shape) for image in images):
        return images
    size = tuple(json.loads(grid_note(batch.schema) or "{}").get("size") or ())
    stored = zip(*(_numbers(batch, name) for name in GRID_COLUMNS), strict=True)
    spacings = batch["spacing"].is_valid().to_pylist() if "spacing" in batch.schema.names else []
    return [
        None if image is None else channels_last(image, facts, size, bool(spacings and spacings[row]))
        for row, (image, facts) in enumerate(zip(images, stored, strict=True))
    ]


def fitted_mask(mask: np.ndarray, image: np.ndarray) -> np.ndarray | None:
    """The mask with its channels last, or None if it is off the grid. It may lack the time axis."""
    for grid in dict.fromkeys([image.shape[:-1], image.shape[-4:-1]]):
        if mask.shape == grid:
            return mask[..., None]
        if mask.shape[:-1] == grid:
            return mask
        if mask.ndim == len(grid) + 1 and has_channels_first(mask.shape, grid):
            return np.moveaxis(mask, 0, -1)
    return None


def is_plain(shape: tuple[int, ...]) -> bool:
    """Whether it is a grey or colour picture beyond doubt, which spares looking at the row."""
    return len(shape) == 3 and shape[2] in (1, 3) and shape[0] > _SMALL < shape[1]


def _numbers(batch: pa.RecordBatch, name: str) -> list[Any]:
    is_number = name in batch.schema.names and pa.types.is_primitive(batch[name].type)
    return batch[name].to_pylist() if is_number else [None] * len(batch)


def channels_last(image: np.ndarray, stored: tuple, size: tuple, has_spacing: bool) -> np.ndarray:
    """The row's grid decides where the array still has it. Otherwise a short first axis is of channels."""
    shape, (depth, height, width, channels) = image.shape, stored
    if len(shape) < 3:
        return np.atleast_3d(image)
    is_volume = isinstance(depth, int | float) and depth > 1
    planes = [plane for plane in (size, (height, width)) if plane]
    if is_volume and len(shape) == 3:
        if shape[0] == depth and shape[1:] in planes:
            return image[..., None]
        # A transform that leaves the grid, such as for one slice, voids the spacing.
        is_slice = (shape[:2] in planes or shape[0] <= _FEW < depth) and not has_spacing
        if shape[-1] > _FEW and not is_slice:
            return image[..., None]
    if shape[-3:-1] in planes and (len(shape) == 3 or shape[-1] == channels or shape[-2:] not in planes):
        return image
    axis = max(0, len(shape) - 4) if is_volume else len(shape) - 3
    if is_volume and len(shape) == 5 and shape[0] <= _FEW < shape[1]:
        axis = 0
    if shape[-2:] in planes or (shape[axis] <= _FEW < min(shape[-2:]) and shape[-1] != channels):
        is_known = shape[-2:] in planes or isinstance(channels, int | float) or shape[axis] in (1, 3)
        return np.moveaxis(image, axis, -1) if is_known else image
    return image


def has_channels_first(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Whether the array ends with the grid and does not begin with it, as (C, H, W) does."""
    return shape[-len(grid) :] == grid != shape[: len(grid)]


def keeps_grid(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Whether the array still has the grid's axes in space, with its channels first, last or absent."""
    space = grid[-3:]
    return space in (shape[-len(space) :], shape[-len(space) - 1 : -1])
