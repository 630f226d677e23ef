"""Put a row's channels last, whatever axes a transform or a model has given its array."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.errors import Error
from rayimg.table.arrays import arrays
from rayimg.table.schema import GRID_KEY

GRID_COLUMNS = ("depth", "height", "width", "channels")  # as stored
_SMALL = 16
_FEW = 4  # an axis this short is of channels, where nothing else tells


def grid_note(schema: pa.Schema) -> bytes | None:
    return (schema.field("image").metadata or {}).get(GRID_KEY) if "image" in schema.names else None


def images_of(batch: pa.RecordBatch) -> list[np.ndarray | None]:
    """Give each row's `image` as (H, W, C), (D, H, W, C) or (T, D, H, W, C)."""
    return with_channels_last(arrays(batch["image"]), batch)


def with_channels_last(images: list[np.ndarray | None], batch: pa.RecordBatch) -> list[np.ndarray | None]:
    """Put each row's channels last, judging by the grid that the row was read with."""
    if all(image is None or is_plain(image.shape) for image in images):
        return images
    note = json.loads(grid_note(batch.schema) or "{}")
    stored = zip(*(_numbers(batch, name) for name in GRID_COLUMNS), strict=True)
    spacings = batch["spacing"].is_valid().to_pylist() if "spacing" in batch.schema.names else []
    return [
        None
        if image is None
        else channels_last(image, facts, resized_to(note, *facts[1:3]), bool(spacings and spacings[row]))
        for row, (image, facts) in enumerate(zip(images, stored, strict=True))
    ]


def fitted_mask(mask: np.ndarray, image: np.ndarray) -> np.ndarray | None:
    """Give the mask with its channels last, or None if it is off the grid. It may lack the time axis."""
    for grid in dict.fromkeys([image.shape[:-1], image.shape[-4:-1]]):
        if mask.shape == grid:
            return mask[..., None]
        if mask.shape[:-1] == grid:
            return mask
        if mask.ndim == len(grid) + 1 and has_channels_first(mask.shape, grid):
            return np.moveaxis(mask, 0, -1)
    return None


def is_plain(shape: tuple[int, ...]) -> bool:
    """Say whether it is a grey or colour picture beyond doubt, which spares looking at the row."""
    return len(shape) == 3 and shape[2] in (1, 3) and shape[0] > _SMALL < shape[1]


def resized_to(note: dict[str, Any], height: Any, width: Any) -> tuple:
    """Give the height and width that the row was resized to, or nothing if it was not."""
    size = tuple(note.get("size") or ())
    if note.get("fit") != "inside" or not (height and width and height * width > 0):
        return size
    zoom = min(size[0] / height, size[1] / width, 1)
    return max(1, round(height * zoom)), max(1, round(width * zoom))


def _numbers(batch: pa.RecordBatch, name: str) -> list[Any]:
    is_number = name in batch.schema.names and pa.types.is_primitive(batch[name].type)
    return batch[name].to_pylist() if is_number else [None] * len(batch)


def channels_last(image: np.ndarray, stored: tuple, size: tuple, has_spacing: bool) -> np.ndarray:
    """Put the channels last. The row's grid decides if the array still has it, and else its shape does."""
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
    if len(shape) == 3 and not is_volume and all(isinstance(one, int) and one for one in stored[1:]):
        if (is_first := is_channels_first(shape, given := (*planes[0], channels))) is None:
            raise Error(
                f"A picture of {given} has become {shape}, and nothing tells which axis has the channels. "
                "Leave the grid to `size`, or drop the columns `height` and `width` if the channels are last."
            )
        return np.moveaxis(image, 0, -1) if is_first else image
    axis = max(0, len(shape) - 4) if is_volume else len(shape) - 3
    if is_volume and len(shape) == 5 and shape[0] <= _FEW < shape[1]:
        axis = 0
    if shape[-2:] in planes or (
        (shape[axis] == channels or shape[axis] <= _FEW < min(shape[-2:])) and shape[-1] != channels
    ):
        is_known = shape[-2:] in planes or isinstance(channels, int | float) or shape[axis] in (1, 3)
        return np.moveaxis(image, axis, -1) if is_known else image
    return image


def has_channels_first(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Say whether the array ends with the grid and does not begin with it, as (C, H, W) does."""
    return shape[-len(grid) :] == grid != shape[: len(grid)]


def keeps_grid(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Say whether the array still has the grid's axes in space, with its channels first, last or absent."""
    space = grid[-3:]
    return space in (shape[-len(space) :], shape[-len(space) - 1 : -1])


def is_channels_first(shape: tuple[int, ...], given: tuple[int, ...], if_alike: bool = False) -> bool | None:
    """Tell where a transform has put the channels of an array of shape `given`. None means no one can tell.

    `if_alike` is the answer where both ends fit.
    """
    grid, channels = given[:-1][1 - len(shape) :], given[-1]
    if has_channels_first(shape, grid):
        return True
    if shape[:-1] == grid:
        return if_alike and shape[1:] == grid
    # The grid has changed, so the first sign that holds at only one end decides.
    signs = [
        (shape[0] == channels, shape[-1] == channels),
        (shape[-2:] == grid[-2:], shape[-3:-1] == grid[-2:]),
        (shape[0] in (1, 3), shape[-1] in (1, 3)),
        (shape[0] <= _FEW, shape[-1] <= _FEW),
        (shape[-2] * grid[-1] == shape[-1] * grid[-2], shape[-3] * grid[-1] == shape[-2] * grid[-2]),
        (shape[-2] == shape[-1], shape[-3] == shape[-2]),
    ]
    tie = if_alike if shape[0] == shape[-1] == channels or len(set(shape)) == 1 else None
    return next((first for first, last in signs if first != last), tie)
