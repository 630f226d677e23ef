"""Tell the axes of an array that the user made, given the grid of the picture that it was made from.

A grid is (height, width), with depth and time in front where the picture has them.
"""


def has_channels_first(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Whether the array ends with the grid and does not begin with it, as (C, H, W) does."""
    return shape[-len(grid) :] == grid != shape[: len(grid)]


def keeps_grid(shape: tuple[int, ...], grid: tuple[int, ...]) -> bool:
    """Whether the array still has the grid's axes in space, with its channels first, last or absent."""
    space = grid[-3:]
    return space in (shape[-len(space) :], shape[-len(space) - 1 : -1])
