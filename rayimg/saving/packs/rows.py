"""Prepare rows for a shard: encode the pictures, and give columns types that other libraries take."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.errors import BadFile
from rayimg.formats.codec import CodecSpec, unless_bad
from rayimg.formats.file import File
from rayimg.formats.registry import FORMATS, Codecs, Format
from rayimg.results.cells import held_file, public_column, texts, values
from rayimg.results.meaning import MEANING_COLUMNS
from rayimg.saving.encoding import BatchEncoder, Encoded, Encoding, Notes, blaming
from rayimg.table import columns
from rayimg.table.arrays import has_masks
from rayimg.table.schema import GRID_KEY

# A picture's `path` holds its suffix until it is written.
PICTURE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_MOST_BYTES = (1 << 31) - (1 << 26)  # Parquet's limit on a value, with room for its neighbours
# pandas and Ray lose the types of columns that hold nulls.
_OUR_TYPES = dict.fromkeys(["path", "label", "error", "photometric"], pa.string())
_OUR_TYPES |= {"label_id": pa.int64(), "nodata": pa.float64()}
_Files = tuple[Encoded, Encoded | None]  # a row's picture and mask


@dataclass(frozen=True)
class Packer:
    """Turns a batch into the rows of a shard, on threads here or on the cluster."""

    encoding: Encoding

    def __call__(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Notes]:
        rows, source = (
            BatchEncoder(batch, self.encoding),
            "image" if "image" in batch.schema.names else "bytes",
        )
        files = self._encoded(rows) if source == "image" else self._as_they_are(rows, batch)
        pictures = {source: _pictures([image for image, _ in files.values()])}
        if has_masks(batch):
            pictures["mask"] = _pictures([mask for _, mask in files.values()])
        kept, batch = columns.numbers(list(files)), _with_meanings(batch, rows)
        fields, arrays = [], []
        for field, column in zip(batch.schema, batch.columns, strict=True):
            is_picture = field.name in pictures
            arrays.append(
                pictures[field.name] if is_picture else public_column(_plain(field.name, column, kept))
            )
            marks = {key: value for key, value in (field.metadata or {}).items() if _is_mark(key)}
            name = "image" if field.name == source else field.name
            fields.append(pa.field(name, arrays[-1].type, metadata=marks or None))
        return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields, batch.schema.metadata)), rows.notes

    def _encoded(self, rows: BatchEncoder, start: int = 0, count: int | None = None) -> dict[int, _Files]:
        files = {}
        for picture in rows.pictures(start, count):
            with blaming(rows.paths[picture.row]):
                files[picture.row] = _checked(rows.image(picture)), rows.mask(picture)
        return files

    def _as_they_are(self, rows: BatchEncoder, batch: pa.RecordBatch) -> dict[int, _Files]:
        """Keep encoded rows, unless there is a `quality`, or a `format` that is not the default."""
        images: dict[int, _Files] = {}
        codecs, errors = Codecs(CodecSpec()), texts(batch, "error")
        for index, data in enumerate(batch["bytes"].to_pylist()):
            path = rows.paths[index]
            format = _kept_format(held_file(data, path), codecs) if data else None
            is_wanted = format and self.encoding.format in ("png", format.name) and not self.encoding.quality
            if format and is_wanted and not errors[index]:
                suffix = format.suffixes.split()[0] + ".gz" * data.startswith(b"\x1f\x8b")
                with blaming(path):
                    images[index] = _checked(Encoded(data, suffix)), rows.mask_alone(index)
            else:
                images |= self._encoded(rows, index, 1)
        return images


def _is_mark(key: bytes) -> bool:
    """Say whether a field's metadata is ours and stays true: the packed picture is now the row's source."""
    return key.startswith(b"rayimg") and key != GRID_KEY


def _with_meanings(batch: pa.RecordBatch, rows: BatchEncoder) -> pa.RecordBatch:
    """Set `photometric` and `nodata` to what they are in the packed pictures."""
    for name in MEANING_COLUMNS if rows.turned else ():
        if name in batch.schema.names:
            cells = values(batch, name)
            for row, meaning in rows.turned.items():
                cells[row] = getattr(meaning, name)
            batch = batch.set_column(batch.schema.get_field_index(name), name, pa.array(cells))
    return batch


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
    if (kind := _plain_type(column.type)) != column.type:
        column = column.cast(kind)
    column = column.take(kept)
    has_nodata = name == "nodata" and column.null_count < len(column)
    if name in _OUR_TYPES and (column.type != _OUR_TYPES[name] or has_nodata):
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if column.null_count == len(column):
            return pa.nulls(len(column), _OUR_TYPES[name])
        if name == "label_id" and pa.types.is_floating(column.type):
            return column.cast(pa.int64())
    return column


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Give one type for each kind of value, whichever library the rows have passed through."""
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


def _kept_format(file: File, codecs: Codecs) -> Format | None:
    """Give the format of a file that can go into a shard as it is.

    A file of several scenes would give them all again, and a shard's picture has no name to go by.
    """
    with unless_bad():
        header = codecs.identify(file).read_header(file)
        format = FORMATS.get(header.format)
        return format if format and format.magic and format.suffixes and header.scenes == 1 else None
    return None
