"""Name the order of a store's axes, as C and Python see them. MATLAB and R see the reverse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayimg.errors import Error

_USUAL = {3: "NHW", 4: "NHWC", 5: "NDHWC"}


def check_layout(layout: object) -> str | None:
    if layout is None:
        return None
    if not isinstance(layout, str) or sorted(layout) not in map(sorted, (*_USUAL.values(), "NDHW")):
        raise Error(f'layout must name each axis once, such as "NHWC", "CWHN" or "NDHWC", not {layout!r}.')
    return layout


@dataclass(frozen=True)
class AxisOrder:
    axes: str

    @classmethod
    def for_rank(cls, path: str, layout: str | None, rank: int) -> AxisOrder:
        axes = layout or _USUAL[rank]
        if rank == 5 and axes in ("NHWC", "CWHN"):  # the two usual names serve for volumes too
            axes = "NDHWC" if axes == "NHWC" else "CWHDN"
        if len(axes) != rank:
            raise Error(f"{path}: layout={layout!r} names {len(axes)} axes, but the patches have {rank}.")
        return cls(axes)

    @classmethod
    def guess(cls, path: str, data: Any, label_count: int | None) -> AxisOrder:
        """Patches are counted along the first axis or the last: the unlimited one, or as the labels say."""
        ends = [end for end in (0, -1) if data.maxshape[end] is None]
        if len(ends) != 1:
            ends = [end for end in (0, -1) if data.shape[end] == label_count]
        usual = _USUAL[data.ndim]
        if len(ends) != 1:
            raise Error(
                f"{path}: nothing shows which axis of {data.name} {data.shape} counts the patches. "
                f'Pass layout="{usual}", or layout="{usual[::-1]}" if MATLAB or R wrote it as '
                f"{'×'.join(usual)}."
            )
        return cls(usual if ends == [0] else usual[::-1])

    @property
    def row_axis(self) -> int:
        return self.axes.index("N")

    @property
    def _patch_axes(self) -> str:
        return self.axes.replace("N", "")

    @property
    def _channels_last(self) -> str:
        return "DHWC" if "D" in self.axes else "HWC"

    def with_rows(self, stored: Sequence[Any], rows: Any) -> tuple[Any, ...]:
        """Give a stored patch's shape or index, with `rows` put in for N."""
        return (*stored[: self.row_axis], rows, *stored[self.row_axis :])

    def without_rows(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: self.row_axis] + shape[self.row_axis + 1 :]

    def patch_shape(self, stored: tuple[int, ...]) -> tuple[int, ...]:
        """Give (H, W, C) or (D, H, W, C) for a stored patch's shape."""
        sizes = dict(zip(self._patch_axes, stored, strict=True))
        return tuple(sizes.get(axis, 1) for axis in self._channels_last)

    def to_stored(self, patches: np.ndarray) -> np.ndarray:
        """Give a view of (n, H, W, C) patches with each one's axes in stored order; n stays first."""
        if "C" not in self.axes:
            patches = patches[..., 0]
        return patches.transpose(0, *(1 + self._channels_last.index(axis) for axis in self._patch_axes))

    def channels_first(self) -> tuple[int, ...]:
        """Give the transposition from a stored patch to (C, H, W), or to (H, W) if it has no channel axis."""
        return tuple(self._patch_axes.index(axis) for axis in "CDHW" if axis in self.axes)
