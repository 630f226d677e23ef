"""Training batches, epoch after epoch, decoded ahead on threads in this process."""

from __future__ import annotations

import hashlib
import re
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow.compute as pc

from rayimg import checks
from rayimg.crops import RandomCrop
from rayimg.errors import Error, NotAnImage, redact, warn
from rayimg.formats.signatures import IMAGE_SUFFIXES, promises_image
from rayimg.options import Keywords, Source, spells_out_options
from rayimg.outputs.batches import BatchMaker, Normalization
from rayimg.outputs.training import class_names, places_with_rows, training_options
from rayimg.pipeline.job import Job, prepare
from rayimg.pipeline.policy import ErrorPolicy
from rayimg.pipeline.samples import Files, SampleTable
from rayimg.pipeline.shard import read_shard
from rayimg.sources.entries import as_mask
from rayimg.sources.lister import no_images


class Loader:
    """Batches for training: dicts of `image`, `label_id`, any `mask` and `boxes`, and each of `columns`.

    It takes the sources and options of `rayimg.read`. `image` is (N, C, H, W); with `normalize=(mean, std)`
    it is float32 `(value / 255 - mean) / std`. Each pass is the next epoch, with new crops and, if `shuffle`
    gives a seed, a new order. Each of `world_size` ranks gets its own rows, in `len(loader)` batches.
    """

    @spells_out_options()
    def __init__(
        self,
        source: Source,
        batch_size: int = 256,
        *,
        normalize: Normalization | None = None,
        columns: str | Sequence[str] | None = None,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        tensors: Literal["numpy", "torch"] = "numpy",
        **options: Unpack[Keywords],
    ) -> None:
        self._batch_size = checks.whole_number("batch_size", batch_size)
        self._rank, self._ranks = (
            checks.whole_number("rank", rank, 0),
            checks.whole_number("world_size", world_size),
        )
        if rank >= world_size:
            raise Error(f"rank={rank} is outside world_size={world_size}. Ranks count from 0.")
        self._drop_last = checks.flag("drop_last", drop_last)
        checked = training_options("Loader", options)
        self._maker = BatchMaker(checked, normalize, columns, tensors)
        self._shuffle = checked.shuffle
        job = prepare(source, replace(checked, shuffle=None))
        self._job = replace(job, samples=_images_of(job), spec=self._maker.spec(job.spec))
        self.classes: list[str] = class_names(job.samples)
        if drop_last and not len(self) and len(job.samples):
            raise Error(
                f"{job.samples.source} has {len(self._job.samples):,} images, too few for one batch of "
                f"{batch_size} on each of {world_size} ranks. Lower batch_size, or drop drop_last=True."
            )
        own_seed = checked.fit.seed if isinstance(checked.fit, RandomCrop) else 0
        self._crop_seed = secrets.randbits(63) if own_seed is None else own_seed
        self._place = [0, 0]  # the epoch and the number of its batches that were given
        self._has_begun = False  # whether a pass has started from that place
        self._epoch_was_set = False  # if not, a place at an epoch's end stands for the next one's start

    def __len__(self) -> int:
        rows, step = len(self._job.samples), self._ranks * self._batch_size
        return rows // step if self._drop_last else -(-rows // step)

    def __repr__(self) -> str:
        return f"<Loader of {len(self._job.samples):,} images, in {len(self):,} batches for this rank>"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, given = self._place
        if self._has_begun or (given >= len(self) > 0 and not self._epoch_was_set):
            epoch, given = epoch + 1, 0
        self._place, self._has_begun, self._epoch_was_set = [epoch, given], True, False
        return self._batches(self._place)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded state keeps its place if that is in this epoch."""
        epoch = checks.whole_number("epoch", epoch, 0)
        if self._has_begun or epoch != self._place[0]:
            self._place = [epoch, 0]
        self._has_begun, self._epoch_was_set = False, True

    def state_dict(self) -> dict[str, int | str | bool | None]:
        """The place after the last batch that was given, as plain values."""
        epoch, given = self._place
        return {"epoch": epoch, "batches": given, "crop_seed": self._crop_seed, **self._settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict()` of any rank, without decoding the batches before it."""
        if not isinstance(state, Mapping) or not state.keys() >= self.state_dict().keys():
            raise Error("This is no state of a Loader. Pass what loader.state_dict() gave.")
        for name, ours in self._settings().items():
            if state[name] != ours:
                other = (
                    "dataset" if name == "dataset" else f"Loader, with {name}={state[name]} and not {ours}"
                )
                raise Error(
                    f"The state is of another {other}, so its place means nothing here. "
                    "Make the Loader as before, or choose an epoch with set_epoch."
                )
        self._place = [
            checks.whole_number(f"The state's {name}", state[name], 0) for name in ("epoch", "batches")
        ]
        self._crop_seed = checks.whole_number("The state's crop_seed", state["crop_seed"], 0)
        self._has_begun = self._epoch_was_set = False

    def _settings(self) -> dict[str, int | str | bool | None]:
        """What a place depends on."""
        return {
            "dataset": self._fingerprint,
            "batch_size": self._batch_size,
            "world_size": self._ranks,
            "drop_last": self._drop_last,
            "shuffle": self._shuffle,
        }

    @cached_property
    def _fingerprint(self) -> str:
        digest, listed = hashlib.sha256(), self._job.samples.columns
        for start in range(0, len(listed), 1 << 16):
            part = listed.slice(start, 1 << 16)
            digest.update(repr([part[name].to_pylist() for name in ("id", "path", "label_id")]).encode())
        if listed["path"].null_count:  # bytes in memory have nothing else to tell them by
            digest.update(self._job.samples.inputs["image"].files.numbers("size").tobytes())
        return digest.hexdigest()[:32]

    def _rows(self, epoch: int) -> np.ndarray:
        """This rank's samples for an epoch, in order."""
        samples = self._job.samples
        order = (
            np.arange(len(samples)) if self._shuffle is None else samples.permutation(self._shuffle, epoch)
        )
        each = len(self) * self._batch_size if self._drop_last else -(-len(order) // self._ranks)
        return np.resize(order, each * self._ranks)[self._rank :: self._ranks]

    def _batches(self, place: list[int]) -> Iterator[dict[str, Any]]:
        (epoch, first), spec = place, self._job.spec
        if isinstance(crop := spec.plan.fit, RandomCrop):
            spec = replace(
                spec, plan=replace(spec.plan, fit=replace(crop, seed=self._crop_seed), epoch=epoch)
            )
        samples = self._job.samples.take(self._rows(epoch)[first * self._batch_size :])
        policy = _Policy(samples, spec.on_error)
        found = read_shard(samples, spec, self._job.storage(), policy, self._batch_size, sys.maxsize)
        with closing(found):
            rows = None
            for number in range(len(self) - first):
                rows = rows or next(found, None)
                if rows and rows.samples[0].index // self._batch_size == number:
                    batch, rows = [self._maker.batch(rows)], None
                else:  # every one of its files was bad
                    batch = [self._maker.empty_batch()]
                if len(batch[0]["label_id"]) < min(
                    self._batch_size, len(samples) - number * self._batch_size
                ):
                    policy.report_once(warn)
                place[1] += 1
                yield batch.pop()  # not held here, so that its memory is free once the caller drops it
            next(found, None)
        policy.report(warn)


class _Policy(ErrorPolicy):
    _has_warned = False

    def pass_over(self, index: int, other: NotAnImage) -> None:
        raise Error(f"{redact(self._table.name_of(index))} is no longer an image. Make the Loader again.")

    def report_once(self, say: Callable[[str], object]) -> None:
        """Warn at an epoch's first short batch, since the pass may be abandoned. Later ones are counted."""
        if not self._has_warned:
            self.report(say)
            self._has_warned = True
            self._examples.clear()


def _images_of(job: Job) -> SampleTable:
    """The samples that give rows. A file that is named as a picture does, so only the others are opened."""
    samples = job.samples
    if type(samples.inputs["image"]) is Files or job.options.series:
        pattern = "(?i)(?:{})$".format("|".join(map(re.escape, filter(promises_image, IMAGE_SUFFIXES))))
        doubtful = np.flatnonzero(
            as_mask(pc.invert(pc.match_substring_regex(samples.columns["path"], pattern)))
        )
        if not job.options.series:  # a cell always gives a row
            doubtful = doubtful[~samples.inputs["image"].files.are_cells[doubtful]]
    else:
        doubtful = np.empty(0, np.int64)
    if not len(doubtful):
        return samples
    checked = replace(job, samples=samples.take(doubtful), spec=replace(job.spec, on_error="record"))
    is_row = np.ones(len(samples), bool)
    is_row[doubtful] = False
    is_row[doubtful[places_with_rows(checked)]] = True
    if not is_row.any():
        raise no_images(samples.source)
    return samples.take(np.flatnonzero(is_row))
