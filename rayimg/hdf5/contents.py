"""Read what an open HDF5 file holds, whoever wrote it: its patches, labels, classes and mean."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from rayimg.errors import Error, as_bad_file
from rayimg.hdf5.axes import AxisOrder
from rayimg.hdf5.filters import DEFLATE, SHUFFLE, filters_of, read_rows

VERSIONS = (1, 2)  # 2 has masks or columns, which a program that knows only 1 would leave behind
VERSION_ATTRIBUTE = "rayimg_patch_store"
CHUNK_CACHE_BYTES = 32 << 20  # for other programs' stores, where a chunk may hold many patches
_BLOCK_VALUES = 1 << 22


def not_a_store(path: str, cause: str) -> Error:
    return Error(f"{path} is not a patch store: {cause}")


def unreadable(path: str, error: object) -> Error:
    return not_a_store(
        path, f"it is not HDF5, or is cut short or damaged ({error}). From MATLAB, save with -v7.3."
    )


@contextmanager
def damage_explained(path: str) -> Iterator[None]:
    """Explain the errors that h5py raises for a file whose structure is broken."""
    try:
        yield
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise unreadable(path, as_bad_file(error)) from error


class Contents:
    """Checks the file on creation, and changes nothing."""

    def __init__(
        self,
        path: str,
        file: h5py.File,
        layout: str | None,
        data: str = "data",
        labels: str | None = "labels",
        mean: str | None = "mean",
    ) -> None:
        self.path, self.file = path, file
        version = file.attrs.get(VERSION_ATTRIBUTE)
        self.is_ours = version is not None
        self.version = next((known for known in VERSIONS if np.array_equal(np.ravel(version), [known])), None)
        if self.is_ours and self.version is None:
            raise Error(
                f"{path} has format version {version}, and this rayimg knows 1 and 2. Upgrade rayimg."
            )
        self.data = self._numbers("data", data, required=True)
        self.labels = self._numbers("labels", labels, required=labels not in ("labels", None))
        self.mean = self._numbers("mean", mean, required=mean not in ("mean", None))
        if self.data.ndim not in (3, 4, 5):
            raise not_a_store(path, f"{self.data.name} has shape {self.data.shape}, not (N, H, W, C).")
        if self.labels is not None and sum(size != 1 for size in self.labels.shape) > 1:
            raise Error(
                f"{path}: {self.labels.name} has shape {self.labels.shape}, not one number for each patch. "
                "To read it, name another node with labels=, or pass labels=None."
            )
        self.layout = self._find_layout(layout)
        self.rows: int = self.data.shape[self.layout.row_axis]
        self.stored_shape = self.layout.without_rows(self.data.shape)
        if 0 in self.stored_shape:
            raise not_a_store(path, f"{self.data.name} has shape {self.data.shape}: its patches are empty.")
        self.patch_shape = self.layout.patch_shape(self.stored_shape)
        self.labelled: int = 0 if self.labels is None else self.labels.size
        # Our appends are whole, so in our stores rows past the labels were added by another program.
        if self.labels is not None and (
            self.labelled > self.rows or (self.labelled < self.rows and not self.is_ours)
        ):
            raise Error(
                f"{path} has {self.rows:,} patches, read as {self.layout.axes}, but {self.labelled:,} "
                "labels. Check layout=, or read it with labels=None."
            )

    def masks(self) -> Contents:
        """Open /masks as a store of its own."""
        if "masks" not in self.file:
            raise Error(f"{self.path} has no masks. Write it from images that were read with masks=.")
        masks = Contents(self.path, self.file, self.layout.axes, "masks", None, None)
        if (masks.rows, masks.patch_shape[:-1]) != (self.rows, self.patch_shape[:-1]):
            raise Error(
                f"{self.path}: /masks has shape {masks.data.shape}, which does not match {self.data.name}, "
                f"{self.data.shape}. A program that appends patches must append their masks too."
            )
        return masks

    def read_labels(self) -> np.ndarray:
        """Read each patch's label, or −1 if it has none. Whole floats become integers."""
        labels = np.zeros(0, np.int32) if self.labels is None else read_rows(self.path, self.labels).ravel()
        if labels.dtype.kind == "f" and (np.abs(labels) < 2.0**53).all() and (labels % 1 == 0).all():
            labels = labels.astype(np.int64)
        if len(labels) < self.rows:
            labels = np.concatenate([labels, np.full(self.rows - len(labels), -1)])
        return labels

    def read_classes(self) -> list[str]:
        node = self.file.get("classes")
        if not isinstance(node, h5py.Dataset) or not h5py.check_string_dtype(node.dtype):
            return []
        return [name.decode(errors="replace") for name in read_rows(self.path, node).ravel().tolist()]

    def read_mean(self) -> np.ndarray | None:
        """Give the mean, shaped as a stored patch. None if there is none, or if rows were added behind it."""
        if self.mean is None or self.mean.attrs.get("rows", self.rows) != self.rows:
            return None
        # MATLAB adds an axis of length 1 for N, and drops one for C.
        if _squeezed(self.mean.shape) != _squeezed(self.stored_shape):
            raise Error(
                f"{self.path}: {self.mean.name} has shape {self.mean.shape}, but a patch has "
                f"{self.stored_shape}. To read it, pass mean=None, which works the mean out from the patches."
            )
        return read_rows(self.path, self.mean).astype(np.float64).reshape(self.stored_shape)

    def sum_patches(self, count: int) -> np.ndarray:
        """Sum the first `count` patches by reading them."""
        total, axis = np.zeros(self.stored_shape), self.layout.row_axis
        step = max(1, _BLOCK_VALUES // total.size, self.data.chunks[axis] if self.data.chunks else 1)
        for start in range(0, count, step):
            rows = read_rows(self.path, self.data, axis, range(start, min(start + step, count)))
            total += rows.sum(axis, np.float64)
        return total

    def recall_sum(self) -> np.ndarray:
        """Sum all the patches: from the mean if we wrote that and it is up to date, else by reading them."""
        mean = self.read_mean() if self.mean is not None and "rows" in self.mean.attrs else None
        if mean is None:
            return self.sum_patches(self.rows)
        return mean * self.rows if self.data.dtype.kind == "f" else (mean * self.rows).round()

    def plain_filters(self) -> tuple[int, ...] | None:
        """Give the filters, if a chunk is one native patch under no more than shuffle and deflate."""
        filters = filters_of(self.data)
        is_plain = (
            self.data.chunks == self.layout.with_rows(self.stored_shape, 1)
            and filters in ((), (SHUFFLE,), (DEFLATE,), (SHUFFLE, DEFLATE))
            and self.data.id.get_type() == h5py.h5t.py_create(self.data.dtype.newbyteorder("="))
        )
        return filters if is_plain else None

    def _numbers(self, option: str, name: str | None, required: bool) -> Any:
        if not isinstance(name, str) and (required or name is not None):
            raise Error(f"{option} must be the name of a node in the file, not {name!r}.")
        node = self.file.get(name) if name else None
        if node is None and not required:
            return None
        if not isinstance(node, h5py.Dataset) or node.dtype.kind not in "iuf" or node.shape is None:
            found = ", ".join(map(str, list(self.file)[:12])) or "nothing"
            raise not_a_store(
                self.path,
                f"it has no array of numbers named {name!r}. It holds {found}; "
                f"PatchDataset takes another name as {option}=.",
            )
        return node

    def _find_layout(self, given: str | None) -> AxisOrder:
        recorded = self.data.attrs.get("layout") if self.is_ours else None
        if isinstance(recorded, bytes):
            layout = AxisOrder.for_rank(self.path, recorded.decode(), self.data.ndim)
            if given and AxisOrder.for_rank(self.path, given, self.data.ndim) != layout:
                raise Error(f"{self.path} was written as {layout.axes}, not {given}. Leave layout= out.")
            return layout
        if given:
            return AxisOrder.for_rank(self.path, given, self.data.ndim)
        return AxisOrder.guess(self.path, self.data, None if self.labels is None else self.labels.size)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
