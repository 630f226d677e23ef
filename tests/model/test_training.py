"""Views, buckets, weights and `augment` give the model's rows."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st

import rayimg
from tests.model.cases import cases, examples, sizes, stacking
from tests.model.test_loader import batching, columns_for, place_of, rows_in, store

pytestmark = pytest.mark.filterwarnings("ignore")
skipping = stacking | {"on_error": st.just("skip")}
plain_fits = st.sampled_from(["stretch", "crop", "pad"])


def inverted(sample, rng):
    np.invert(sample["image"], out=sample["image"])
    return sample


@examples(25, case=cases(**skipping), batching=batching)
def test_augment_gets_the_whole_sample(new_place, case, batching):
    source, options, _, samples, _ = store(case, new_place(), batching)
    for batch in rayimg.Loader(source, augment=inverted, columns=columns_for(options), **batching, **options):
        for row in rows_in(batch | {"image": ~batch["image"]}):
            place_of(row, samples, options)


@examples(
    25,
    case=cases(without=["masks", "boxes"], **skipping | {"fit": plain_fits}),
    batching=batching,
    other=sizes,
)
def test_each_view_is_as_its_size_and_fit(new_place, case, batching, other):
    source, options, _, samples, _ = store(case, new_place(), batching)
    views = {"a": rayimg.View(options.pop("size"), options.pop("fit"), 2), "b": rayimg.View(other)}
    for batch in rayimg.Loader(source, views=views, columns=columns_for(options), **batching, **options):
        crops = {name: batch.pop(name) for name in views}
        for name, view in views.items():
            for row in rows_in(batch | {"image": crops[name][-1]}):
                place_of(row, samples, options | {"size": view.size, "fit": view.fit})


@examples(30, case=cases(**skipping), buckets=st.lists(sizes, min_size=1, max_size=3), weighted=st.booleans())
def test_each_picture_is_in_its_nearest_bucket(new_place, case, buckets, weighted):
    source, options, _, samples, sound = store(
        case, new_place(), {"batch_size": 2, "world_size": 1, "drop_last": False}
    )
    weighted = weighted and "shuffle" in options and any(one.columns["label"] for one in samples)
    own = options | {"size": None, "buckets": buckets, "weights": "balanced" if weighted else None}
    seen = set()
    for batch in rayimg.Loader(source, 2, columns=columns_for(options), **own):
        size = batch["image"].shape[-2:]
        for row in rows_in(batch):
            seen.add(place := place_of(row, samples, options | {"size": size}))
            left, top, right, bottom = samples[place].tile or (0, 0, *samples[place].picture.image.size)
            off = {one: abs(math.log(one[0] / one[1] * (right - left) / (bottom - top))) for one in buckets}
            assert off[size] == pytest.approx(min(off.values()))
    assert weighted or seen == sound
