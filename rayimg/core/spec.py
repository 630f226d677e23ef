"""The options, compiled once into what each stage needs. The schema follows from them, never from files."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column, made
from rayimg.core.cropping import crop_columns
from rayimg.core.plan import PlanSpec
from rayimg.core.products import Encoded, Phash, Pixels, Product, Sha256, Transformed, Verified
from rayimg.core.samples import Pairing
from rayimg.errors import Error
from rayimg.features.annotations.frames import CROP_KEY, is_marked
from rayimg.formats.codec import CodecSpec
from rayimg.options import OnError, Options
from rayimg.saving.replan import with_note
from rayimg.table.columns import CLASSES_KEY
from rayimg.table.image import IMAGE
from rayimg.table.pandas_note import exact_in_pandas
from rayimg.table.schema import GEOMETRY, VECTOR

Scenes = Literal["split", "first", "refuse"]  # what a file of several pictures gives when it is met
_MOST_NOTED = 2000  # classes, since every block on Ray carries the schema


@dataclass(frozen=True)
class Spec:
    codec: CodecSpec
    plan: PlanSpec
    columns: tuple[Column, ...]
    products: tuple[Product, ...] = ()
    on_error: OnError = "record"
    verify: bool = False
    threads: int | None = None
    pairings: tuple[Pairing, ...] = ()
    classes: tuple[str, ...] = ()
    scenes: Scenes = "first"

    @property
    def schema(self) -> pa.Schema:
        # `save` takes the classes from here, since some may have no rows, or none yet.
        note = {CLASSES_KEY: json.dumps(self.classes)} if 0 < len(self.classes) <= _MOST_NOTED else None
        return exact_in_pandas(pa.schema([column.field for column in self.columns], note))

    def reading_for(self, names: Collection[str]) -> Spec:
        """Without the inputs that only other columns need."""
        return replace(self, pairings=tuple(one for one in self.pairings if one.only_for in (None, *names)))

    def only(self, names: Sequence[str]) -> Spec:
        """These columns, without any work that neither they nor the choice of rows depends on."""
        by_name = {column.field.name: column for column in self.columns}
        wanted = tuple(by_name[name] for name in names)
        plan = replace(self.plan, is_annotated=any(is_marked(column.field) for column in wanted))
        if self.on_error == "skip" or (self.on_error == "record" and "error" in names):
            return replace(self.reading_for(names), columns=wanted, plan=plan)
        needed = {column.needs for column in wanted}
        products = _verified((product for product in self.products if product in needed), self.verify)
        return replace(self.reading_for(names), columns=wanted, plan=plan, products=products)


def compile_spec(options: Options, added: Sequence[Column] = (), pairings: Sequence[Pairing] = ()) -> Spec:
    """`added` and `pairings` are the columns and inputs of the reshaping steps."""
    pixels = [made("bytes", pa.large_binary(), Encoded())] if options.pixels == "encoded" else []
    transform = Transformed(options.transform) if options.transform and options.pixels == "decoded" else None
    if options.pixels == "decoded":
        image = made("image", IMAGE, transform or Pixels())
        pixels = [image._replace(field=with_note(image.field, options))]
    hashes = {"sha256": made("sha256", pa.string(), Sha256()), "phash": made("phash", pa.uint64(), Phash())}
    hashes = {name: column for name, column in hashes.items() if name in options.hashes}
    columns = [
        Column(pa.field("id", pa.int64()), assemble.listed),
        Column(pa.field("path", pa.string()), assemble.paths),
        Column(pa.field("label", pa.string()), assemble.listed),
        Column(pa.field("label_id", pa.int64()), assemble.listed),
        Column(pa.field("format", pa.string()), assemble.described),
        Column(pa.field("file_bytes", pa.int64()), assemble.file_bytes),
        *(Column(pa.field(name, pa.int32()), assemble.described) for name in _SIDES),
        Column(pa.field("dtype", pa.string()), assemble.described),
        *pixels,
        Column(pa.field("error", pa.string()), assemble.errors),
        Column(pa.field("photometric", pa.string()), assemble.meaning, transform),
        Column(pa.field("nodata", pa.float64()), assemble.meaning, transform),
        *(hashes[name] for name in options.hashes),
        *(Column(pa.field(name, VECTOR), assemble.geometry) for name in GEOMETRY if options.geometry),
        *(one._replace(field=one.field.with_metadata({CROP_KEY: "1"})) for one in crop_columns(options.fit)),
        *added,
    ]
    if options.tags:
        from rayimg.features.tags import tag_fields

        columns += [Column(field, assemble.tag) for field in tag_fields(options.tags)]
    if repeated := [name for name, count in Counter(one.field.name for one in columns).items() if count > 1]:
        raise Error(f"Two options would each give a column named {repeated[0]!r}. Drop or rename one.")
    # A transform that changes the grid voids the geometry.
    columns = [one._replace(needs=transform) if one.make is assemble.geometry else one for one in columns]
    # Hashes come first, since they keep the bytes and pixels that they read. A stored mask comes next,
    # so that it is gone again before the picture's result takes up memory.
    products = dict.fromkeys(column.needs for column in (*hashes.values(), *added, *columns))
    limit, mode = options.max_image_bytes, None if options.mode == "P" else options.mode
    mpp = options.tiles and options.tiles.mpp
    codec = CodecSpec(
        max_bytes=limit,
        rescale=options.rescale,
        display=bool(mode),
        indices=options.mode == "P",
        geometry=bool(options.geometry or options.resample or options.masks or mpp),
        tags=options.tags,
        volumes=options.series,
    )
    plan = PlanSpec(
        limit,
        options.orient,
        options.resample,
        mode,
        options.window,
        options.background,
        options.size,
        options.fit,
        options.interpolation,
        has_pixels=options.pixels == "decoded",
        is_annotated=any(is_marked(column.field) for column in added),
    )
    work = _verified(filter(None, products), options.verify)
    return Spec(
        codec, plan, tuple(columns), work, options.on_error, options.verify, options.threads, tuple(pairings)
    )


_SIDES = ("width", "height", "depth", "channels")


def _verified(products: Iterable[Product], verify: bool) -> tuple[Product, ...]:
    kept = tuple(products)
    return (*kept, Verified()) if verify and not any(product.decodes for product in kept) else kept
