"""Training batches, epoch after epoch, decoded ahead on threads in this process."""

from __future__ import annotations

import secrets
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, Unpack

from rayimg import checks
from rayimg.errors import Error
from rayimg.features.registry import Keywords
from rayimg.job import Source, prepare, spells_out_options
from rayimg.training.axes import WithKnownAxes
from rayimg.training.batches import Batch, BatchMaker, Normalization, PartReader
from rayimg.training.class_folders import refuse_empty_classes
from rayimg.training.epochs import Epochs, Setting
from rayimg.training.listed import ListedEpochs, images_of
from rayimg.training.order import Batching, Order
from rayimg.training.passes import Pass, batches
from rayimg.training.ranks import NO_RANK, NO_WORLD_SIZE, rank_and_size, refuse_in_group
from rayimg.training.shared import check_mask_names, class_names, training_options

_STATE_1 = {"epoch", "batches", "crop_seed", "dataset", "batch_size", "world_size", "drop_last", "shuffle"}
_OTHER = {
    "dataset": "dataset",
    "parts": "Loader, with other `tiles`, `series` or `column`",
    "weights": "Loader, with other `weights`",
    "bucket_rows": "Loader, whose `buckets` held other rows",
}


class Loader:
    """Batches for training: dicts of `image`, `label_id`, any `mask` and `boxes`, and each of `columns`.

    It takes the sources and options of `rayimg.read`. `image` is (N, C, H, W); with `normalize=(mean, std)`
    it is float32 `(value / 255 - mean) / std`. Each pass is the next epoch, with new crops and, if `shuffle`
    gives a seed, a new order. Each of `world_size` ranks gets its own rows, in `len(loader)` batches.
    `rank="auto"` takes both from torch.distributed.
    """

    @spells_out_options()
    def __init__(
        self,
        source: Source,
        batch_size: int = 256,
        *,
        normalize: Normalization | None = None,
        columns: str | Sequence[str] | None = None,
        rank: int | Literal["auto"] = NO_RANK,
        world_size: int = NO_WORLD_SIZE,
        drop_last: bool = False,
        epoch_rows: int | None = None,
        tensors: Literal["numpy", "torch"] = "numpy",
        **options: Unpack[Keywords],
    ) -> None:
        self._rank, ranks = rank_and_size(rank, world_size)
        self._batching = Batching(
            checks.whole_number("batch_size", batch_size), ranks, checks.flag("drop_last", drop_last)
        )
        self._epoch_rows = None if epoch_rows is None else checks.whole_number("epoch_rows", epoch_rows)
        checked = training_options("Loader", options)
        checked = checked.changed(transform=checked.transform and WithKnownAxes(checked.transform))
        self._maker = BatchMaker(checked, normalize, columns, tensors)
        self._shuffle = 0 if checked.shuffle is True else checked.shuffle
        self._needs_rank = checked.shuffle is not None and rank is NO_RANK and world_size is NO_WORLD_SIZE
        if self._needs_rank:
            refuse_in_group()
        job = prepare(source, checked.changed(shuffle=None), counted=True)
        refuse_empty_classes(source, job)
        check_mask_names(job)
        self.classes: list[str] = class_names(job.samples)
        self._job = job = replace(job, samples=images_of(job), spec=self._maker.spec(job.spec, job.options))
        order = Order(len(job.samples), self._batching, self._shuffle, self._epoch_rows)
        self._epochs: Epochs = ListedEpochs(job, order, self._rank)
        own_seed = getattr(checked.fit, "seed", 0)
        self._crop_seed = secrets.randbits(63) if own_seed is None else own_seed
        self._place = [0, 0]  # the epoch and the number of its batches that were given
        self._has_begun = False  # whether a pass has started from that place
        self._epoch_was_set = False  # if not, a place at an epoch's end stands for the next one's start

    def __len__(self) -> int:
        return len(self._epochs)

    def __repr__(self) -> str:
        return f"<Loader of {self._epochs}>"

    def __iter__(self) -> Iterator[Batch]:
        if self._needs_rank:  # the group may be newer than the Loader
            refuse_in_group()
        epoch, given = self._place
        if self._has_begun or (given >= len(self) > 0 and not self._epoch_was_set):
            epoch, given = epoch + 1, 0
        self._place, self._has_begun, self._epoch_was_set = [epoch, given], True, False
        return Pass(self._batches(self._place))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded state keeps its place if that is in this epoch."""
        epoch = checks.whole_number("epoch", epoch, 0)
        if self._has_begun or epoch != self._place[0]:
            self._place = [epoch, 0]
        self._has_begun, self._epoch_was_set = False, True

    def state_dict(self) -> dict[str, Setting]:
        """The place after the last batch that was given, as plain values."""
        epoch, given = self._place
        place = {"epoch": epoch, "batches": given, "crop_seed": self._crop_seed}
        return {**place, **self._settings(), "format": 2, **self._epochs.state(epoch, given)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict()` of any rank, without decoding the batches before it."""
        if not isinstance(state, Mapping) or not state.keys() >= _STATE_1:
            raise Error("This is no state of a Loader. Pass what loader.state_dict() gave.")
        if state.get("format", 1) not in (1, 2):
            raise Error(
                f"The state has format {state['format']}, and this rayimg knows 1 and 2. Upgrade rayimg."
            )
        state = self._epochs.upgraded(state)
        for name, ours in self._settings().items():
            if (theirs := state.get(name)) != ours:
                other = _OTHER.get(name, f"Loader, with {name}={theirs} and not {ours}")
                raise Error(
                    f"The state is of another {other}, so its place means nothing here. "
                    "Make the Loader as before, or choose an epoch with set_epoch."
                )
        self._place = [
            checks.whole_number(f"The state's {name}", state[name], 0) for name in ("epoch", "batches")
        ]
        self._crop_seed = checks.whole_number("The state's crop_seed", state["crop_seed"], 0)
        self._has_begun = self._epoch_was_set = False
        self._epochs.resume(state)

    def _settings(self) -> dict[str, Setting]:
        """Give what a place depends on."""
        return {
            "batch_size": self._batching.batch_size,
            "world_size": self._batching.ranks,
            "drop_last": self._batching.drop_last,
            "shuffle": self._shuffle,
            "epoch_rows": self._epoch_rows,
            **self._epochs.settings(),
        }

    def _batches(self, place: list[int]) -> Generator[Batch]:
        (epoch, first), seed = place, self._shuffle or 0
        reader = PartReader(self._maker, self._job, epoch, self._crop_seed)
        runs = self._epochs.runs(epoch, first)
        with closing(batches(runs, reader, self._batching, [seed, epoch, self._rank], first)) as made:
            while batch := [*islice(made, 1)]:
                place[1] += 1
                yield batch.pop()  # not held here, so that its memory is free once the caller drops it
