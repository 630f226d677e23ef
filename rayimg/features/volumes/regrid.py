"""Taking a volume through `orient` and `resample`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rayimg.core.pictures import Picture
    from rayimg.features.volumes.interpolate import Share
    from rayimg.features.volumes.plan import VolumePlan


@dataclass(frozen=True)
class VolumeRegrid:
    volume: VolumePlan
    interpolation: str
    nodata: float | None
    share: Share

    def __call__(self, array: np.ndarray, out: np.ndarray | None = None, /) -> np.ndarray:
        return self.volume.apply(
            array, out, interpolation=self.interpolation, nodata=self.nodata, share=self.share
        )

    def decode(self, picture: Picture, out: np.ndarray | None) -> np.ndarray:
        """A series goes slab by slab, so that its stored voxels are never all in memory."""
        from rayimg.features.volumes.slices import Stack

        if not (isinstance(picture, Stack) and picture.has_a_file_a_slice and self.volume.keeps_slices):
            return self(picture.decode(), out)
        if out is None:
            out = np.empty(self.volume.shape, picture.header.dtype)
        with picture.slice_reader() as read:
            self.volume.apply_to_slices(
                read, out, interpolation=self.interpolation, nodata=self.nodata, share=self.share
            )
        return out
