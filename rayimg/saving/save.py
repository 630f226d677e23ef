"""Write rows as image files, or as shards of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from rayimg.checks import one_of, whole_number
from rayimg.errors import Error
from rayimg.results import rows as results
from rayimg.results.folder import Folder
from rayimg.saving.encoders import ENCODERS
from rayimg.saving.encoding import Encoding, Run
from rayimg.saving.files import save_files, save_named
from rayimg.saving.naming import Template
from rayimg.saving.nifti_source import Sources
from rayimg.saving.packs.shards import save_packs

_PACK_ROWS = 10_000
_REMOTE_THREADS = 16  # they mostly wait


def save(
    images: Any,
    folder: str | os.PathLike[str],
    format: Literal["png", "jpeg", "webp", "tiff", "nifti"] = "png",
    *,
    quality: int | None = None,
    name: str | None = None,
    mask_name: str | None = None,
    pack: Literal["parquet", "tar"] | None = None,
    pack_rows: int = _PACK_ROWS,
    storage_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pa.Table:
    """Write the result of `load`, `read` or `stream` as image files or shards, on a disk or in a bucket.

    >>> images = rayimg.read("photos", size=64, mode="RGB")
    >>> len(rayimg.save(images, "small", "jpeg", name="{label}/{stem}"))
    48
    >>> rayimg.save(images, "packed", pack="parquet")["rows"].to_pylist()
    [48]

    Args:
        format: Pixels that it cannot hold are an error, and are never converted.
        quality: From 1 to 100. It is 95 for JPEG, and WebP is lossless without it.
        name: A template that names the files from columns. By default a file is <label>/<stem>-<digest of its
            pixels>, and one that exists is skipped.
        mask_name: The same for masks, which otherwise go beside their images as <name>.mask.png.
        pack: Put the images and all other columns into shards of this kind, of `pack_rows` rows each.
        storage_options, threads, progress: As for `read`.

    Returns:
        A row for each file, with its `path`, `label` and `source`, whether it was `written`, and any
        `mask_path`. With `pack`, a row for each new shard, with its `path` and `rows`.
    """
    one_of(*ENCODERS)("format", format)
    if quality is not None and (whole_number("quality", quality) > 100 or format not in ("jpeg", "webp")):
        raise Error(f'quality is 1 to 100, for format="jpeg" or "webp". Got {quality} for {format}.')
    present = results.column_names(images)
    if present is not None and "bytes" not in present:
        results.require_columns(images, ["image"], "rayimg.save")
    write = _writer(present, name, mask_name, pack, pack_rows)
    place = Folder(folder, storage_options)
    sources = Sources(place.location, storage_options)
    threads = threads or (None if place.is_local or pack else _REMOTE_THREADS)
    threads = None if threads is None else whole_number("threads", threads)
    with place.in_use(), results.progress(images, progress) as advance:
        run = Run(images, place, Encoding(format, quality, sources), threads, advance)
        saved = write(run)
    run.notes.report()
    return saved


def _writer(
    present: list[str] | None, name: str | None, mask_name: str | None, pack: str | None, pack_rows: int
) -> Callable[[Run], pa.Table]:
    if pack is not None:
        one_of("parquet", "tar")("pack", pack)
        if name is not None or mask_name is not None:
            raise Error("name and mask_name are for single files, and pack writes shards. Drop one.")
        return partial(save_packs, kind=pack, most_rows=whole_number("pack_rows", pack_rows))
    if pack_rows != _PACK_ROWS:
        raise Error('pack_rows needs pack="parquet" or pack="tar".')
    if name is None:
        if mask_name is not None:
            raise Error('mask_name needs name, as in name="images/{stem}", mask_name="masks/{stem}".')
        return save_files
    if mask_name is not None and present is not None and "mask" not in present:
        raise Error("mask_name needs the column 'mask', which these rows lack. Read with masks=.")
    masks = None if mask_name is None else Template("mask_name", mask_name, present)
    return partial(save_named, name=Template("name", name, present), mask_name=masks)
