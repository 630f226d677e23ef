"""A source table that lists tiles already, as the result of `scan` does."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayimg.core.samples import Files, SampleTable
from rayimg.errors import Error, redact
from rayimg.features.tiles.grid import Tiles
from rayimg.formats.header import Geometry
from rayimg.options import Options
from rayimg.sources.listing.listing import Listing
from rayimg.table import columns
from rayimg.table.columns import as_floats, as_mask, edges_of
from rayimg.table.schema import CROP_KEY, is_result, region_type

_NOTE = b"rayimg.tiles"
_WAY_OUT = "Drop that column to cut the pictures anew."
_MOVES = ("orient", "resample")


def regions(table: SampleTable, axes: int = 2) -> np.ndarray | None:
    """Give a row of edges for each, with NaN for a null or zeros.

    Give None without such a column: a user's may hold "neck".
    """
    found = _regions(table.carried, table.name_of)
    if found is not None and found.shape[1] != 2 * axes:
        raise Error(
            f"{table.source}: its column `region` has {found.shape[1]} numbers a row, and these `tiles` "
            f"need {2 * axes}. {_WAY_OUT}"
        )
    return found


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
    is_sound = (abs(found) < 1 << 40).all(1) & (_sizes(found) > 1e-3).all(1)
    if (bad := np.flatnonzero(valid & ~is_sound)).size:
        raise Error(
            f"{redact(name_of(bad[0]))}: its region {found[bad[0]].tolist()} is not left, top, "
            f"right and bottom. {_WAY_OUT}"
        )
    return found


def _sizes(found: np.ndarray) -> np.ndarray:
    starts, ends = np.hsplit(found, 2)
    return (ends - starts)[:, ::-1]


def region_field(tiles: Tiles, options: Options) -> pa.Field:
    """The column notes what its numbers do not tell: the tiles' `mpp`, or the grid of a volume's."""
    note = {"size": tiles.size, "mpp": tiles.mpp} if tiles.mpp else None
    if len(tiles.size) == 3:
        note = {"size": tiles.size, **{name: getattr(options, name) for name in _MOVES}}
    return pa.field(
        "region", region_type(len(tiles.size)), metadata={_NOTE: json.dumps(note)} if note else None
    )


def _note(own: pa.Table) -> dict[str, Any]:
    note: dict[str, Any] = json.loads((own.schema.field("region").metadata or {}).get(_NOTE, "{}"))
    return {name: tuple(one) if isinstance(one, list) else one for name, one in note.items()}


def _on_noted_grid(note: dict[str, Any], listing: Listing, options: Options) -> Options:
    """A volume's regions mean nothing on another grid than the one that they were laid on."""
    moves = {name: note.pop(name) for name in _MOVES if name in note}
    for name, noted in moves.items():
        if getattr(options, name) not in (None, noted):
            raise Error(
                f"{listing.source}: its column `region` was made with {name}={noted!r}, not "
                f"{getattr(options, name)!r}. {_WAY_OUT}"
            )
    return options.changed(**moves)


def check_grids(
    listing: Listing, rows: np.ndarray, planned: Sequence[Geometry | None], options: Options
) -> None:
    """Where a library has dropped the note, the geometry of these rows shows the grid of their regions."""
    own = listing.carried
    if own is None or _note(own) or not is_result(own.column_names) or rows.max(initial=0) >= len(own):
        return
    for name in {"direction", *["spacing"] * (not options.size)} & set(own.column_names):
        for row, stated, geometry in zip(rows, own[name].take(rows).to_pylist(), planned, strict=True):
            found = geometry and getattr(geometry, name)
            if isinstance(stated, list) and found and not np.allclose(stated, found, atol=1e-4):
                raise Error(
                    f"{listing.source}, row {row}: its `region` lies on a grid with another {name}. Pass "
                    "the `orient` and `resample` that the table was made with."
                )


def implied_by(listing: Listing, options: Options) -> Options:
    """A table of tiles whose pictures are files is read as those tiles, though `tiles` is not given."""
    own = listing.carried
    if options.column or listing.has_own_pixels or own is None:
        return options
    field, note = own.schema.field("region"), _note(own)
    options = _on_noted_grid(note, listing, options)
    if options.tiles:
        return options
    if CROP_KEY in (field.metadata or {}) or "flipped" in own.column_names:
        return options
    # After a trip through pandas, only the columns beside it tell our `region` from a user's box.
    if field.type not in (region_type(2), region_type(3)) and not is_result(own.column_names):
        return options
    found = _regions(own, lambda row: f"{listing.source}, row {row}")
    if found is None or not (sizes := _sizes(found)[~np.isnan(found[:, 0])]).size:
        return options
    if note:
        return _with_tiles(options, Tiles(**note))
    size = np.rint(sizes[0])
    if (abs(sizes - size) > 1e-6).any():
        raise Error(
            f"{listing.source} lists tiles, but its regions do not tell their size. Pass the `tiles` that it "
            "was made with, or drop the column `region` to read the whole pictures."
        )
    return _with_tiles(options, Tiles(tuple(map(int, size))))


def _with_tiles(options: Options, tiles: Tiles) -> Options:
    is_for_volumes = len(tiles.size) == 2 and (options.series or options.orient or options.resample)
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
    parts, names = [part.file_by_file() for part in table.inputs.values()], table.columns.column_names
    files = [part.files for part in parts if isinstance(part, Files)]
    keys: list[Any] = [one.paths.to_pylist() if one.are_local_files else one for one in files]
    if len(files) < len(parts):  # a picture of several files is known by their names
        if "paths" not in names or table.files().has_cells:
            return np.arange(len(table)), np.arange(len(table))
        named = [name for name in ("path", "paths", "mask_paths", "mask_names") if name in names]
        keys += [map(repr, table.columns[name].to_pylist()) for name in named]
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
    sizes = _sizes(found)
    if (wrong := np.flatnonzero((abs(sizes / span - 1) > 0.01).any(1))).size:
        height, width = sizes[wrong[0]]
        raise Error(
            f"{redact(name)}: its region is {width:g}×{height:g} pixels, but these tiles span "
            f"{span[1]:g}×{span[0]:g}. Pass the `tiles` that the table was made with. {_WAY_OUT}"
        )
