"""The table's columns. They follow from the options alone, never from the files."""

import pyarrow as pa

from rayimg.options import Options
from rayimg.table.image import IMAGE

VECTOR = pa.list_(pa.float64())
HASH_TYPES = {"sha256": pa.string(), "phash": pa.uint64()}
GEOMETRY = ("spacing", "origin", "direction")
SERIES = {"series_uid": pa.string(), "paths": pa.list_(pa.string()), "positions": pa.list_(VECTOR)}


def table_schema(options: Options) -> pa.Schema:
    fields = [
        ("id", pa.int64()),
        ("path", pa.string()),
        ("label", pa.string()),
        ("label_id", pa.int64()),
        ("format", pa.string()),
        ("file_bytes", pa.int64()),
        *((name, pa.int32()) for name in ("width", "height", "depth", "channels")),
        ("dtype", pa.string()),
        *{"decoded": [("image", IMAGE)], "encoded": [("bytes", pa.large_binary())], "none": []}[
            options.pixels
        ],
        ("error", pa.string()),
        *((name, HASH_TYPES[name]) for name in options.hashes),
        *((name, VECTOR) for name in GEOMETRY if options.geometry),
        *(SERIES.items() if options.series else ()),
    ]
    if options.tags:
        from rayimg.medical.tags import tag_fields

        fields += tag_fields(options.tags)
    return pa.schema(fields)


def is_carried(field: pa.Field, ours: pa.Schema) -> bool:
    """Whether a source table's column is the user's own, rather than one that we work out afresh."""
    if field.name in ours.names:
        return False
    if field.name in ("image", "bytes", *GEOMETRY, "paths", "positions"):  # stale, if it is of our kind
        kind = field.type
        is_pixels = isinstance(kind, pa.BaseExtensionType) or pa.types.is_large_binary(kind)
        return not (is_pixels or pa.types.is_nested(kind) or pa.types.is_null(kind))
    return True
