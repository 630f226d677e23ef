"""A patch store is one appendable HDF5 file of patches, labels and their mean, for any language."""

from rayimg.hdf5.dataset import PatchDataset
from rayimg.hdf5.images import write
from rayimg.hdf5.writer import Writer

__all__ = ["PatchDataset", "Writer", "write"]
