"""Column types, and which of a source table's columns are the user's own."""

from collections.abc import Collection

import pyarrow as pa

VECTOR = pa.list_(pa.float64())
REGION = pa.list_(pa.float64(), 4)  # left, top, right and bottom, by pixel edges
BOXES = pa.list_(pa.list_(pa.float32(), 4))
GEOMETRY = ("spacing", "origin", "direction")
# The columns of a row whose channels are files: the channel of each of `paths`, and the name that they share.
PATH_CHANNELS, STEM = "path_channels", "stem"
_MEASURED = (
    "format",
    "file_bytes",
    "width",
    "height",
    "depth",
    "channels",
    "dtype",
    "error",
    "photometric",
    "nodata",
)

LAYOUT_KEY = b"rayimg.layout"  # in a schema's metadata: the layout that the source was found to have

# Keys in a field's metadata.
KIND_KEY = b"rayimg"  # says what a column that is measured in the result's pixels holds
FRAME_KEY = b"rayimg.frame"  # of such a column: the options that led to those pixels from the file's, as JSON
GRID_KEY = b"rayimg.grid"  # the same, of `image`
CROP_KEY = b"rayimg.crop"  # marks a `region` that is a crop
BY_BOX_KEY = b"rayimg.by_box"  # marks masks that have a channel for each box


def region_type(axes: int) -> pa.DataType:
    """A volume's region is left, top, front, right, bottom and back."""
    return pa.list_(pa.float64(), 2 * axes)


def is_measured(field: pa.Field) -> bool:
    return KIND_KEY in (field.metadata or {})


def is_by_box(field: pa.Field) -> bool:
    return BY_BOX_KEY in (field.metadata or {})


def is_result(names: Collection[str]) -> bool:
    """Say whether a table with these columns is one that rayimg gave."""
    return "format" in names and "file_bytes" in names


def own_name(field: pa.Field, is_empty: bool, ours: pa.Schema, others: list[str]) -> str | None:
    """The name that a source table's column has in the result. None for one that is worked out afresh.

    One that has a name of ours but another kind of value is the user's own, and is kept as `source_<name>`.
    So is a measurement such as `width`, unless the table is one of rayimg's.
    """
    name = field.name
    if name in ours.names:
        # The type of an empty column, such as `error` after a trip through pandas or CSV, is a guess.
        is_own = name in _MEASURED and not is_result(others)
        if is_empty or (_kind(field.type) == _kind(ours.field(name).type) and not is_own):
            return None
        while name in ours.names or name in others:
            name = f"source_{name}"
    elif name in ("image", "bytes") and is_stale(field.type):
        return None
    return name


def _kind(kind: pa.DataType) -> str:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return "number"
    return "text" if kind in (pa.string(), pa.large_string(), pa.string_view()) else "nested"


def is_stale(kind: pa.DataType) -> bool:
    """Whether a column that an earlier read gave has the type that it gave it."""
    is_pixels = isinstance(kind, pa.BaseExtensionType) or pa.types.is_large_binary(kind)
    return is_pixels or pa.types.is_nested(kind) or pa.types.is_null(kind)
