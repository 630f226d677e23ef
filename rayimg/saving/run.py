"""What the ways of saving share: the rows, the folder, and a pass over one for the other."""

from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from rayimg.results import rows as results
from rayimg.saving.encoding import Encoding, Notes
from rayimg.saving.folder import Folder

Done = TypeVar("Done", bound=Sized)


@dataclass(frozen=True)
class Run:
    images: Any
    folder: Folder
    encoding: Encoding
    threads: int | None
    advance: Callable[[int], object]
    notes: Notes = field(default_factory=Notes)

    def map(
        self, work: Callable[[pa.RecordBatch], tuple[Done, Notes]], columns: Sequence[str] | None
    ) -> Iterator[Done]:
        """`work` of each few rows, in order: on threads here, or on a Dataset's cluster."""
        for done, notes in results.map_batches(self.images, work, self.threads, columns):
            self.notes.add(notes)
            self.advance(len(done) + notes.unsaved)
            yield done
