"""One way to consume whatever `load`, `read` or `stream` gave."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from rayimg.engines.threads import Pool, usable_cpus
from rayimg.errors import Error

Result = TypeVar("Result")
_PIECE_BYTES = 4 << 20


def is_dataset(images: object) -> bool:
    return type(images).__module__.startswith("ray.data") and hasattr(images, "map_batches")


def _arrow(images: Any) -> pa.Table | pa.RecordBatch | pa.RecordBatchReader:
    if isinstance(images, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return images
    if type(images).__module__.startswith("pandas") and hasattr(images, "columns"):
        return pa.Table.from_pandas(images, preserve_index=False)
    if hasattr(images, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(images)
    raise Error(
        f"Expected the result of rayimg.load, read or stream, but got {type(images).__name__}. "
        "Read the images first, as in rayimg.read(folder)."
    )


def record_batches(images: Any) -> Iterator[pa.RecordBatch]:
    if is_dataset(images):
        for table in images.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from table.to_batches()
    elif isinstance(images := _arrow(images), pa.RecordBatch):
        yield images
    else:
        yield from images.to_batches() if isinstance(images, pa.Table) else images


def known_rows(images: Any) -> int | None:
    """The number of rows, where knowing it costs nothing."""
    return len(images) if hasattr(images, "shape") else None


def require_columns(images: Any, names: Sequence[str], purpose: str) -> None:
    if is_dataset(images):
        present = images.columns() or names  # an empty Dataset has no schema
    elif hasattr(images, "iloc"):
        present = list(images.columns)
    else:
        present = _arrow(images).schema.names
    for name in names:
        if name not in present:
            advice = ' Read the images with pixels="decoded", the default.' if name == "image" else ""
            raise Error(f"{purpose} needs the column {name!r}, which these rows lack.{advice}")


def map_batches(
    images: Any, function: Callable[[pa.RecordBatch], Result], threads: int | None = None
) -> Iterator[Result]:
    """`function` of each few megabytes of rows, in order: on threads here, or on a Dataset's cluster."""
    if is_dataset(images):
        from rayimg.engines.ray import map_blocks

        yield from map_blocks(images, lambda block: map(function, _pieces(block, 1)))
        return
    threads = threads or usable_cpus()
    with Pool(threads) as pool:
        yield from pool.map(function, _pieces(images, threads))


def _pieces(images: Any, least: int) -> Iterator[pa.RecordBatch]:
    for batch in record_batches(images):
        rows = max(1, len(batch) // max(least, batch.nbytes // _PIECE_BYTES))
        for start in range(0, len(batch), rows):
            yield batch.slice(start, rows)
