"""`rayimg.image` is an Arrow extension type whose rows are NumPy arrays of any shape and dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg.table.arrays import (
    STORAGE,
    Layout,
    arrays,
    cell_view,
    image_storage,
    object_array,
    packed_storage,
    stacked_view,
)


class ImageScalar(pa.ExtensionScalar):
    def as_py(self, **options: Any) -> np.ndarray | None:
        cell = self.value
        if cell is None or not cell["data"].is_valid:
            return None
        return cell_view(cell["data"].as_buffer(), cell["shape"].as_py(), cell["dtype"].as_py())


class ImageArray(pa.ExtensionArray):
    def to_numpy(self, zero_copy_only: bool = False, writable: bool = False) -> np.ndarray:
        """Give one stacked array when the rows agree, else an object array of them."""
        stacked = stacked_view(self.storage)
        if stacked is None:
            return object_array(arrays(self, copy=writable))
        return stacked.copy() if writable else stacked


class ImageType(pa.ExtensionType):
    """The type takes any string, binary and list variants as storage, since other tools change them."""

    def __init__(self, storage: pa.DataType = STORAGE) -> None:
        super().__init__(storage, "rayimg.image")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> ImageType:
        return cls(storage)

    def __arrow_ext_class__(self) -> type:
        return ImageArray

    def __arrow_ext_scalar_class__(self) -> type:
        return ImageScalar

    def __hash__(self) -> int:
        return hash(self.extension_name)

    def __str__(self) -> str:
        return self.extension_name

    def to_pandas_dtype(self) -> Any:
        from rayimg.table.image_pandas import ImageDtype

        return ImageDtype()


IMAGE = ImageType()
pa.register_extension_type(IMAGE)


def packed_column(data: pa.Buffer, starts: np.ndarray, layouts: Sequence[Layout | None]) -> pa.Array:
    """Make a column of pixels that already lie in `data`, row i from `starts[i]` to `starts[i + 1]`."""
    return pa.ExtensionArray.from_storage(IMAGE, packed_storage(data, starts, layouts))


def image_column(images: Sequence[np.ndarray | None]) -> pa.Array:
    """Make a column that holds a copy of each array. None becomes null."""
    return pa.ExtensionArray.from_storage(IMAGE, image_storage(images))


def pixel_bytes(batch: pa.RecordBatch) -> np.ndarray:
    """Give the bytes of pixels, decoded or encoded, in each row."""
    import pyarrow.compute as pc

    cells = [column.storage.field("data") if column.type == IMAGE else column for column in batch.columns]
    lengths = (pc.binary_length(part).fill_null(0) for part in cells if part.type == pa.large_binary())
    return sum((part.to_numpy() for part in lengths), np.zeros(len(batch), np.int64))
