"""A Ray Dataset as the source: each of its blocks is a small job of its own, on the worker that has it."""

import time
import uuid
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import record_batches
from rayimg.errors import Error
from rayimg.features.channels.feature import channel_names
from rayimg.features.exclude.repeats import is_comparable
from rayimg.features.exclude.step import excluded_rows
from rayimg.job import prepare
from rayimg.notices import Notice
from rayimg.options import Options
from rayimg.pixels.crop import RandomFit
from rayimg.ray import dataset as engine
from rayimg.ray.access import Access, ReadOn
from rayimg.sources import names
from rayimg.sources.entries import Entries
from rayimg.sources.tables import in_memory as tables

_BATCH_ROWS = 4096
_SHOWN = "The Ray Dataset"


def load_dataset(
    source: engine.Dataset, options: Options, actors: int | None, read_on: ReadOn | None
) -> engine.Dataset:
    if options.shuffle is not None:
        raise Error("`shuffle` needs all the rows at once. Call the Ray Dataset's own random_shuffle first.")
    if options.series:
        raise Error("`series` needs all the rows at once. Pass the Ray Dataset's .to_pandas(), or the files.")
    if (schema := engine.known_schema(source)) is not None:
        _check(schema.empty_table(), options)
    if options.exclude is not None:
        own = [field.name for field in schema or () if is_comparable(field.type)]
        options = options.changed(exclude=excluded_rows(options, ["id", *own]))
        if "path" in own and "id" not in own and options.exclude.tables and not options.exclude.is_list:
            _refuse_equal_rows(source, own)
    # Workers may have started in another folder. Other label_levels would count folders from `root`.
    if options.root or options.label_levels in (None, -1, 0):
        options = options.changed(root=names.absolute(options.root or ".", None))
    # Ray gives a task one CPU.
    options = options.changed(threads=options.threads or 1, progress=False)
    reader = _BlockReader(options, Access(Entries.of([]), options, read_on), engine.block_bytes())
    return engine.each_block(source, reader, "ReadImages", actors, options.threads or 1)


def _refuse_equal_rows(source: engine.Dataset, names: list[str]) -> None:
    """A worker sees one block, so it could not tell which of two equal rows in different blocks is done."""
    rows = pa.concat_tables(engine.blocks(source.select_columns(names)), promote_options="permissive")
    if len(rows.group_by(names).aggregate([])) < len(rows):
        raise Error(
            f"{_SHOWN} has rows that are the same in every column, so `exclude` cannot tell which are done. "
            "Give it a column 'id' of numbers that differ."
        )


def _check(block: pa.Table, options: Options) -> None:
    wanted = options.column or tables.first_if_present(channel_names(options), block.column_names)
    block = tables.with_our_spelling(block, _SHOWN, (wanted,))
    if (column := tables.picture_column(block, wanted)) is None and "path" not in block.column_names:
        raise Error(f"{_SHOWN}: {tables.no_picture_column(block.schema, wanted)}.")
    has_numbers = any(pa.types.is_integer(kind) for kind in block.schema.types)
    may_be_labelled = (
        has_numbers or "label" in block.column_names or not tables.holds_pictures(block.schema, column)
    )
    if options.classes and not may_be_labelled:
        raise Error(f"`classes` was given, but {_SHOWN} has no column 'label'. Add one, or drop `classes`.")
    has_ids = "id" in block.column_names and pa.types.is_integer(block.schema.field("id").type)
    if isinstance(options.fit, RandomFit) and options.fit.seed is not None and not has_ids:
        raise Error(f"{_SHOWN} has no column 'id' of whole numbers, which a crop with a seed needs. Add one.")


@dataclass(frozen=True)
class _BlockReader:
    options: Options
    access: Access
    block_bytes: int

    def __call__(self, block: pa.Table) -> Iterator[pa.Table]:
        if not len(block):
            return
        _check(block, self.options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            job = prepare(tables.SourceTable(block, is_part=True, shown=_SHOWN), self.options)
        samples, spec = job.samples, replace(job.spec, classes=self.options.classes or ())
        storage, policy = self.access.storage(samples.files()), ErrorPolicy(spec.on_error)
        for batch in record_batches(
            [samples], spec, storage, policy, _BATCH_ROWS, most_bytes=self.block_bytes
        ):
            yield pa.Table.from_batches([batch])
        said = [Notice.plain(str(one.message)) for one in caught if one.category is UserWarning]
        engine.post(f"{time.time_ns()}/{uuid.uuid4().hex}", [*said, *policy.notices()])
