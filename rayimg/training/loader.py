"""Training batches, epoch after epoch, decoded ahead on threads in this process."""

from __future__ import annotations

import hashlib
import re
import secrets
import sys
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Unpack

import numpy as np
import pyarrow.compute as pc

from rayimg import checks
from rayimg.core.cropping import with_other_crops
from rayimg.core.policy import ErrorPolicy
from rayimg.core.reading import read_rows
from rayimg.core.samples import Files, SampleTable
from rayimg.credentials import column_without_secrets
from rayimg.errors import BadFile, Error, NotAnImage, redact, warn
from rayimg.features.registry import Keywords
from rayimg.formats import registry
from rayimg.job import Job, Source, prepare, spells_out_options
from rayimg.pixels.crop import RandomCrop
from rayimg.sources.listing.lister import no_images
from rayimg.sources.tables.rows import mixing
from rayimg.table.columns import as_mask, edges_of
from rayimg.training.axes import WithKnownAxes
from rayimg.training.batches import BatchMaker, Normalization
from rayimg.training.class_folders import refuse_empty_classes
from rayimg.training.ranks import NO_RANK, NO_WORLD_SIZE, rank_and_size, refuse_in_group
from rayimg.training.shared import check_mask_names, class_names, places_with_rows, training_options
from rayimg.training.stand_ins import StandIns

Batch = dict[str, Any]
_STATE_1 = {"epoch", "batches", "crop_seed", "dataset", "batch_size", "world_size", "drop_last", "shuffle"}
_STATE_1_WINDOW = 128 << 20  # the bytes of Parquet that were mixed at a time
_OTHER = {"dataset": "dataset", "parts": "Loader, with other `tiles`, `series` or `column`"}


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
        tensors: Literal["numpy", "torch"] = "numpy",
        **options: Unpack[Keywords],
    ) -> None:
        self._batch_size = checks.whole_number("batch_size", batch_size)
        self._rank, self._ranks = rank_and_size(rank, world_size)
        self._drop_last = checks.flag("drop_last", drop_last)
        checked = training_options("Loader", options)
        checked = checked.changed(transform=checked.transform and WithKnownAxes(checked.transform))
        self._maker = BatchMaker(checked, normalize, columns, tensors)
        self._shuffle = checked.shuffle
        self._needs_rank = checked.shuffle is not None and rank is NO_RANK and world_size is NO_WORLD_SIZE
        if self._needs_rank:
            refuse_in_group()
        job = prepare(source, checked.changed(shuffle=None), counted=True)
        refuse_empty_classes(source, job)
        check_mask_names(job)
        self._job = replace(job, samples=_images_of(job), spec=self._maker.spec(job.spec, job.options))
        self.classes: list[str] = class_names(job.samples)
        if drop_last and not len(self) and len(job.samples):
            raise Error(
                f"{job.samples.source} has {len(self._job.samples):,} images, too few for one batch of "
                f"{batch_size} on each of {self._ranks} ranks. Lower batch_size, or drop drop_last=True."
            )
        own_seed = checked.fit.seed if isinstance(checked.fit, RandomCrop) else 0
        self._crop_seed = secrets.randbits(63) if own_seed is None else own_seed
        self._place = [0, 0]  # the epoch and the number of its batches that were given
        self._has_begun = False  # whether a pass has started from that place
        self._epoch_was_set = False  # if not, a place at an epoch's end stands for the next one's start
        self._old_epoch: int | None = None  # of a state of format 1, which keeps that format's order

    def __len__(self) -> int:
        rows, step = len(self._job.samples), self._ranks * self._batch_size
        return rows // step if self._drop_last else -(-rows // step)

    def __repr__(self) -> str:
        return f"<Loader of {len(self._job.samples):,} images, in {len(self):,} batches for this rank>"

    def __iter__(self) -> Iterator[Batch]:
        if self._needs_rank:  # the group may be newer than the Loader
            refuse_in_group()
        epoch, given = self._place
        if self._has_begun or (given >= len(self) > 0 and not self._epoch_was_set):
            epoch, given = epoch + 1, 0
        self._place, self._has_begun, self._epoch_was_set = [epoch, given], True, False
        return _Pass(self._batches(self._place))

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A loaded state keeps its place if that is in this epoch."""
        epoch = checks.whole_number("epoch", epoch, 0)
        if self._has_begun or epoch != self._place[0]:
            self._place = [epoch, 0]
        self._has_begun, self._epoch_was_set = False, True

    def state_dict(self) -> dict[str, int | str | bool | None]:
        """The place after the last batch that was given, as plain values."""
        epoch, given = self._place
        place = {"epoch": epoch, "batches": given, "crop_seed": self._crop_seed}
        return {**place, **self._settings(), "format": 2, "old_order": epoch == self._old_epoch}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a `state_dict()` of any rank, without decoding the batches before it."""
        if not isinstance(state, Mapping) or not state.keys() >= _STATE_1:
            raise Error("This is no state of a Loader. Pass what loader.state_dict() gave.")
        if state.get("format", 1) not in (1, 2):
            raise Error(
                f"The state has format {state['format']}, and this rayimg knows 1 and 2. Upgrade rayimg."
            )
        for name, ours in self._settings().items():
            # Format 1 kept the signatures of URLs in its fingerprint.
            is_old = (
                name == "dataset" and state[name] != ours and state[name] == self._digest(lambda paths: paths)
            )
            if state.get(name, ours) != ours and not is_old:
                other = _OTHER.get(name, f"Loader, with {name}={state[name]} and not {ours}")
                raise Error(
                    f"The state is of another {other}, so its place means nothing here. "
                    "Make the Loader as before, or choose an epoch with set_epoch."
                )
        self._place = [
            checks.whole_number(f"The state's {name}", state[name], 0) for name in ("epoch", "batches")
        ]
        self._crop_seed = checks.whole_number("The state's crop_seed", state["crop_seed"], 0)
        self._has_begun = self._epoch_was_set = False
        self._old_epoch = self._place[0] if state.get("old_order", True) else None

    def _settings(self) -> dict[str, int | str | bool | None]:
        """What a place depends on."""
        return {
            "dataset": self._fingerprint,
            "parts": self._parts_fingerprint,
            "batch_size": self._batch_size,
            "world_size": self._ranks,
            "drop_last": self._drop_last,
            "shuffle": self._shuffle,
        }

    @cached_property
    def _fingerprint(self) -> str:
        return self._digest(column_without_secrets)

    def _digest(self, clean: Callable[[Any], Any]) -> str:
        digest, listed = hashlib.sha256(), self._job.samples.columns
        for start in range(0, len(listed), 1 << 16):
            part = listed.slice(start, 1 << 16)
            digest.update(
                repr([clean(part[name]).to_pylist() for name in ("id", "path", "label_id")]).encode()
            )
        if listed["path"].null_count:  # bytes in memory have nothing else to tell them by
            digest.update(self._job.samples.inputs["image"].files.numbers("size").tobytes())
        return digest.hexdigest()[:32]

    @cached_property
    def _parts_fingerprint(self) -> str:
        """Tell apart rows that have the same paths, and show other parts of those files."""
        samples, tiles, digest = self._job.samples, self._job.options.tiles, hashlib.sha256()
        cells = sorted(samples.inputs["image"].files.column("column").unique().drop_null().to_pylist())
        digest.update(repr([tiles and (tiles.size, tiles.mpp), cells]).encode())
        for name in sorted({"region", "paths"} & set(samples.columns.column_names)):
            for start in range(0, len(samples), 1 << 16):
                part = column_without_secrets(samples.columns[name].slice(start, 1 << 16))
                digest.update(repr(part.to_pylist()).encode())
        return digest.hexdigest()[:32]

    def _order(self, epoch: int) -> np.ndarray:
        """Give the samples of an epoch, over all ranks."""
        if self._shuffle is None:
            return np.arange(len(self._job.samples))
        with mixing(_STATE_1_WINDOW if epoch == self._old_epoch else None):
            return self._job.samples.permutation(self._shuffle, epoch)

    def _batches(self, place: list[int]) -> Generator[Batch]:
        (epoch, first), spec, size = place, self._job.spec, self._batch_size
        if isinstance(crop := spec.plan.fit, RandomCrop):
            spec = replace(
                spec, plan=replace(spec.plan, fit=replace(crop, seed=self._crop_seed), epoch=epoch)
            )
        order, storage = self._order(epoch), self._job.storage()
        each = len(self) * size if self._drop_last else -(-len(order) // self._ranks)
        turns = np.arange(self._rank, each * self._ranks, self._ranks)[first * size :]
        laps, turns = np.divmod(turns, max(1, len(order)))  # the first rows come again to make the ranks even
        chosen = order[turns]
        samples = with_other_crops(self._job.samples.take(chosen), laps << 32)
        policy = _Policy(spec.on_error)
        stand_ins = StandIns(self._job.samples, order, spec, storage, self._maker)
        with closing(read_rows([samples], spec, storage, policy, size, sys.maxsize)) as found:
            rows = None
            for number in range(len(self) - first):
                rows, parts = rows or next(found, None), []
                if rows and rows.samples[0].index // size == number:  # else all of its files were bad
                    parts, rows = [self._maker.part(rows)], None
                own, count = chosen[number * size :][:size], len(parts[0].samples) if parts else 0
                if count < len(own):
                    policy.report_once(warn)
                    missing = size - count if self._drop_last else int(not count)
                    parts += stand_ins.draw(missing, own, [self._shuffle or 0, epoch, self._rank, place[1]])
                batch, parts = [self._maker.batch(parts)], []
                place[1] += 1
                yield batch.pop()  # not held here, so that its memory is free once the caller drops it
            next(found, None)
        policy.report(warn)


class _Pass(Iterator[Batch]):
    """A generator that has raised is simply empty afterwards, which a loop would take for the epoch's end."""

    def __init__(self, batches: Generator[Batch]) -> None:
        self._batches, self.close = batches, batches.close
        self._failure: Exception | None = None

    def __next__(self) -> Batch:
        if self._failure:
            raise self._failure
        try:
            return next(self._batches)
        except StopIteration:
            raise
        except BaseException as error:
            stopped = Error(
                "This pass was interrupted, so it lacks batches. To go on with it, call "
                "loader.load_state_dict(loader.state_dict()) and begin a new loop."
            )
            self._failure = error if isinstance(error, Exception) else stopped
            raise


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


def _images_of(job: Job) -> SampleTable:
    """The samples that give rows. A file that is named as a picture does, so only the others are opened."""
    samples = job.samples
    if type(samples.inputs["image"]) is Files or job.options.series:
        pattern = "(?i)(?:{})$".format(
            "|".join(map(re.escape, filter(registry.promises_image, registry.IMAGE_SUFFIXES)))
        )
        doubtful = np.flatnonzero(
            as_mask(pc.invert(pc.match_substring_regex(samples.columns["path"], pattern)))
        )
        if not job.options.series:  # a cell always gives a row
            doubtful = doubtful[~samples.inputs["image"].files.are_cells[doubtful]]
    elif job.options.tiles:  # a file that could not be cut has one sample, with no region
        doubtful = np.flatnonzero(~edges_of(samples.columns["region"]).any(1))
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
