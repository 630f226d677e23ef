"""Running `augment` on whole samples. It follows the reading, so it sees any column as a batch would."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from hashlib import shake_128
from typing import Any, Self, cast

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from rayimg.core.assemble import Rows
from rayimg.core.policy import ErrorPolicy
from rayimg.core.samples import Sample, SampleTable
from rayimg.errors import BadFile, Error, Unusable, check_machine
from rayimg.table import columns
from rayimg.table.arrays import arrays
from rayimg.threads import Pool
from rayimg.training import returned
from rayimg.training.batches import BatchMaker, Part
from rayimg.training.loose import Loose
from rayimg.training.returned import Item
from rayimg.training.tensors import NO_MASK, Stack, too_many_channels
from rayimg.training.views import ViewOutput, crops_of, stacked_views, view_stacks

Augment = Callable[[Item, np.random.Generator], Mapping[str, Any]]
_PLACE = "rayimg.place"
_TASKS_A_THREAD = 2


def with_places(table: SampleTable, places: np.ndarray) -> SampleTable:
    return replace(table, columns=table.columns.append_column(_PLACE, columns.numbers(places)))


class _Seeds(ISpawnableSeedSequence):
    """A hash of a key. NumPy's own SeedSequence would cost a twentieth of decoding a photo."""

    def __init__(self, key: bytes) -> None:
        self._key, self._children = key, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        return np.frombuffer(shake_128(self._key).digest(8 * n_words), dtype, n_words)

    def spawn(self, n_children: int) -> list[Self]:
        first, self._children = self._children, self._children + n_children
        return [type(self)(b"%s/%d" % (self._key, child)) for child in range(first, self._children)]


class Augmenter:
    """For one epoch."""

    def __init__(self, function: Augment, maker: BatchMaker, seed: int, epoch: int) -> None:
        self.function, self.maker, self._seed, self._epoch = function, maker, seed, epoch

    def rng(self, place: int, crop: int) -> np.random.Generator:
        seeds = _Seeds(b"%d/%d/%d/%d" % (self._seed, self._epoch, place, crop))
        return np.random.Generator(np.random.PCG64(cast(np.random.SeedSequence, seeds)))

    def parts(self, found: Iterator[Rows], policy: ErrorPolicy, threads: int | None) -> Generator[Part]:
        """Work one batch ahead, so that the threads are busy while the caller trains."""
        process, waiting = os.getpid(), list[_Work]()
        with Pool(threads) as pool:
            while True:
                try:
                    waiting.append(_Work(self, next(found), pool))
                except StopIteration:
                    break
                except Exception:
                    if waiting and os.getpid() == process:  # the batch before the failure is sound
                        yield from waiting.pop().finished(policy)
                    raise
                if len(waiting) > 1:
                    yield from waiting.pop(0).finished(policy)
            if waiting:
                yield from waiting.pop().finished(policy)


class _Work:
    """One batch, which the threads begin to augment at once."""

    def __init__(self, augmenter: Augmenter, rows: Rows, pool: Pool) -> None:
        self._augmenter, self._maker, self._rows, self._pool = augmenter, augmenter.maker, rows, pool
        maker, count = augmenter.maker, len(rows.samples)
        values = {name: maker.values(name, one) for name, one in maker.columns_of(rows).items()}
        self._dtypes = {name: one.dtype for name, one in values.items() if isinstance(one, np.ndarray)}
        self._given = {
            name: one.tolist() if isinstance(one, np.ndarray) and one.ndim == 1 else one
            for name, one in values.items()
        }
        self._pixels = rows.outputs[maker.view_pixels or maker.loose_pixels]
        self._masks = arrays(one.make(rows, one.field)) if (one := maker.mask_column) else None
        self._places = rows.listed(_PLACE).to_pylist()
        if maker.views:
            self._stacks = view_stacks(maker.views, maker.tensors, rows.samples)
        else:
            self._stacks = {name: one.start(rows.samples) for name, one in maker.tensors.items()}
        self._items: list[Item] = [{}] * count
        tasks = min(count, _TASKS_A_THREAD * pool.threads)
        self._tasks = [
            pool.submit(self._fill, range(count * at // tasks, count * (at + 1) // tasks))
            for at in range(tasks)
        ]

    def finished(self, policy: ErrorPolicy) -> Iterator[Part]:
        """Give the rows that are still sound, if any are."""
        for task in self._tasks:
            task.result()
        table, samples = self._rows.table, self._rows.samples
        policy.apply(table, [one for one in samples if one.fault])
        if not (sound := [row for row, one in enumerate(samples) if not one.fault]):
            return
        stacked = {name: self._stacked(name, stack, sound) for name, stack in self._stacks.items()}
        items = [self._items[row] for row in sound]
        yield Part(table, [samples[row] for row in sound], stacked, {}, items, self._dtypes)

    def _stacked(self, name: str, stack: Stack, rows: Sequence[int]) -> np.ndarray:
        try:
            if views := self._maker.views:
                return stacked_views(stack, views[name].count, rows)
            return stack.stacked(rows)[:, 0] if name == "mask" else stack.stacked(rows)
        except Error as error:
            raise _unbatched("image" if self._maker.views else name, error) from None

    def _fill(self, rows: range) -> None:
        augment = self._augment_views if self._maker.views else self._augment
        crops = range(len(crops_of(self._maker.views)) or 1)
        # Python runs faster in one go than between pictures, which drive its code out of the cache.
        rngs = [[self._augmenter.rng(self._places[row], crop) for crop in crops] for row in rows]
        given = [{name: one[row] for name, one in self._given.items()} for row in rows]
        for row, values, own in zip(rows, given, rngs, strict=True):
            if self._pool.stopped:
                return
            sample = self._rows.samples[row]
            try:
                item = augment(row, sample, values, own)
                self._items[row] = {
                    key: one if one is values.get(key) else returned.kept(key, one)
                    for key, one in item.items()
                }
            except BadFile as fault:
                sample.fault = fault

    def _augment(self, row: int, sample: Sample, values: Item, rngs: list[np.random.Generator]) -> Item:
        given = {"image": cast(Loose, self._pixels).images.pop(self._rows.places[row]), **values}
        if self._masks:
            if (mask := self._masks[row]) is None:
                raise Unusable(NO_MASK)
            if mask.shape[-1] > 1:
                raise Unusable(f"its mask cannot be used: {too_many_channels(mask.shape[-1])}")
            given["mask"] = mask[..., 0].copy()
        item = self._call(given, rngs[0])
        self._put("image", "image", row, sample, item.pop("image"))
        if self._masks:
            self._put("mask", "mask", row, sample, item.pop("mask")[..., None])
        return item

    def _augment_views(self, row: int, sample: Sample, values: Item, rngs: list[np.random.Generator]) -> Item:
        rows, first = self._rows, None
        images = cast(ViewOutput, self._pixels).loose.pop(rows.places[row])
        for (name, number), image, rng in zip(crops_of(self._maker.views), images, rngs, strict=True):
            item = self._call({"image": image, "view": name, **deepcopy(values)}, rng)
            self._put("image", name, number * len(rows.samples) + row, sample, item.pop("image"))
            del item["view"]
            first = first or item
            for key, one in item.items():
                if one is not first[key] and not _are_equal(one, first[key]):
                    raise returned.wrong(
                        key, "differently for two views", "They share it, so change only 'image'"
                    )
        return first or values

    def _call(self, given: Item, rng: np.random.Generator) -> Item:
        try:
            result = self._augmenter.function(dict(given), rng)
        except Exception as error:
            check_machine(error)
            raise Unusable(f"`augment` raised {type(error).__name__}: {error}") from error
        return returned.checked(result, given, not self._maker.views, self._maker.by_box)

    def _put(self, key: str, name: str, place: int, sample: Sample, pixels: np.ndarray) -> None:
        try:
            self._maker.tensors[name].put(self._stacks[name], place, sample, pixels)
        except Error as error:
            raise _unbatched(key, error) from None


def _unbatched(key: str, error: Error) -> Error:
    return Error(f"The {key!r} that `augment` returned cannot be batched. {error}")


def _are_equal(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    return repr(first) == repr(second)  # which holds of NaNs too
