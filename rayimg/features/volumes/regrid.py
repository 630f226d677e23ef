"""Take a volume through `orient` and `resample`, as a stage of its plan."""

from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa

from rayimg.core.pictures import Picture
from rayimg.core.plan import Regridded, Share
from rayimg.features.volumes.plan import VolumePlan, plan_volume
from rayimg.features.volumes.slices import Stack
from rayimg.formats.header import Header, Vector


@dataclass(frozen=True)
class Regridder:
    orient: str | None
    spacing: Vector | None
    interpolation: str = "bilinear"

    def __call__(self, header: Header, share: Share) -> Regridded:
        volume = plan_volume(header, self.orient, self.spacing)
        return Regridded(
            volume.shape, volume.geometry, partial(self._fill, volume, share) if volume.changes else None
        )

    def _fill(
        self,
        volume: VolumePlan,
        share: Share,
        picture: Picture,
        stored: np.ndarray | None,
        out: np.ndarray | None,
    ) -> np.ndarray:
        """A series goes slab by slab, so that its stored voxels are never all in memory."""
        method, nodata = self.interpolation, picture.header.nodata
        if (
            stored is None
            and isinstance(picture, Stack)
            and picture.has_a_file_a_slice
            and volume.keeps_slices
        ):
            out = np.empty(volume.shape, picture.header.dtype) if out is None else out
            with picture.slice_reader() as read:
                volume.apply_to_slices(read, out, interpolation=method, nodata=nodata, share=share)
            return out
        array = picture.decode() if stored is None else stored
        apply = partial(volume.apply, interpolation=method, nodata=nodata, share=share)
        if not (volume.resampled and array.shape[-1] > 1 and array[..., 0].flags.c_contiguous):
            return apply(array, out)
        # Channels that lie one after another are resampled so, which spares interleaving them first.
        if out is None:
            memory = pa.allocate_buffer(prod(volume.shape) * array.itemsize)
            out = np.moveaxis(np.ndarray((array.shape[-1], *volume.shape[:-1]), array.dtype, memory), 0, -1)
        for channel in range(array.shape[-1]):
            apply(array[..., channel, None], out[..., channel, None])
        return out
