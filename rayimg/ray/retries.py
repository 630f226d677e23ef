"""What each try of a task did. It is kept in Ray's key-value store, since a worker that dies forgets it."""

import atexit
import pickle
import uuid
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

from rayimg.errors import Error
from rayimg.ray.cluster import forget, recall, remember

# Ray itself would try without end. A machine may fail once or twice by chance, so those tries are plain.
_PLAIN_TRIES = 2
_MOST_TRIES = 5
_KEPT_RUNS = 16
_PROCESS = uuid.uuid4().hex


@dataclass
class Outcomes:
    """Which of a task's items failed on earlier tries, so that another try can give the same rows."""

    reached: int = 0  # how many were judged
    failures: dict[int, str] = field(default_factory=dict)
    checksums: list[int] = field(default_factory=list)  # of the ids of each table of items


@dataclass
class Tries:
    """Ray runs a task again if its process dies, or if a node is lost with blocks that are still wanted.

    It then drops as many blocks as it already has, whatever they hold. So each try must give the same ones.
    """

    key: str
    name: str
    deaths: int = 0  # a try counts as one until it ends
    suspect: str | None = None  # the item that was last tried alone
    block_rows: list[int] = field(default_factory=list)  # and a 0 for the end
    outcomes: Outcomes = field(default_factory=Outcomes)

    @classmethod
    def of(cls, key: str, name: str) -> Self:
        stored = recall(key)
        return pickle.loads(zlib.decompress(stored)) if stored else cls(key, name)  # made by `_save`

    def begin(self, one_by_one: Callable[[], Iterable[str]]) -> None:
        """Refuse a task whose earlier tries all ended in the death of their process, and name the item."""
        if self.suspect or self.deaths >= _MOST_TRIES:
            raise Error(
                f"{self.suspect or self.name}: the worker's process died each of the {self.deaths} times "
                "that this was read, by a crash or for lack of memory. Leave it out, or give the nodes more "
                "memory."
            )
        self.deaths += 1
        self._save()
        if self.deaths == _PLAIN_TRIES + 1:
            for item in one_by_one():
                self.suspect = item
                self._save()
            self.suspect = None
            self._save()

    def note_block(self, index: int, rows: int) -> None:
        """Call this before Ray is given the block."""
        if index == len(self.block_rows):
            self.block_rows.append(rows)
            self._save()
        elif rows != self.block_rows[index]:
            raise Error(
                f"{self.name}: Ray read these again after it lost a worker, and they came out differently, "
                "so rows would be lost or repeated. A file has changed or failed since, or `transform` gives "
                "results of random sizes. Run the job again."
            )

    def end(self) -> None:
        self.deaths, self.suspect = 0, None
        self._save()

    def _save(self) -> None:
        remember(self.key, zlib.compress(pickle.dumps(self), 1))


class Runs:
    """Names for the runs of one Dataset. The tries of old ones are forgotten, and all at exit."""

    def __init__(self) -> None:
        self._recent: deque[str] = deque()
        self.failure_key = f"{_PROCESS}/{uuid.uuid4().hex}"  # of the latest failure of a retried task

    def new(self) -> str:
        if len(self._recent) == _KEPT_RUNS:
            forget(self._recent.popleft())
        atexit.unregister(forget)
        atexit.register(forget, _PROCESS)  # last, so that it runs before Ray disconnects
        self._recent.append(f"{_PROCESS}/{uuid.uuid4().hex}")
        return self._recent[-1]
