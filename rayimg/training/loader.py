"""Training batches, epoch after epoch, decoded ahead on threads in this process."""

from __future__ import annotations

import secrets
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from operator import length_hint
from typing import Any, Literal, Unpack

from rayimg import checks
from rayimg.core.cropping import with_own_crops
from rayimg.errors import Error
from rayimg.features.tiles.grid import Tiles
from rayimg.job import Job, Source, prepare, spells_out_options
from rayimg.keywords import Keywords
from rayimg.pixels.crop import RandomCrop, RandomFit, View
from rayimg.training.arguments import loader_options
from rayimg.training.augment import Augment, Augmenter
from rayimg.training.batches import Batch, BatchMaker, Normalization
from rayimg.training.buckets import checked_buckets, sort_into_buckets
from rayimg.training.class_folders import refuse_empty_classes
from rayimg.training.deferred import DeferredEpochs
from rayimg.training.epochs import Epochs, Setting
from rayimg.training.listed import ListedEpochs, images_of, with_layout
from rayimg.training.order import Batching, Order
from rayimg.training.parts import PartReader
from rayimg.training.passes import Pass, batches
from rayimg.training.ranks import NO_RANK, NO_WORLD_SIZE, rank_and_size, refuse_in_group
from rayimg.training.shared import check_mask_names, class_names
from rayimg.training.streamed import StreamedEpochs, streamed_classes
from rayimg.training.views import checked_views
from rayimg.training.weights import weights_of

_STATE_1 = {"epoch", "batches", "crop_seed", "dataset", "batch_size", "world_size", "drop_last", "shuffle"}
_OTHER = {
    "dataset": "dataset",
    "parts": "Loader, with other `tiles`, `series` or `column`",
    "weights": "Loader, with other `weights`",
    "bucket_rows": "Loader, whose `buckets` held other rows",
}


class Loader:
    """A loader gives batches for training. Each pass over it is the next epoch, with new crops.

    >>> imagenet = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    >>> options = dict(size=224, mode="RGB", fit=rayimg.RandomCrop(), normalize=imagenet)
    >>> loader = rayimg.Loader("photos", batch_size=16, shuffle=True, **options)
    >>> batch = next(iter(loader))
    >>> batch["image"].shape, batch["label_id"].shape, loader.classes[0]
    ((16, 3, 224, 224), (16,), 'circle')

    A batch is a dict of `image`, `label_id`, any `mask`, `boxes` and `box_label_ids`, and each of `columns`.
    The loader takes the sources and options of `rayimg.read`, and these.

    Args:
        normalize: (mean, std) gives float32 `(value / 255 - mean) / std`. A `rayimg.Normalize` scales pixels
            of any type in their own units.
        columns: More columns to put in each batch.
        rank, world_size: This process's share of the rows. `rank="auto"` takes both from torch.distributed.
        drop_last: Give only full batches.
        epoch_rows: The rows of an epoch, over all ranks. Streamed shards need it for `len` and for ranks.
        augment: `augment(sample, rng)` changes a whole sample and returns it, in the loader's threads.
        views: Named `rayimg.View`s, which give several crops of one decode, in place of `size` and `fit`.
        weights: A column to draw the rows by, or "balanced" for equally likely classes.
        buckets: Sizes to choose among by aspect ratio, in place of `size`.
        tensors: "numpy" or "torch".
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
        augment: Augment | None = None,
        views: Mapping[str, View] | None = None,
        weights: str | None = None,
        buckets: Sequence[tuple[int, int]] | None = None,
        tensors: Literal["numpy", "torch"] = "numpy",
        **options: Unpack[Keywords],
    ) -> None:
        self._rank, ranks = rank_and_size(rank, world_size)
        self._batching = Batching(
            checks.whole_number("batch_size", batch_size), ranks, checks.flag("drop_last", drop_last)
        )
        self._epoch_rows = None if epoch_rows is None else checks.whole_number("epoch_rows", epoch_rows)
        views = {} if views is None else checked_views(views)
        self._augment, self._buckets = augment, () if buckets is None else checked_buckets(buckets)
        checked = loader_options(options, augment, views, weights, self._buckets)
        self._maker = BatchMaker(checked, normalize, columns, tensors, views, augment is not None)
        self._shuffle = 0 if checked.shuffle is True else checked.shuffle
        self._given_tiles = checked.tiles  # the job's may instead stand for the regions of a table
        self._needs_rank = checked.shuffle is not None and rank is NO_RANK and world_size is NO_WORLD_SIZE
        if self._needs_rank:
            refuse_in_group()
        job = prepare(source, checked.changed(shuffle=None), counted=True, rereads=epoch_rows is None)
        refuse_empty_classes(source, job)
        check_mask_names(job)
        self._as_given = (source, checked.changed(shuffle=None)) if job.spec.layout else None
        self._epochs: Epochs
        if job.streamed:
            self._epochs = StreamedEpochs(job, self._batching, self._rank, self._shuffle, self._epoch_rows)
            self._job = replace(job, spec=self._maker.spec(job.spec, job.options))
        elif job.deferred and self._epoch_rows:
            self.classes = class_names(job.samples)
            self._job = replace(job, spec=self._maker.spec(job.spec, job.options))
            self._epochs = DeferredEpochs(
                self._job, self._batching, self._rank, self._shuffle, self._epoch_rows
            )
        else:
            self.classes = class_names(job.samples)
            spec = self._maker.spec(job.spec, job.options)
            job = replace(job, samples=with_own_crops(images_of(job)) if views else images_of(job), spec=spec)
            by_row = None if weights is None else weights_of(job.samples, weights)
            self._job, in_buckets = sort_into_buckets(job, self._buckets) if self._buckets else (job, None)
            order = Order(
                len(job.samples), self._batching, self._shuffle, self._epoch_rows, by_row, in_buckets
            )
            self._epochs = ListedEpochs(self._job, order, self._rank)
        own_seed = checked.fit.seed if isinstance(checked.fit, RandomFit) else 0
        if any(isinstance(one.fit, RandomCrop) and one.fit.seed is None for one in views.values()):
            own_seed = None
        self._crop_seed = secrets.randbits(63) if own_seed is None else own_seed
        self._place = [0, 0]  # the epoch and the number of its batches that were given
        self._has_begun = False  # whether a pass has started from that place
        self._epoch_was_set = False  # if not, a place at an epoch's end stands for the next one's start

    @cached_property
    def classes(self) -> list[str]:
        """The name of each label's id."""
        return streamed_classes(self._job)

    def __len__(self) -> int:
        return len(self._epochs)

    def __bool__(self) -> bool:
        """`if loader:` must also work for a streamed source, which may have no length."""
        return length_hint(self._epochs, 1) > 0

    def __repr__(self) -> str:
        return f"<Loader of {self._epochs}>"

    def __iter__(self) -> Iterator[Batch]:
        if self._needs_rank:  # the group may be newer than the Loader
            refuse_in_group()
        epoch, given = self._place
        if self._has_begun or (not self._epoch_was_set and self._epochs.is_over(epoch, given)):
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
        if "format" not in state and self._as_given and state["dataset"] != self._settings()["dataset"]:
            state = with_layout(state, *self._as_given, self._job)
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

    def _for_stitching(self) -> tuple[Job, BatchMaker, int, Tiles | None]:
        """Give what `stitch` reads with. The batches must show each row once, in order and unchanged."""
        unfit = {
            "`shuffle`": self._shuffle is not None,
            "several ranks": self._batching.ranks > 1,
            "drop_last=True": self._batching.drop_last,
            "`epoch_rows`": self._epoch_rows,
            "`augment`": self._augment is not None,
            "`views`": self._maker.views,
            "`buckets`": self._buckets,
        }
        if cause := next((name for name, is_given in unfit.items() if is_given), None):
            raise Error(
                f"stitch needs every part of each picture once, in order and in its place, and this Loader "
                f"has {cause}. Make one without."
            )
        return self._job, self._maker, self._batching.batch_size, self._given_tiles

    def _settings(self) -> dict[str, Setting]:
        """Give what a place depends on."""
        return {
            "batch_size": self._batching.batch_size,
            "world_size": self._batching.ranks,
            "drop_last": self._batching.drop_last,
            "shuffle": self._shuffle,
            "epoch_rows": self._epoch_rows,
            "buckets": ", ".join(f"{height}x{width}" for height, width in self._buckets) or None,
            **self._epochs.settings(),
        }

    def _batches(self, place: list[int]) -> Generator[Batch]:
        (epoch, first), seed = place, self._shuffle or 0
        augmenter = None if self._augment is None else Augmenter(self._augment, self._maker, seed, epoch)
        reader = PartReader(self._maker, self._job, epoch, self._crop_seed, augmenter)
        runs = self._epochs.runs(epoch, first)
        with closing(batches(runs, reader, self._batching, [seed, epoch, self._rank], first)) as made:
            while batch := [*islice(made, 1)]:
                place[1] += 1
                yield batch.pop()  # not held here, so that its memory is free once the caller drops it
