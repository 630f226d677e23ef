"""One module per recording format.

A reader is a generator that yields `(stream, records)` chunks of modest size, in the file's own order and
its own microseconds; `("size", (width, height))` where the file declares its sensor; and `("note", text)`
for a warning. It raises `BadFile` with the cause; `RecordingFile` adds the path.
"""

from collections.abc import Iterator
from typing import Any

Chunks = Iterator[tuple[str, Any]]
