"""Rows as a shard holds them: pictures encoded, and columns in types that other libraries take."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg import columns
from rayimg.errors import BadFile, NotAnImage, as_bad_file
from rayimg.formats.codec import CodecSpec
from rayimg.formats.signatures import FORMATS, Codecs
from rayimg.outputs.cells import file_name, texts
from rayimg.outputs.encoding import Encoded, Encoding, Notes, Rows, blaming
from rayimg.sources.file import File
from rayimg.table.image import has_masks

# A picture's `path` holds its suffix until it is written.
PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_MOST_BYTES = (1 << 31) - (1 << 26)  # Parquet's limit on a value, with room for its neighbours
_SUFFIXES = {format.name: format.suffixes.split()[0] for format in FORMATS}
# pandas and Ray lose the types of columns that hold nulls.
_OUR_TYPES = {"path": pa.string(), "label": pa.string(), "error": pa.string(), "label_id": pa.int64()}


@dataclass(frozen=True)
class Packer:
    """Runs on threads here, or on the cluster."""

    encoding: Encoding

    def __call__(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Notes]:
        rows, source = Rows(batch, self.encoding), "image" if "image" in batch.schema.names else "bytes"
        images = self._encoded(rows) if source == "image" else self._as_they_are(rows, batch)
        pictures = {source: _pictures(list(images.values()))}
        if has_masks(batch):
            masks = []
            for index in images:
                with blaming(rows.paths[index]):
                    masks.append(rows.mask(index))
            pictures["mask"] = _pictures(masks)
        kept = columns.numbers(list(images))
        arrays = {
            "image" if name == source else name: (
                pictures[name] if name in pictures else _plain(name, batch[name], kept)
            )
            for name in batch.schema.names
        }
        metadata = batch.schema.metadata
        return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays), metadata=metadata), rows.notes

    def _encoded(self, rows: Rows, start: int = 0, count: int | None = None) -> dict[int, Encoded]:
        images = {}
        for index, array in rows.pictures(start, count):
            with blaming(rows.paths[index]):
                images[index] = _checked(rows.image(index, array))
        return images

    def _as_they_are(self, rows: Rows, batch: pa.RecordBatch) -> dict[int, Encoded]:
        """Encoded rows are converted only for a `quality`, or a `format` that is not the default."""
        images: dict[int, Encoded] = {}
        codecs, errors = Codecs(CodecSpec()), texts(batch, "error")
        for index, data in enumerate(batch["bytes"].to_pylist()):
            path = rows.paths[index]
            format = _format_of(File(file_name(path), data, len(data)), codecs) if data else None
            is_wanted = self.encoding.format in ("png", format) and not self.encoding.quality
            if format in _SUFFIXES and is_wanted and not errors[index]:
                suffix = _SUFFIXES[format] + ".gz" * data.startswith(b"\x1f\x8b")
                with blaming(path):
                    images[index] = _checked(Encoded(data, suffix))
            else:
                images |= self._encoded(rows, index, 1)
        return images


def _format_of(file: File, codecs: Codecs) -> str | None:
    """None for a bad file. Decoding it gives the reason."""
    try:
        return codecs.identify(file).read_header(file).format
    except NotAnImage:
        return None
    except Exception as error:
        as_bad_file(error)  # raises shortages and our own bugs
        return None


def _checked(file: Encoded) -> Encoded:
    if len(file.data) > _MOST_BYTES:
        raise BadFile(f"a shard cannot hold a file of {len(file.data):,} bytes. Save it without `pack`")
    return file


def _pictures(files: list[Encoded | None] | list[Encoded]) -> pa.Array:
    data = columns.binaries([file.data if file else None for file in files], pa.binary(), np.int32)
    suffixes = columns.strings([file.suffix if file else None for file in files])
    return pa.StructArray.from_arrays([data, suffixes], fields=list(PICTURE), mask=data.is_null())


def _plain(name: str, column: pa.Array, kept: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    column = column.cast(_plain_type(column.type)).take(kept)
    if pa.types.is_fixed_size_list(column.type) and column.null_count:  # Arrow could not read it back
        return column.cast(pa.list_(column.type.value_type))
    if name in _OUR_TYPES and column.type != _OUR_TYPES[name]:
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if column.null_count == len(column):
            return pa.nulls(len(column), _OUR_TYPES[name])
        if name == "label_id" and pa.types.is_floating(column.type):
            return column.cast(pa.int64())
    return column


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for each kind of value, whichever library the rows have passed through."""
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind == pa.binary_view():
        return pa.large_binary()
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_type(kind.value_type), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _plain_type(field.type)) for field in kind])
    return kind
