"""A Loader's batches hold the model's rows, in every rank and epoch, and after resuming."""

import itertools

import numpy as np
import pytest
from hypothesis import assume
from hypothesis import strategies as st

import rayimg
from tests.model import layouts, model
from tests.model.cases import cases, examples, pixel_options_that_stack, stacking
from tests.model.compare import as_samples, check_row

pytestmark = pytest.mark.filterwarnings("ignore")
SHARDED = ("two tars", "Parquet")  # a rank gets whole shards or row groups
loader_cases = cases(on_error=st.just("skip"), **stacking)
batching = st.fixed_dictionaries(
    {"batch_size": st.integers(1, 4), "world_size": st.integers(1, 3), "drop_last": st.booleans()}
)


def columns_for(options):
    """List the columns that say which sample a row is, and how it was cropped."""
    random = isinstance(options.get("fit"), rayimg.RandomCrop)
    return ["id", "width"] + ["region"] * (random or "tiles" in options) + ["flipped"] * random


def rows_in(batch):
    rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
    for row in rows:
        row["image"] = row["image"].transpose(1, 2, 0)
        row["label_id"] = None if row["label_id"] == -1 else row["label_id"]
        row |= {"mask": row["mask"][..., None]} if "mask" in row else {}
        row |= {"region": list(row["region"])} if "region" in row else {}
    return rows


def check_batch_row(row, sample, options):
    expected = model.row(sample, options, row)
    assert {"image", "label_id", "mask", "boxes"} & set(expected) <= set(row)
    check_row(row, {name: value for name, value in expected.items() if name in row})


def place_of(row, samples, options):
    """Check a row against the sound sample that it claims to be, and return that sample's place."""
    tile = tuple(row["region"]) if "tiles" in options else None
    for place, sample in enumerate(samples):
        claimed = (sample.columns["id"], sample.picture and sample.picture.size[0], sample.tile)
        if claimed == (row["id"], row["width"], tile) and not model.is_bad(sample, options):
            check_batch_row(row, sample, options)
            return place
    raise AssertionError(f"no sound sample has the id {row['id']} and the tile {tile}")


def deal(count, batch_size, world_size, drop_last):
    """Return each rank's batches, as places in the epoch's order."""
    step = world_size * batch_size
    total = count // step * step if drop_last else -(-count // world_size) * world_size
    order = [place % count for place in range(total)]
    shares = [order[rank::world_size] for rank in range(world_size)]
    return [[share[at : at + batch_size] for at in range(0, len(share), batch_size)] for share in shares]


def store(case, place, batching):
    source, options, entries = case.store(place)
    samples = model.samples(entries, options)
    sound = {place for place, sample in enumerate(samples) if not model.is_bad(sample, options)}
    assume(sound and deal(len(samples), **batching)[0])
    return source, options, entries, samples, sound


@examples(50, case=loader_cases, batching=batching)
def test_the_ranks_share_the_rows(new_place, case, batching):
    source, options, entries, samples, sound = store(case, new_place(), batching)
    seen = []
    for rank, dealt in enumerate(deal(len(samples), **batching)):
        loader = rayimg.Loader(source, rank=rank, columns=columns_for(options), **batching, **options)
        batches = [[place_of(row, samples, options) for row in rows_in(batch)] for batch in loader]
        of_boxes = layouts.CLASSES if case.source in layouts.WITH_BOXES else []
        assert list(loader.classes) == (model.classes_of(entries, options) or of_boxes)
        assert len(loader) == len(batches) == len(dealt), f"{batches} are not as many as {dealt}"
        for batch, places in zip(batches, dealt, strict=True):
            seen += batch
            kept = [place for place in places if place in sound]
            if batching["drop_last"] or len(sound) == len(samples):
                assert len(batch) == len(places)
            if "shuffle" in options or (batching["world_size"] > 1 and case.source in SHARDED):
                assert 1 <= len(batch) <= len(places)
            elif batching["drop_last"]:
                assert set(kept) <= set(batch), f"{batch} lacks some of {kept}"
            else:
                assert batch == kept if kept else len(batch) == 1, f"{batch} is not {kept}"
    if not batching["drop_last"]:
        assert set(seen) == sound
    elif len(sound) == len(samples):
        assert len(set(seen)) == len(seen)


def as_lists(batches):
    return [
        {name: [np.asarray(each).tolist() for each in values] for name, values in batch.items()}
        for batch in batches
    ]


@examples(15, case=loader_cases, batching=batching, epoch=st.integers(0, 2), stop=st.integers(0, 5))
def test_the_state_of_one_rank_resumes_another(new_place, case, batching, epoch, stop):
    source, options, *_ = store(case, new_place(), batching)

    def loader(rank, threads):
        return rayimg.Loader(source, rank=rank, **batching, **options | {"threads": threads})

    last = batching["world_size"] - 1
    whole, stopped, resumed = loader(last, 1), loader(0, 2), loader(last, 3)
    stop %= len(whole)
    whole.set_epoch(epoch), stopped.set_epoch(epoch)
    expected = as_lists([*whole, *whole])
    assert len(list(itertools.islice(stopped, stop))) == stop
    resumed.load_state_dict(stopped.state_dict())
    assert as_lists([*resumed, *resumed]) == expected[stop:]


@examples(30, case=cases(on_error=st.just("skip")), second=pixel_options_that_stack, normalize=st.booleans())
def test_a_result_feeds_a_loader(new_place, case, second, normalize):
    source, first, _ = case.store(new_place())
    table = rayimg.read(source, **first)
    assume(len(table))
    mean, std = (
        np.array(values[: len(second["mode"])]) for values in ([0.4, 0.5, 0.6, 0.3], [0.2, 0.3, 0.25, 1])
    )
    extra = {"normalize": (tuple(mean), tuple(std))} if normalize else {}
    loader = rayimg.Loader(table, 3, column="image", columns=columns_for(second), **second, **extra)
    options = second | {name: True for name in ("masks", "boxes") if name in first}
    rows = [row for batch in loader for row in rows_in(batch)]
    for row, sample in zip(rows, as_samples(table), strict=True):
        if normalize:
            row["image"] = ((row["image"] * std + mean) * 255).round()
        check_batch_row(row, sample, options)
