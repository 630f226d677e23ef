"""Parquet shards as Hugging Face `datasets` writes them."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from rayimg.errors import Error, check_machine, describe, redact, warn
from rayimg.outputs.packs.classes import Classes, known_classes
from rayimg.outputs.packs.rows import PICTURE
from rayimg.outputs.run import Run

_OPENED_BY_PILLOW = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"GIF8")
# Readers take a row group at a time, so small ones spread over threads and keep memory low.
_GROUP_ROWS, _GROUP_BYTES = 128, 8 << 20


class ParquetShards:
    def __init__(self, run: Run, earlier: list[str]) -> None:
        self._run = run
        self._schema = _schema_of(run, earlier[-1]) if earlier else None
        self._classes: Classes | None = None
        self._has_warned = False

    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._classes is None:
            self._classes = self._first_classes(batch.schema)
        batch = self._classes.renumbered(batch)
        if self._schema is None:  # a column with only nulls so far is most often text
            fields = [one.with_type(pa.string()) if one.type == pa.null() else one for one in batch.schema]
            self._schema = pa.schema(fields)
        if (fitted := _cast(batch, self._schema)) is None:
            self._warn_of(batch.schema, self._schema)
            self._schema, fitted = batch.schema, batch
        return fitted.replace_schema_metadata(None)

    def write(self, stream: BinaryIO, stem: str, batches: Iterator[pa.RecordBatch]) -> None:
        import pyarrow.parquet as pq

        first = next(batches)
        schema = first.schema.with_metadata({"huggingface": json.dumps({"info": self._info(first)})})
        # Compression, dictionaries and statistics of pictures cost time and save nothing.
        flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
        settings = {"compression": dict.fromkeys(flat, "snappy"), "use_dictionary": flat}
        with pq.ParquetWriter(stream, schema, write_statistics=flat, **settings) as writer:
            for group in _row_groups(map(_without_suffixes, chain([first], batches))):
                writer.write_table(group)

    def _first_classes(self, schema: pa.Schema) -> Classes:
        if "label_id" not in schema.names or schema.field("label_id").type != pa.int64():
            return Classes([], [])
        if self._schema is None:
            return Classes([], known_classes(self._run.images, schema))
        info = json.loads((self._schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        earlier = info.get("features", {}).get("label_id", {}).get("names", [])
        return Classes(earlier, known_classes(self._run.images, schema) if earlier else [])

    def _info(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """`datasets` works out the features of the other columns from their types."""
        kind = "Nifti" if batch["image"][0]["path"].as_py().startswith(".nii") else "Image"
        features: dict[str, Any] = {"image": {"_type": kind}}
        if "mask" in batch.schema.names and batch["mask"].type == PICTURE:
            features["mask"] = {"_type": "Nifti" if self._run.encoding.format == "nifti" else "Image"}
        features |= {name: {"_type": "Image"} for name in _other_pictures(batch) if name not in features}
        if self._classes and self._classes.names:
            features["label_id"] = {"_type": "ClassLabel", "names": self._classes.names}
        return {"features": features}

    def _warn_of(self, new: pa.Schema, old: pa.Schema) -> None:
        if not self._has_warned:
            types = [{field.name: field.type for field in schema} for schema in (new, old)]
            names = [name for name in types[0] | types[1] if types[0].get(name) != types[1].get(name)]
            warn(
                f"These rows differ from the earlier ones in {redact(self._run.folder.path(''))}, in the "
                f"columns {', '.join(names)}, so other tools may not open the shards together. Give all rows "
                "the same columns and types."
            )
        self._has_warned = True


def _other_pictures(batch: pa.RecordBatch) -> Iterator[str]:
    """Hugging Face keeps sound in the same struct as pictures, so the first cell's content decides."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        present = column.field("bytes").drop_null() if column.type == PICTURE else []
        if len(present) and present[0].as_py().startswith(_OPENED_BY_PILLOW):
            yield name


def _schema_of(run: Run, name: str) -> pa.Schema:
    import pyarrow.parquet as pq

    try:
        return pq.read_schema(run.folder.open(name).open())
    except (pa.ArrowException, OSError) as error:
        check_machine(error)
        raise Error(
            f"{redact(run.folder.path(name))} is damaged ({describe(error)}). Delete it, and save again."
        ) from None


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch | None:
    """None if a value would change: Arrow would turn a number into text."""
    if batch.schema == schema:
        return batch
    if set(batch.schema.names) != set(schema.names):
        return None
    arrays = []
    for field in schema:
        column = batch[field.name]
        if column.null_count and pa.types.is_fixed_size_list(field.type):  # Arrow could not read it back
            return None
        if column.null_count == len(column):
            arrays.append(pa.nulls(len(column), field.type))
            continue
        if _leaf(column.type) not in (_leaf(field.type), pa.null()):
            return None
        try:
            arrays.append(column.cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _leaf(kind: pa.DataType) -> pa.DataType:
    """What a type's lists hold. Whole numbers of any width count as one, since their casts are checked."""
    if hasattr(kind, "value_type"):
        return _leaf(kind.value_type)
    return pa.int64() if pa.types.is_integer(kind) else kind


def _without_suffixes(batch: pa.RecordBatch) -> pa.RecordBatch:
    """`datasets` would take a `path` for a file to read in place of the bytes."""
    for index, field in enumerate(batch.schema):
        if field.name in ("image", "mask") and field.type == PICTURE:
            parts = [batch[index].field("bytes"), pa.nulls(len(batch), pa.string())]
            column = pa.StructArray.from_arrays(parts, fields=list(PICTURE), mask=batch[index].is_null())
            batch = batch.set_column(index, field, column)
    return batch


def _row_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    rows = weight = 0
    for batch in batches:
        while len(batch):
            held.append(part := batch.slice(0, _GROUP_ROWS - rows))
            batch, rows, weight = batch.slice(len(part)), rows + len(part), weight + part.nbytes
            if rows == _GROUP_ROWS or weight >= _GROUP_BYTES:
                yield pa.Table.from_batches(held)
                held, rows, weight = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)
