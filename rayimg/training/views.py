"""Several crops of each picture, from one decode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rayimg import checks
from rayimg._native.library import address
from rayimg.core.cropping import RandomCropper
from rayimg.core.pictures import Picture
from rayimg.core.plan import NO_PLAN, Plan, Planner
from rayimg.core.products import Output, Product, Transformed
from rayimg.core.render import most_reduced, render_into
from rayimg.core.render_chunks import Rooms, render_views, takes_chunks
from rayimg.core.samples import InputType, Sample, SampleTable
from rayimg.formats.codec import LevelPixels, Reduced
from rayimg.pixels.crop import RandomCrop, View
from rayimg.training.tensors import Stack, Tensor

Views = Mapping[str, View]


def checked_views(given: object) -> Views:
    items = list(given.items()) if isinstance(given, Mapping) else []
    if not items or not all(isinstance(name, str) and isinstance(view, View) for name, view in items):
        raise checks.refuse("views", given, 'a dict of names and Views, such as {"global": rayimg.View(224)}')
    return dict(items)


def crops_of(views: Views) -> list[tuple[str, int]]:
    """List a picture's crops, each as its view's name and its number within that view."""
    return [(name, number) for name, view in views.items() for number in range(view.count)]


class _Planned(NamedTuple):
    plans: dict[str, Plan]
    croppers: list[RandomCropper | None]  # for each crop


class ViewPlans(InputType[None]):
    """It plans each view of a sample, for one epoch. `seed` serves the crops that have none."""

    name = "rayimg.views"

    def __init__(self, views: Views, epoch: int, seed: int) -> None:
        self._views, self._epoch, self._seed = views, epoch, seed
        self._planners: dict[str, Planner] = {}
        self._croppers: list[RandomCropper | None] = []

    def for_pass(self, table: SampleTable) -> Self:
        bound, fits = copy(self), [self._views[name].fit for name, _ in crops_of(self._views)]
        bound._croppers = [
            RandomCropper(replace(fit, seed=self._seed) if fit.seed is None else fit, self._epoch, table, at)
            if isinstance(fit, RandomCrop)
            else None
            for at, fit in enumerate(fits)
        ]
        return bound

    def join(self, sample: Sample, value: None, planner: Planner) -> _Planned:
        self._planners = self._planners or {
            name: Planner(replace(planner.spec, size=view.size, fit=view.fit), planner.share)
            for name, view in self._views.items()
        }
        plans = {name: one.plan(sample.image.header) for name, one in self._planners.items()}
        return _Planned(plans, self._croppers)


class ViewPixels(Product):
    """Each view as a stack of `tensors`, crop after crop. Without `stacks`, the crops stay loose arrays."""

    def __init__(
        self, views: Views, tensors: Mapping[str, Tensor], transformed: Transformed | None, stacks: bool
    ) -> None:
        self.views, self.tensors, self.transformed, self.stacks = views, tensors, transformed, stacks
        self.is_unbounded = transformed is not None

    def start(self, samples: Sequence[Sample]) -> ViewOutput:
        return ViewOutput(self, samples)


class ViewOutput(Output):
    def __init__(self, product: ViewPixels, samples: Sequence[Sample]) -> None:
        self._product, self._samples, self._crops = product, samples, crops_of(product.views)
        has_rooms = all(tensor.always_has_rooms for tensor in product.tensors.values())
        # Then the decoder writes into the stacks.
        self._is_direct = product.stacks and has_rooms and not product.transformed
        self._waiting: dict[int, Sequence[Sample]] = {}  # each crop as a sample of its own, by place
        self.loose: dict[int, Sequence[np.ndarray]] = {}  # the pixels of each crop, by place
        self.stacks = view_stacks(product.views, product.tensors, samples)

    def fill_together(self, start: int, stop: int) -> Iterable[int]:
        samples = self._samples[start:stop]
        crops = self._planned(samples)
        left: Sequence[int] = range(len(samples))
        if crops and any(map(takes_chunks, samples)):
            left = self._render_together(crops, start)
            for sample, first in zip(samples, crops[0], strict=True):
                sample.fault = sample.fault or first.fault
        left = left if self._is_direct else range(len(samples))
        self._waiting |= {start + at: [one[at] for one in crops] for at in left}
        return [start + at for at in left]

    def _planned(self, samples: Sequence[Sample]) -> list[list[Sample]]:
        """Give, for each crop, a sample for each picture."""
        found: list[_Planned | None] = [None if one.fault else one.others[ViewPlans.name] for one in samples]
        if not (sound := next(filter(None, found), None)):
            return []
        crops = []
        for (name, _), cropper in zip(self._crops, sound.croppers, strict=True):
            crop = [
                Sample(one.index, one.image, planned.plans[name] if planned else NO_PLAN, one.fault)
                for one, planned in zip(samples, found, strict=True)
            ]
            if cropper:
                cropper.apply(crop)
            crops.append(crop)
        return crops

    def _render_together(self, crops: list[list[Sample]], start: int) -> list[int]:
        if self._is_direct:
            rooms = [
                self._product.tensors[name].rooms(
                    self.stacks[name], number * len(self._samples) + start, crop
                )
                for (name, number), crop in zip(self._crops, crops, strict=True)
            ]
            return render_views(crops, list(filter(None, rooms)))
        arrays = [[np.empty(*one.plan.layout) for one in crop] for crop in crops]
        left = render_views(crops, [Rooms(list(map(address, some)), some.__getitem__) for some in arrays])
        done = set(range(len(crops[0]))).difference(left)
        self.loose |= {start + at: [some[at] for some in arrays] for at in done}
        return left

    def fill(self, place: int, sample: Sample) -> None:
        product, crops = self._product, self._waiting.pop(place)
        images = self.loose.pop(place, None) or _rendered(sample, crops)
        if product.transformed:
            images = list(map(product.transformed.value, crops, images))
        if not product.stacks:
            self.loose[place] = images
            return
        for (name, number), crop, image in zip(self._crops, crops, images, strict=True):
            product.tensors[name].put(self.stacks[name], number * len(self._samples) + place, crop, image)

    def array(self, places: Sequence[int]) -> pa.Array:
        raise TypeError("views are no column")


def view_stacks(views: Views, tensors: Mapping[str, Tensor], samples: Sequence[Sample]) -> dict[str, Stack]:
    """Give room for the first crop of every sample, then for the second, and so on."""
    return {name: tensors[name].start([*samples] * view.count) for name, view in views.items()}


def stacked_views(stack: Stack, count: int, places: Sequence[int]) -> np.ndarray:
    """Give the crops of the samples at `places` as (N, count, …), stored crop after crop."""
    rows = len(stack.samples) // count
    stacked = stack.stacked([number * rows + place for number in range(count) for place in places])
    return stacked.reshape(count, len(places), *stacked.shape[1:]).swapaxes(0, 1)


def _rendered(sample: Sample, crops: Sequence[Sample]) -> list[np.ndarray]:
    """Give the pixels that `render_views` would, for any picture."""
    plans, stored = [one.plan for one in crops], sample.stored
    picture = _DecodedOnce(sample.image, plans)
    if regrid := plans[0].regrid:
        stored, plans = regrid(sample.image, stored, None), [replace(one, regrid=None) for one in plans]
    images = [np.empty(*plan.layout) for plan in plans]
    for plan, image in zip(plans, images, strict=True):
        crop = Sample(sample.index, picture, plan)
        crop.stored = stored
        render_into(crop, image)
    return images


class _DecodedOnce(Picture):
    """A picture that is decoded at the one scale that serves all of some plans."""

    def __init__(self, picture: Picture, plans: Sequence[Plan]) -> None:
        self._picture, self.header = picture, picture.header
        self._most_reduced = 1 if plans[0].regrid else min(map(most_reduced, plans))
        self._least_scale = min(min(one.placement.scale) if one.placement else 1 for one in plans)
        self._whole: np.ndarray | None = None
        self._reduced: Reduced | None = None
        self._level: LevelPixels | None = None

    def decode(self) -> np.ndarray:
        if self._whole is None:
            self._whole = self._picture.decode()
        return self._whole

    def decode_reduced(self, most: float) -> Reduced | None:
        if self._reduced is None and self._most_reduced >= 2:
            self._reduced = self._picture.decode_reduced(self._most_reduced)
        return self._reduced

    def decode_level(self, most: float, nearest: bool) -> LevelPixels:
        self._level = self._level or self._picture.decode_level(max(1, self._least_scale), nearest)
        return self._level

    def to_display(self, array: np.ndarray, window: tuple[float, float] | None) -> np.ndarray | None:
        return self._picture.to_display(array, window)
