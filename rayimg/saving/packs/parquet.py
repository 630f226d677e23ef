"""Write Parquet shards as Hugging Face `datasets` does."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from rayimg.errors import warn
from rayimg.results.folder import Folder
from rayimg.saving.packs.classes import Classes, opened_shard, shards_in, written_classes
from rayimg.saving.packs.kind import Shards
from rayimg.saving.packs.rows import PICTURE
from rayimg.saving.tables import check_names, conformed, leaf, other_columns

_OPENED_BY_PILLOW = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"GIF8")
# Readers take a row group at a time, so small ones spread over threads and keep memory low.
_GROUP_ROWS, _GROUP_BYTES = 128, 8 << 20
_MOST_HELD_BYTES = 128 << 20


class ParquetShards(Shards):
    _schema: pa.Schema
    _declared: list[str]  # the classes of the earlier shards

    def first_batches(self, batches: Iterator[pa.RecordBatch]) -> list[pa.RecordBatch]:
        return super().first_batches(batches) if self.earlier else _until_typed(batches)

    def settle(self, first: list[pa.RecordBatch], images: Any) -> None:
        self._schema, self._declared = _first_schema(first, images), []
        if self.earlier:
            self._schema = _schema_of(self.folder, self.earlier[-1])
            if _features(self._schema).get("image", {}).get("_type") not in (None, _picture_type(first[0])):
                raise other_columns(self.place, "one has NIfTI files and the other pictures")
            check_names(first[0].schema.names, self._schema.names, self.place)
            self._declared = _declared_classes(self._schema)
        self.classes = Classes.of(self.folder, images, first[0].schema, self._written_classes)

    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return _readable(conformed(self.classes.renumbered(batch), self._schema, self.place), self.place)

    def report(self) -> None:
        declared = set(self._declared) if self.classes.seen else ()
        if declared and (added := [name for name in self.classes.seen if name not in declared]):
            warn(
                f"The first shard has no class {added[0]!r}, so Hugging Face cannot name its id. `label` "
                "stays true. Read with the same `classes` in every run."
            )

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

    def _written_classes(self) -> Iterator[list[str]]:
        """Yield each run's classes. Its last shard declares them all, or else its rows tell."""
        by_run = defaultdict(list)
        for shard in shards_in(self.folder, "parquet"):
            by_run[shard.rpartition("-")[2]].append(shard)
        for shards in by_run.values():
            schema = _schema_of(self.folder, shards[-1])
            if "label" in schema.names:
                yield _declared_classes(schema) or written_classes(self.folder, shards)

    def _info(self, batch: pa.RecordBatch) -> dict[str, Any]:
        """Declare the pictures and classes. `datasets` works out the other features from their types."""
        features: dict[str, Any] = {"image": {"_type": _picture_type(batch)}}
        if "mask" in batch.schema.names and batch["mask"].type == PICTURE:
            features["mask"] = {"_type": "Nifti" if self.format == "nifti" else "Image"}
        features |= {name: {"_type": "Image"} for name in _other_pictures(batch) if name not in features}
        if self.classes.names and (self._declared or not self.earlier):
            features["label_id"] = {"_type": "ClassLabel", "names": self.classes.names}
        return {"features": features}


def _features(schema: pa.Schema) -> dict[str, Any]:
    """Give what a shard tells Hugging Face of its columns."""
    return json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})


def _declared_classes(schema: pa.Schema) -> list[str]:
    return _features(schema).get("label_id", {}).get("names", [])


def _picture_type(batch: pa.RecordBatch) -> str:
    return "Nifti" if batch["image"][0]["path"].as_py().startswith(".nii") else "Image"


def _until_typed(batches: Iterator[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Take batches until each column has shown its type. Ray gives a column of nulls none."""
    held: list[pa.RecordBatch] = []
    untyped, weight = None, 0
    for batch in batches:
        held.append(batch)
        nulls = {field.name for field in batch.schema if leaf(field.type) == pa.null()}
        untyped, weight = nulls if untyped is None else untyped & nulls, weight + batch.nbytes
        if not untyped or weight > _MOST_HELD_BYTES:
            break
    return held


def _first_schema(held: list[pa.RecordBatch], images: Any) -> pa.Schema:
    fields = []
    for field in held[0].schema:
        kinds = (batch[field.name].type for batch in held if field.name in batch.schema.names)
        guess = pa.string() if field.type == pa.null() else field.type  # only nulls: most often that is text
        kind = next((kind for kind in kinds if leaf(kind) != pa.null()), guess)
        if pa.types.is_fixed_size_list(kind):
            is_table = isinstance(images, pa.Table | pa.RecordBatch)
            is_full = not images[field.name].null_count if is_table else field.name == "region"
            kind = kind if is_full else pa.list_(kind.value_type)
        fields.append(field.with_type(kind))
    return pa.schema(fields)


def _readable(batch: pa.RecordBatch, place: str) -> pa.RecordBatch:
    """Refuse a null in a list of fixed length, which Arrow cannot read back."""
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if column.null_count and pa.types.is_fixed_size_list(field.type):
            raise other_columns(place, f"{field.name} has a fixed length there, so it cannot be null")
    return batch.replace_schema_metadata(None)


def _other_pictures(batch: pa.RecordBatch) -> Iterator[str]:
    """Name the other columns of pictures. Sound has the same struct, so the first cell's content decides."""
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        present = column.field("bytes").drop_null() if column.type == PICTURE else []
        if len(present) and present[0].as_py().startswith(_OPENED_BY_PILLOW):
            yield name


def _schema_of(folder: Folder, name: str) -> pa.Schema:
    import pyarrow.parquet as pq

    with opened_shard(folder, name) as stream:
        return pq.read_schema(stream)


def _without_suffixes(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Blank each picture's `path`, which `datasets` would take for a file to read in place of the bytes."""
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
