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
    """Give the images of `source` as a lazy Ray Dataset, with the rows of `read` in the same order.

    This joins the Ray that is running, or else starts one. `source` may also be a Ray Dataset of paths, bytes
    or pixels. `actors` fixes the size of the pool that decodes. `read_on="driver"` reads the files on this
    node, for workers that cannot see them. By default each worker finds out whether it can.

    >>> dataset = rayimg.load("photos", size=64, mode="RGB")
    >>> dataset.take_batch(8)["image"].shape
    (8, 64, 64, 3)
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
    """Give the images of `source` as an Arrow table, decoded by threads in this process.

    `source` is a file, folder, glob, ZIP, tar, URL or bucket, or a list of those. It may also be a YOLO, VOC,
    COCO or Hugging Face dataset, a CSV, Parquet files, or a table of paths, bytes or pixels. Each row has an
    `image`, its `path`, a `label` from its folder, and the stored `width`, `height` and `format`.

    >>> table = rayimg.read("photos", size=(224, 224), mode="RGB", on_error="record")
    >>> table["label"][0].as_py(), table["image"][0].as_py().shape
    ('circle', (224, 224, 3))
    """
    job = prepare(source, parse(options))
    return pa.Table.from_batches(list(within_memory(job.run(_READ_BATCH_ROWS))), job.spec.schema)


@spells_out_options()
def stream(source: Source, batch_size: int = 256, **options: Unpack[Keywords]) -> pa.RecordBatchReader:
    """Give the rows of `read` a batch at a time, in constant memory.

    A batch has `batch_size` rows, except the last. A batch of large images is cut short at 96 MiB, or at
    384 KiB × `batch_size` if that is more.

    >>> [len(batch) for batch in rayimg.stream("photos", batch_size=20, size=64, mode="RGB")]
    [20, 20, 8]

    Threads may share a stream, but a forked child cannot go on with its parent's. One that has failed raises
    again when it is read again. `show`, `summarize` and `save` read a stream afresh from its first row, and
    leave it where it was.
    """
    rows = whole_number("batch_size", batch_size)
    job = prepare(source, parse(options))
    return stream_of(job, rows, batch_bytes(rows))


@spells_out_options(pixels="none")
def scan(source: Source, **options: Unpack[Keywords]) -> pa.Table:
    """Give the table of `read` from the headers alone, with paths, labels, sizes and tags, and no pixels.

    The table is a source itself, so you can filter it and read what is left.

    >>> files = rayimg.scan("photos").to_pandas()
    >>> len(rayimg.read(files[files.label == "star"]))
    12
    """
    if options.setdefault("pixels", "none") != "none":
        raise Error(f"scan gives no pixels. Use read for pixels={options['pixels']!r}.")
    return read(source, **options)
