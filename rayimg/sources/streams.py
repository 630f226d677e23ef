"""Arrow's reader can be read only once, so each of our streams of rows is kept with a way to start over."""

import threading
from collections.abc import Callable, Iterator
from typing import TypeVar
from weakref import WeakKeyDictionary, WeakSet

import pyarrow as pa

from rayimg.errors import Error

Start = Callable[[], Iterator[pa.RecordBatch]]
_starts: WeakKeyDictionary[pa.RecordBatchReader, Start] = WeakKeyDictionary()
_used: WeakSet[pa.RecordBatchReader] = WeakSet()  # of those that others made


def as_stream(schema: pa.Schema, start: Start) -> pa.RecordBatchReader:
    """Give a reader of the batches that `start` gives. `start` is called again for each `all_batches`."""
    reader = pa.RecordBatchReader.from_batches(schema, _Shared(start()))
    _starts[reader] = start
    return reader


def all_batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Give every row from the first, however much has been read. One of our streams is left where it was."""
    if start := _starts.get(reader):
        return start()
    if reader in _used:
        raise Error(
            "This stream was read before, so it lacks rows. Make it again, or pass its read_all() each time."
        )
    _used.add(reader)
    return iter(reader)


Item = TypeVar("Item")


class StaysFailed(Iterator[Item]):
    """A generator that has raised is simply empty afterwards, which a loop would take for the end.

    This raises again instead. After an interrupt, it raises an error with the message `if_interrupted`.
    """

    def __init__(self, items: Iterator[Item], if_interrupted: str) -> None:
        self._items, self._if_interrupted = items, if_interrupted
        self._failure: Exception | None = None

    def __next__(self) -> Item:
        if self._failure:
            raise self._failure
        try:
            return next(self._items)
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else Error(self._if_interrupted)
            raise


class _Shared(StaysFailed[pa.RecordBatch]):
    """Threads take turns."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        super().__init__(batches, "This stream was interrupted, so it lacks rows. Call rayimg.stream again.")
        self._turn = threading.Lock()

    def __next__(self) -> pa.RecordBatch:
        with self._turn:
            return super().__next__()
