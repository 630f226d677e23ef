"""The four verbs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Unpack

import pyarrow as pa

from rayimg.checks import one_of, whole_number
from rayimg.core.reading import batch_bytes
from rayimg.errors import Error
from rayimg.job import Source, parse, prepare, spells_out_options
from rayimg.keywords import Keywords
from rayimg.results.streaming import stream_of, within_memory
from rayimg.sources.tables.in_memory import is_ray_dataset

if TYPE_CHECKING:
    import ray.data

_READ_BATCH_ROWS = 1024


@spells_out_options()
def load(
    source: Source,
    *,
    actors: int | None = None,
    read_on: Literal["workers", "driver"] | None = None,
    **options: Unpack[Keywords],
) -> ray.data.Dataset:
    """The images of `source` as a lazy Ray Dataset, in the listing's order.

    Joins the Ray that is connected or running, else starts a local one. `actors` fixes the size of the
    pool. `read_on="driver"` reads files on this node for workers that cannot see them; the default finds
    out which applies. `source` may also be a Ray Dataset of paths, bytes or pixels.
    """
    checked = parse(options)
    if actors is not None:
        actors = whole_number("actors", actors)
    if read_on is not None:
        one_of("workers", "driver")("read_on", read_on)
    if is_ray_dataset(source):
        from rayimg.ray.dataset_source import load_dataset

        return load_dataset(source, checked, actors, read_on)
    from rayimg.ray.load import load_on_ray

    return load_on_ray(source, checked, actors, read_on)


@spells_out_options()
def read(source: Source, **options: Unpack[Keywords]) -> pa.Table:
    """The images of `source` as an Arrow table, decoded by threads in this process.

    `source` is a file, folder, glob, ZIP, tar or URL, a list of those, Parquet files of pictures, or a
    table of paths, bytes or pixels. The options used most are `size=(height, width)`, `mode="RGB"` and
    `on_error="record"`. docs/reference.md explains them all.
    """
    job = prepare(source, parse(options))
    return pa.Table.from_batches(list(within_memory(job.run(_READ_BATCH_ROWS))), job.spec.schema)


@spells_out_options()
def stream(source: Source, batch_size: int = 256, **options: Unpack[Keywords]) -> pa.RecordBatchReader:
    """Like `read`, but a batch at a time, in constant memory.

    A batch has `batch_size` rows, but for the last and one that grows large in bytes.
    """
    rows = whole_number("batch_size", batch_size)
    job = prepare(source, parse(options))
    return stream_of(job, rows, batch_bytes(rows))


@spells_out_options(pixels="none")
def scan(source: Source, **options: Unpack[Keywords]) -> pa.Table:
    """Like `read`, but from the headers alone: paths, labels, sizes and tags, and no pixels."""
    if options.setdefault("pixels", "none") != "none":
        raise Error(f"scan gives no pixels. Use read for pixels={options['pixels']!r}.")
    return read(source, **options)
