"""A source table that lists tiles already, as the result of `scan` does."""

import json
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.samples import Files, SampleTable
from rayimg.errors import Error, redact
from rayimg.features.tiles.grid import Tiles
from rayimg.options import Options
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns
from rayimg.table.columns import as_floats, as_mask, edges_of
from rayimg.table.schema import CROP_KEY, REGION

_NOTE = b"rayimg.tiles"
_WAY_OUT = "Drop that column to cut the pictures anew."


def regions(table: SampleTable) -> np.ndarray | None:
    """(rows, 4), with NaN for a null or zeros. None without such a column: a user's may hold "neck"."""
    return _regions(table.carried, table.name_of)


def _regions(own: pa.Table | None, name_of: Callable[[int], str]) -> np.ndarray | None:
    if own is None or "region" not in own.column_names or not len(own):
        return None
    column = own["region"]
    kind = column.type.storage_type if isinstance(column.type, pa.BaseExtensionType) else column.type
    item = getattr(kind, "value_type", None)
    if not (pa.types.is_nested(kind) and item and (pa.types.is_floating(item) or pa.types.is_integer(item))):
        return None
    try:
        found = edges_of(column.cast(kind))
    except pa.ArrowInvalid:
        raise Error(f"`region` must hold left, top, right and bottom for each row. {_WAY_OUT}") from None
    valid = found.any(1)  # the row of a bad file has zeros
    found[~valid] = np.nan
    is_sound = (abs(found) < 1 << 40).all(1) & (found[:, 2:] - found[:, :2] > 1e-3).all(1)
    if (bad := np.flatnonzero(valid & ~is_sound)).size:
        raise Error(
            f"{redact(name_of(bad[0]))}: its region {found[bad[0]].tolist()} is not left, top, "
            f"right and bottom. {_WAY_OUT}"
        )
    return found


def region_field(tiles: Tiles) -> pa.Field:
    """With `mpp`, a region's size does not tell its tile's, so the column notes both."""
    note = {_NOTE: json.dumps({"size": tiles.size, "mpp": tiles.mpp})} if tiles.mpp else None
    return pa.field("region", REGION, metadata=note)


def implied_by(listing: Listing, options: Options) -> Options:
    """A table of tiles whose pictures are files is read as those tiles, though `tiles` is not given."""
    own = listing.carried
    if options.tiles or options.column or listing.has_own_pixels or own is None:
        return options
    field = own.schema.field("region")
    if CROP_KEY in (field.metadata or {}) or "flipped" in own.column_names:
        return options
    # After a trip through pandas, only the columns beside it tell our `region` from a user's box.
    if field.type != REGION and not {"format", "file_bytes"} <= set(own.column_names):
        return options
    found = _regions(own, lambda row: f"{listing.source}, row {row}")
    if found is None or not (sizes := (found[:, :1:-1] - found[:, 1::-1])[~np.isnan(found[:, 0])]).size:
        return options
    if note := (field.metadata or {}).get(_NOTE):
        return _with_tiles(options, Tiles(**json.loads(note)))
    size = np.rint(sizes[0])
    if (abs(sizes - size) > 1e-6).any():
        raise Error(
            f"{listing.source} lists tiles, but its regions do not tell their size. Pass the `tiles` that it "
            "was made with, or drop the column `region` to read the whole pictures."
        )
    return _with_tiles(options, Tiles((int(size[0]), int(size[1]))))


def _with_tiles(options: Options, tiles: Tiles) -> Options:
    is_for_volumes = options.series or options.orient or options.resample
    if is_for_volumes or options.pixels == "encoded" or not isinstance(options.fit, str):
        raise Error(
            "The column `region` makes these rows tiles, which cannot be encoded, cropped or volumes. "
            "Drop that option, or drop the column to read the whole pictures."
        )
    return options.changed(tiles=tiles)


def tissue(table: SampleTable) -> np.ndarray | None:
    own = table.carried
    if own is None or "tissue" not in own.column_names or not pa.types.is_floating(own["tissue"].type):
        return None
    return as_floats(columns.joined(own["tissue"].cast(pa.float64())))


def pictures(table: SampleTable) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each picture, and each row's picture. Rows that carry their own bytes share none."""
    parts = table.inputs.values()
    if not all(isinstance(part, Files) for part in parts):
        return np.arange(len(table)), np.arange(len(table))
    keys = [part.files.paths.to_pylist() if part.files.are_local_files else part.files for part in parts]
    numbers: dict[object, int] = {}
    owners = np.array([numbers.setdefault(key, len(numbers)) for key in zip(*keys, strict=True)])
    return np.unique(owners, return_index=True)[1], owners


def with_shared_ids(listed: pa.Table, owners: np.ndarray) -> pa.Table:
    """Where `id` is only the row's number, the tiles of one file get one."""
    numbered = pc.equal(listed["id"], columns.numbers(np.arange(len(listed))))
    if not as_mask(numbered).all():
        return listed
    return listed.set_column(listed.column_names.index("id"), "id", columns.numbers(owners))


def check_spans(found: np.ndarray, span: tuple[float, float], name: str) -> None:
    """Regions of another size would be resized to another scale than `mpp`."""
    sizes = found[:, :1:-1] - found[:, 1::-1]
    if (wrong := np.flatnonzero((abs(sizes / span - 1) > 0.01).any(1))).size:
        height, width = sizes[wrong[0]]
        raise Error(
            f"{redact(name)}: its region is {width:g}×{height:g} pixels, but these tiles span "
            f"{span[1]:g}×{span[0]:g}. Pass the `tiles` that the table was made with. {_WAY_OUT}"
        )
