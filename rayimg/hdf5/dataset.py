"""Read a patch store as a map-style dataset, for PyTorch's DataLoader or anything else that indexes."""

from __future__ import annotations

import math
import operator
import os
import struct
import zlib
from collections.abc import Callable
from typing import Any

import h5py
import imagecodecs
import numpy as np

from rayimg.errors import Error, check_machine, warn
from rayimg.hdf5 import claim
from rayimg.hdf5.axes import check_layout
from rayimg.hdf5.contents import CHUNK_CACHE_BYTES, Contents, damage_explained
from rayimg.hdf5.filters import DEFLATE, SHUFFLE, read_rows

_LARGEST_BLOSC_BLOCK = 512 << 20


class PatchDataset:
    """A dataset for PyTorch, whose items are a patch of (C, H, W) or (C, D, H, W), and its label as an int.

    >>> with rayimg.hdf5.PatchDataset("train.h5", zero_center=True) as data:
    ...     patch, label = data[0]
    >>> patch.shape, data.classes[label]
    ((3, 65, 65), 'circle')

    It works under fork and spawn. Each process opens the file on its first read, and keeps writers out until
    `close`. Patches that are appended later need a new dataset.

    Args:
        zero_center: True subtracts this store's mean, and an array, such as another store's
            `.mean`, subtracts that. Patches are then float32.
        transform: Called last, on each patch.
        masks: Give `(patch, mask)`, with an (H, W) or (D, H, W) mask, which `transform` does not see.
        layout: The axes as h5py sees them: "CWHN" for MATLAB's N×H×W×C. Found if not given.
        data, labels, mean: The nodes' names. `labels=None` gives −1 for every patch, and
            `mean=None` works the mean out from the patches.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        zero_center: bool | np.ndarray = False,
        transform: Callable[[np.ndarray], Any] | None = None,
        *,
        masks: bool = False,
        layout: str | None = None,
        data: str = "data",
        labels: str | None = "labels",
        mean: str | None = "mean",
    ) -> None:
        if transform is not None and not callable(transform):
            raise Error(f"transform must be a function of one patch, not {transform!r}.")
        if not isinstance(masks, bool | np.bool_):
            raise Error(f"masks must be True or False, not {masks!r}.")
        self._path = claim.local_path(path)
        self._nodes = (data, labels, mean)
        self._layout = check_layout(layout)
        self._transform = transform
        self._reader: PatchReader | None = None
        self._has_masks = masks
        self._mask_reader: PatchReader | None = None
        self._pid = 0
        self._mean: np.ndarray | None = None
        # Closed again at once, so that no handle is forked and a writer is not kept out for nothing.
        with _open_file(self._path) as file, damage_explained(self._path):
            contents = Contents(self._path, file, self._layout, *self._nodes)
            _check_doubts(contents, guessed=layout is None, wants_labels=labels is not None and not masks)
            if masks:
                contents.masks()  # to refuse a store without them now, rather than in a worker
            self._layout = contents.layout.axes
            self._labels = contents.read_labels()
            self.classes = contents.read_classes()
            self._fingerprint = self._take_fingerprint(PatchReader(contents))
        self._center = self._find_center(zero_center, contents.patch_shape)

    @property
    def mean(self) -> np.ndarray:
        """Give the mean patch, float64, with the axes of `data[i]`."""
        if self._mean is None:
            reader = self._reader if self._reader and self._pid == os.getpid() else self._open()
            contents, count = reader.contents, len(self)
            mean = contents.read_mean() if contents.rows == count else None
            if mean is None:
                mean = contents.sum_patches(count) / max(1, count)
            self._mean = reader.arrange(mean).copy()
        return self._mean

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index, count = operator.index(index), len(self._labels)
        if not -count <= index < count:
            raise IndexError(f"{self._path} has {count:,} patches, so there is no patch {index}.")
        if self._reader is None or self._pid != os.getpid():
            self._reader = self._mask_reader = None  # a forked child lets go of its parent's handle first
            reader = self._open()
            self._mask_reader = PatchReader(reader.contents.masks()) if self._has_masks else None
            self._reader, self._pid = reader, os.getpid()
        patch = self._reader.read(index % count)
        if self._center is not None:
            patch = (patch - self._center).astype(np.float32, copy=False)
        if self._mask_reader is None:
            target = self._labels.item(index)
        else:
            mask = self._mask_reader.read(index % count)
            target = mask[0] if len(mask) == 1 else mask
        return self._transform(patch) if self._transform else patch, target

    def close(self) -> None:
        """Let go of the file, so that it can be written to. The next read opens it again."""
        reader, self._reader, self._mask_reader = self._reader, None, None
        if reader is not None:
            reader.contents.file.close()

    def __enter__(self) -> PatchDataset:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_reader": None, "_mask_reader": None}

    def __repr__(self) -> str:
        return f"PatchDataset({self._path!r}, {len(self):,} patches)"

    def _open(self) -> PatchReader:
        """Open the store again. The file closes when the reader is dropped."""
        file = _open_file(self._path)
        try:
            contents = Contents(self._path, file, self._layout, *self._nodes)
            reader = PatchReader(contents)
            if contents.rows < len(self) or self._take_fingerprint(reader) != self._fingerprint:
                raise Error(f"{self._path} was replaced after this PatchDataset was made. Make a new one.")
        except BaseException:
            file.close()
            raise
        return reader

    def _take_fingerprint(self, reader: PatchReader) -> tuple[Any, ...]:
        """Give a value that stays when the store grows, and most likely changes if it is rewritten."""
        contents = reader.contents
        labels = zlib.crc32(contents.read_labels()[: len(self)].astype(np.float64).data)
        return contents.patch_shape, labels, zlib.crc32(reader.read(len(self) - 1).data) if len(self) else 0

    def _find_center(self, zero_center: Any, patch_shape: tuple[int, ...]) -> np.ndarray | None:
        if zero_center is None or isinstance(zero_center, bool | np.bool_):
            return self.mean.astype(np.float32) if zero_center else None
        center, shape = np.asarray(zero_center), (patch_shape[-1], *patch_shape[:-1])
        if center.dtype.kind not in "iuf" or center.shape not in (shape, patch_shape):
            raise Error(
                f"{self._path}: zero_center must be True or a mean of shape {shape}, such as another "
                f"PatchDataset's .mean, not a {type(zero_center).__name__} of shape {center.shape}."
            )
        if center.shape != shape:  # /mean as h5py gives it
            center = np.moveaxis(center, -1, 0)
        return center.astype(np.float32, order="C")


def _open_file(path: str) -> h5py.File:
    try:
        claim.recover(path)
    except OSError as error:
        check_machine(error)
        raise Error(f"{path} cannot be opened: {error.strerror}. Check the path.") from error
    with damage_explained(path):
        try:
            return h5py.File(path, "r", rdcc_nbytes=CHUNK_CACHE_BYTES)
        except OSError as error:
            if "already open" in str(error):
                raise claim.in_use(path) from error
            # The second is what HDF5 says when this process already has the file open without a lock.
            if not any(words in str(error) for words in ("unable to lock", "locking flag")):
                raise
            claim.go_on_without_lock(path, error)
        return h5py.File(path, "r", rdcc_nbytes=CHUNK_CACHE_BYTES, locking=False)


def _check_doubts(contents: Contents, guessed: bool, wants_labels: bool) -> None:
    path, shape = contents.path, contents.patch_shape
    if wants_labels and contents.labelled < contents.rows:
        way_out = "Name their node with labels=, or pass labels=None." if contents.labels is None else ""
        warn(f"{path}: {contents.rows - contents.labelled:,} patches have no label, and give -1. {way_out}")
    if guessed and not contents.is_ours and len(shape) == 3 and shape[0] <= 4 < shape[2]:
        raise Error(
            f'{path} does not say which axis has the channels. Pass layout="{contents.layout.axes}" for '
            f'{shape[2]} channels, "NCWH" for MATLAB\'s H×W×C×N, or "NCHW" for PyTorch\'s order.'
        )


class PatchReader:
    """Gives each patch as a new C-order array, (C, H, W) or (C, D, H, W), in native byte order."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._id, self._layout, self._stored_shape = contents.data.id, contents.layout, contents.stored_shape
        self._order = self._layout.channels_first()
        self._shape = (contents.patch_shape[-1], *contents.patch_shape[:-1])
        self._dtype = contents.data.dtype.newbyteorder("=")
        self._size = math.prod(self._shape) * self._dtype.itemsize
        axis = self._layout.row_axis
        self._before, self._after = (0,) * axis, (0,) * (len(self._stored_shape) - axis)
        filters = contents.plain_filters()
        self._is_direct = filters not in (None, (SHUFFLE,)) and self._size <= _LARGEST_BLOSC_BLOCK
        self._is_deflated = DEFLATE in (filters or ())
        is_shuffled = self._is_direct and SHUFFLE in (filters or ()) and self._dtype.itemsize > 1
        self._header = _blosc_header(self._size, self._dtype.itemsize) if is_shuffled else b""

    def read(self, index: int) -> np.ndarray:
        if self._is_direct:
            try:
                skipped_filters, chunk = self._id.read_direct_chunk((*self._before, index, *self._after))
                if not skipped_filters:
                    raw = self._inflate(chunk) if self._is_deflated else chunk
                    return self.arrange(np.ndarray(self._stored_shape, self._dtype, raw)).copy()
            except (OSError, RuntimeError, TypeError, ValueError):
                pass  # never written, or damaged: HDF5 knows which
        contents = self.contents
        rows = read_rows(contents.path, contents.data, self._layout.row_axis, range(index, index + 1))
        return self.arrange(rows.reshape(self._stored_shape)).astype(self._dtype, order="C")

    def arrange(self, stored: np.ndarray) -> np.ndarray:
        return stored.transpose(self._order).reshape(self._shape)

    def _inflate(self, chunk: bytes) -> Any:
        if not self._header:
            return imagecodecs.deflate_decode(chunk, out=self._size)
        frame = bytearray(len(self._header) + self._size)
        frame[: len(self._header)] = self._header
        body: Any = memoryview(frame)[len(self._header) :]
        if len(imagecodecs.deflate_decode(chunk, out=body)) != self._size:
            raise ValueError("the chunk is short")
        return imagecodecs.blosc_decode(frame, numthreads=1)


def _blosc_header(size: int, width: int) -> bytes:
    """Makes the `size` bytes after it a Blosc frame of one block, shuffled but not compressed.

    Blosc's shuffle is HDF5's, and it undoes it with SIMD, several times faster than NumPy can.
    """
    version, codec_version, shuffled_and_unsplit, block_start = 2, 1, 0x11, 20
    fields = (width, size, size, block_start + 4 + size, block_start, size)
    return struct.pack("<4B5I", version, codec_version, shuffled_and_unsplit, *fields)
