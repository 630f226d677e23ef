"""What `Loader` needs to know of a source, to go through it epoch after epoch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rayimg.core.samples import SampleTable

Setting = int | str | bool | None


class Spares(NamedTuple):
    """The rows that may stand in for the bad ones of a batch."""

    samples: SampleTable
    groups: Iterable[np.ndarray]  # a later group is used only if all the rows of the earlier ones are bad
    own: np.ndarray  # the batch's own rows, which are used last


class Run(NamedTuple):
    """Some batches of one rank, in a row. Each has `batch_size` samples, but the last may have fewer."""

    samples: SampleTable
    places: np.ndarray  # each sample's, in the epoch over all ranks
    spares: Callable[[slice], Spares]  # for the batch that has these samples


class Epochs(ABC):
    """One rank's share of each epoch."""

    @abstractmethod
    def __len__(self) -> int:
        """Say how many batches it has, which is the same in every rank and epoch."""

    @abstractmethod
    def runs(self, epoch: int, first: int) -> Iterator[Run]:
        """Give an epoch's batches, from number `first` on."""

    @abstractmethod
    def settings(self) -> dict[str, Setting]:
        """Give the options and fingerprints that a place depends on. A state with others is refused."""

    def is_over(self, epoch: int, given: int) -> bool:
        """Say whether an epoch has no batches beyond those given."""
        return given >= len(self) > 0

    def state(self, epoch: int, given: int) -> dict[str, Any]:
        """Give what else a state must hold, as plain values."""
        return {}

    def upgraded(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Give a state with its settings as this release writes them."""
        return state

    def resume(self, state: Mapping[str, Any]) -> None:  # noqa: B027 - most places need nothing more
        """Take back what `state` gave, from a state that has passed the checks."""
