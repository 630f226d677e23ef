"""A patch store is one appendable HDF5 file of patches, labels and their mean, for any language.

>>> count = rayimg.hdf5.write(rayimg.stream("photos", mode="RGB"), "patches.h5", patch=(65, 65))
>>> with rayimg.hdf5.PatchDataset("patches.h5") as data:
...     len(data) == count
True
"""

from rayimg.hdf5.dataset import PatchDataset
from rayimg.hdf5.images import write
from rayimg.hdf5.writer import Writer

__all__ = ["PatchDataset", "Writer", "write"]
