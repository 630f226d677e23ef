"""Writing rows as one Parquet file."""

from collections.abc import Iterable
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from rayimg.results.cells import public


def write_parquet(stream: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> tuple[int, int]:
    """Gives the number of rows, and of those that have an `error`."""
    rows = bad = 0
    # Dictionaries and statistics of pixels cost time and save nothing.
    small = [name for name in schema.names if name not in ("image", "bytes")]
    settings = {"compression": "zstd", "use_dictionary": small, "write_statistics": small}
    with pq.ParquetWriter(stream, schema, **settings) as writer:
        for batch in batches:
            writer.write_batch(public(batch))
            rows, bad = rows + len(batch), bad + len(batch) - batch["error"].null_count
    return rows, bad
