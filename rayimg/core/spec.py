"""The options, compiled into what each stage needs. The schema follows from them, never from the files."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa

from rayimg.core import assemble
from rayimg.core.assemble import Column, made
from rayimg.core.options import Interpolation, OnError
from rayimg.core.plan import Planner, PlanSpec
from rayimg.core.products import Encoded, Pixels, Product, Transformed, Verified
from rayimg.core.samples import InputType, Sample, SampleTable
from rayimg.errors import Error
from rayimg.formats.codec import CodecSpec
from rayimg.options import Options
from rayimg.table.columns import CLASSES_KEY
from rayimg.table.image import IMAGE
from rayimg.table.pandas_note import exact_in_pandas
from rayimg.table.schema import FRAME_KEY, GRID_KEY, LAYOUT_KEY, is_measured

Scenes = Literal["split", "refuse"]  # what becomes of a file of several pictures when it is met
_MOST_NOTED = 2000  # classes, since every block on Ray carries the schema


class Cutting(ABC):
    """A stage after the plan, which gives each sample a part of its picture in place of the whole."""

    size: tuple[int, ...]  # of a part

    def decodes(self, name: str) -> bool:
        """Say whether it needs the pixels of this input, even where no column does."""
        return False

    @abstractmethod
    def cut(
        self, chunks: Iterable[list[Sample]], table: SampleTable, spec: Spec, planner: Planner
    ) -> Generator[list[Sample]]: ...


@dataclass(frozen=True)
class Spec:
    codec: CodecSpec
    plan: PlanSpec
    columns: tuple[Column, ...]
    products: tuple[Product, ...] = ()  # in the order in which a thread makes them
    input_types: tuple[InputType, ...] = ()  # of the inputs beside the image
    cutting: Cutting | None = None
    on_error: OnError = "record"
    verify: bool = False
    threads: int | None = None
    classes: tuple[str, ...] = ()
    has_inner_labels: bool = False  # the classes are those of things in the pictures, which need no label
    scenes: Scenes = "split"
    frame: Mapping[str, Any] = field(default_factory=dict)  # what leads from a file's pixels to the result's
    unit: str = "files"  # what the progress bar counts
    layout: str = ""  # the name of the source's, if it has one

    @classmethod
    def of(cls, options: Options) -> Spec:
        """Compile the core's options. Each step then extends the result."""
        decodes, limit = options.pixels == "decoded", options.max_image_bytes
        transform = Transformed(options.transform) if options.transform and decodes else None
        pixels = [made("image", IMAGE, transform or Pixels())] if decodes else []
        if options.pixels == "encoded":
            pixels = [made("bytes", pa.large_binary(), Encoded())]
        sides = ("width", "height", "depth", "channels")
        columns = (
            Column(pa.field("id", pa.int64()), assemble.listed),
            Column(pa.field("path", pa.string()), assemble.paths),
            Column(pa.field("label", pa.string()), assemble.listed),
            Column(pa.field("label_id", pa.int64()), assemble.listed),
            Column(pa.field("format", pa.string()), assemble.described),
            Column(pa.field("file_bytes", pa.int64()), assemble.file_bytes),
            *(Column(pa.field(name, pa.int32()), assemble.described) for name in sides),
            Column(pa.field("dtype", pa.string()), assemble.described),
            *pixels,
            Column(pa.field("error", pa.string()), assemble.errors),
            Column(pa.field("photometric", pa.string()), assemble.meaning, transform),
            Column(pa.field("nodata", pa.float64()), assemble.meaning, transform),
        )
        is_indices = options.mode == "P"
        mode, fit = None if is_indices else options.mode, options.fit
        interpolation: Interpolation | None = "nearest" if is_indices else options.interpolation
        return cls(
            CodecSpec(limit, display=bool(mode), indices=is_indices),
            PlanSpec(
                limit, mode, options.window, options.background, options.size, fit, interpolation, decodes
            ),
            columns,
            _verified([one.needs for one in pixels if one.needs], options.verify),
            on_error=options.on_error,
            verify=options.verify,
            threads=options.threads,
            frame={"size": options.size, "fit": fit if isinstance(fit, str) else "region"}
            if options.size
            else {},
        )

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [column.field for column in self.columns]
        for at, one in enumerate(fields):
            if key := FRAME_KEY if is_measured(one) else one.name == "image" and self.frame and GRID_KEY:
                fields[at] = one.with_metadata({key: json.dumps(self.frame), **(one.metadata or {})})
        # `save` takes the classes from here, since some may have no rows, or none yet.
        note = {CLASSES_KEY: json.dumps(self.classes)} if 0 < len(self.classes) <= _MOST_NOTED else {}
        note |= {LAYOUT_KEY: self.layout} if self.layout else {}
        return exact_in_pandas(pa.schema(fields, note or None))

    @property
    def transform(self) -> Product | None:
        """A column that the user's function may change needs this product."""
        return next((one for one in self.products if isinstance(one, Transformed)), None)

    def adding(self, *columns: Column, input_type: InputType | None = None) -> Spec:
        """Add columns. Their products run before the image's, which lets go of the file."""
        names = [column.field.name for column in (*self.columns, *columns)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise Error(f"Two options would each give a column named {repeated[0]!r}. Drop or rename one.")
        products = [*self.products, *(column.needs for column in columns if column.needs)]
        products.sort(key=lambda one: one.is_last)
        input_types = (*self.input_types, input_type) if input_type else self.input_types
        return replace(self, input_types=input_types)._with((*self.columns, *columns), products)

    def with_codec(self, **settings: Any) -> Spec:
        return replace(self, codec=replace(self.codec, **settings))

    def reading_for(self, names: Collection[str]) -> Spec:
        """Leave out the inputs that only other columns need."""
        return replace(
            self, input_types=tuple(one for one in self.input_types if one.only_for in (None, *names))
        )

    def only(self, names: Sequence[str]) -> Spec:
        """Keep these columns, and only the work that they or the choice of rows depend on."""
        by_name = {column.field.name: column for column in self.columns}
        wanted = tuple(by_name[name] for name in names)
        finds_faults = self.on_error == "skip" or (self.on_error == "record" and "error" in names)
        needed = {column.needs for column in wanted}
        return self.reading_for(names)._with(
            wanted, [one for one in self.products if finds_faults or one in needed]
        )

    def _with(self, columns: tuple[Column, ...], products: Sequence[Product]) -> Spec:
        plan = replace(self.plan, measured=tuple(one.field.name for one in columns if is_measured(one.field)))
        return replace(self, columns=columns, plan=plan, products=_verified(products, self.verify))


def _verified(products: Sequence[Product], verify: bool) -> tuple[Product, ...]:
    kept = tuple(one for one in dict.fromkeys(products) if not isinstance(one, Verified))
    return (*kept, Verified()) if verify and not any(product.decodes for product in kept) else kept
