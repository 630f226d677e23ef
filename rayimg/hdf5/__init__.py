"""One appendable HDF5 file of patches, labels and their mean, which any language can read."""

from rayimg.hdf5.dataset import PatchDataset
from rayimg.hdf5.images import write
from rayimg.hdf5.writer import Writer

__all__ = ["PatchDataset", "Writer", "write"]
