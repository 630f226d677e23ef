"""One pass over an epoch: its runs are read, and their rows become batches, with stand-ins for bad ones."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count

from rayimg.core.policy import ErrorPolicy
from rayimg.core.samples import SampleTable
from rayimg.errors import BadFile, Error, NotAnImage, redact, warn
from rayimg.sources.streams import StaysFailed
from rayimg.training.batches import Batch
from rayimg.training.epochs import Run
from rayimg.training.order import Batching
from rayimg.training.parts import PartReader
from rayimg.training.stand_ins import StandIns


def batches(
    runs: Iterator[Run], reader: PartReader, batching: Batching, seed: list[int], first: int
) -> Generator[Batch]:
    """Give exactly one batch for each of the runs'.

    `seed` is the pass's own, and `first` numbers its first.
    """
    size, policy, stand_ins = batching.batch_size, _Policy(reader.spec.on_error), StandIns(reader)
    waiting: deque[tuple[SampleTable, Run, slice]] = deque()  # the batches whose reading has begun

    def tables() -> Iterator[SampleTable]:
        for run in runs:
            table, rows = reader.table(run.samples, run.places), len(run.places)
            waiting.extend((table, run, slice(at, min(at + size, rows))) for at in range(0, rows, size))
            yield table

    with closing(reader.parts(tables(), policy, size)) as found:
        part = None
        for number in count(first):
            part, parts = part or next(found, None), []
            if not waiting:
                break
            table, run, rows = waiting.popleft()
            if part and part.table is table and part.samples[0].index < rows.stop:  # else all were bad
                parts, part = [part], None
            if (sound := len(parts[0].samples) if parts else 0) < rows.stop - rows.start:
                policy.report_once(warn)
                if missing := size - sound if batching.drop_last else int(not sound):
                    parts += stand_ins.draw(missing, run.spares(rows), [*seed, number])
            batch, parts = [reader.maker.batch(parts)], []
            yield batch.pop()  # not held here, so that its memory is free once the caller drops it
    policy.report(warn)


class Pass(StaysFailed[Batch]):
    """The batches of one epoch."""

    def __init__(self, batches: Generator[Batch]) -> None:
        super().__init__(
            batches,
            "This pass was interrupted, so it lacks batches. To go on with it, call "
            "loader.load_state_dict(loader.state_dict()) and begin a new loop.",
        )
        self.close = batches.close


class _Policy(ErrorPolicy):
    _has_warned = False

    def pass_over(self, table: SampleTable, index: int, other: NotAnImage) -> BadFile:
        if fault := super().pass_over(table, index, other):
            return fault
        raise Error(f"{redact(table.name_of(index))} is no longer an image. Make the Loader again.")

    def report_once(self, say: Callable[[str], object]) -> None:
        """Warn at an epoch's first short batch, since the pass may be abandoned. Later ones are counted."""
        if not self._has_warned:
            self.report(say)
            self._has_warned = True
            self._examples.clear()
