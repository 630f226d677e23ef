"""Where each `fit` puts the picture."""

from typing import NamedTuple

from rayimg.crops import CenterCrop


class Box(NamedTuple):
    """A part of a picture, by the edges of its pixels, which need not be whole."""

    top: float
    left: float
    height: float
    width: float


class Placement(NamedTuple):
    box: Box  # the part of the source that is shown
    size: tuple[int, int]  # what it is resized to
    canvas: tuple[int, int]  # the result, which is larger only when padding
    flip: bool = False  # mirrored left to right

    @property
    def scale(self) -> tuple[float, float]:
        """Source pixels to one pixel of the result, down and across."""
        return self.box.height / self.size[0], self.box.width / self.size[1]

    @property
    def margin(self) -> tuple[int, int]:
        return (self.canvas[0] - self.size[0]) // 2, (self.canvas[1] - self.size[1]) // 2


def place(height: int, width: int, size: tuple[int, int], fit: str | CenterCrop) -> Placement:
    whole = Box(0, 0, height, width)
    if fit == "stretch":
        return Placement(whole, size, size)
    if fit == "crop" or isinstance(fit, CenterCrop):
        step = min(height / size[0], width / size[1]) * (fit.fraction if isinstance(fit, CenterCrop) else 1)
        rows, columns = min(height, step * size[0]), min(width, step * size[1])
        return Placement(Box((height - rows) / 2, (width - columns) / 2, rows, columns), size, size)
    zoom = min(size[0] / height, size[1] / width)
    if fit == "inside":
        zoom = min(zoom, 1)
    inner = max(1, round(height * zoom)), max(1, round(width * zoom))
    return Placement(whole, inner, size if fit == "pad" else inner)
