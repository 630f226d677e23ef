"""The order of an epoch keeps its promises for any sizes, weights and buckets."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rayimg.training.order import Batching, Order


@st.composite
def orders(draw):
    count, seed = draw(st.integers(1, 40)), draw(st.none() | st.integers(0, 9))

    def each_row(values):
        return st.lists(values, min_size=count, max_size=count).map(np.array)

    weights = each_row(st.sampled_from([0.0, 0.5, 3.0, 1e308])).filter(np.any)
    return Order(
        count,
        Batching(draw(st.integers(1, 5)), draw(st.integers(1, 4)), draw(st.booleans())),
        seed,
        draw(st.none() | st.integers(1, 90)),
        None if seed is None else draw(st.none() | weights),
        draw(st.none() | each_row(st.integers(0, 3))),
    )


def steps_of(order, epoch):
    return order.steps(
        epoch, lambda rows, random: random.permutation(order.count if rows is None else len(rows))
    )


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(orders(), st.integers(0, 3))
def test_every_epoch_keeps_the_promises(order, epoch):
    rows, lengths, spares = steps_of(order, epoch)
    ranks, full = order.batching.ranks, order.batching.ranks * order.batching.batch_size
    assert rows.tolist() == steps_of(order, epoch).rows.tolist()
    assert (len(lengths), lengths.sum()) == (len(order), len(rows))
    assert all(0 < length <= full and length % ranks == 0 for length in lengths)
    assert not order.batching.drop_last or set(lengths) <= {full}
    drawable = range(order.count) if order.weights is None else np.flatnonzero(order.weights)
    assert set(rows) <= set(drawable) and sorted(spares) == list(drawable)

    buckets = np.zeros(order.count, int) if order.buckets is None else order.buckets
    of_steps = [set(buckets[step]) for step in np.split(rows, lengths.cumsum())[:-1]]
    assert all(len(one) == 1 for one in of_steps)
    for step, length in enumerate(lengths):
        assert length == full or of_steps[step] not in of_steps[step + 1 :], "only a bucket's last is short"

    is_whole = order.weights is None and order.epoch_rows is None
    totals = np.bincount(buckets) if is_whole else np.array([order.epoch_rows or order.count])
    assert len(rows) == sum(totals - totals % full if order.batching.drop_last else totals + -totals % ranks)
    if is_whole:
        assert len(set(rows)) == (len(rows) if order.batching.drop_last else order.count)
    elif order.weights is None:  # it goes round each bucket evenly, but for the rows that even the ranks
        counts = np.bincount(rows[: totals[0]], minlength=order.count)
        assert all(np.ptp(counts[buckets == one]) <= 1 for one in set(buckets))


def test_rows_are_drawn_in_proportion_to_their_weights_whatever_their_buckets():
    weights = np.array([8, 4, 2, 1, 0, 5.0])
    for buckets in (None, np.array([0, 0, 0, 1, 1, 2])):
        order = Order(6, Batching(4, drop_last=True), 0, None, weights, buckets)
        rows = np.concatenate([steps_of(order, epoch).rows for epoch in range(1000)])
        assert np.abs(np.bincount(rows) / len(rows) - weights / 20).max() < 0.04


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 9), min_size=3, max_size=7), st.integers(2, 3), st.none() | st.integers(0, 9))
def test_ranks_share_a_group_only_to_be_even(sizes, ranks, seed):
    groups = np.arange(len(sizes)).repeat(sizes)
    rows = steps_of(Order(len(groups), Batching(2, ranks), seed, groups=groups), 1).rows
    assert set(rows) == set(range(len(groups))) and len(rows) == len(groups) + -len(groups) % ranks
    assert sum(len(set(groups[rows[rank::ranks]])) for rank in range(ranks)) < len(sizes) + ranks


def test_shuffled_buckets_take_turns():
    order = Order(400, Batching(4), 0, buckets=np.arange(400) // 200)
    turns = steps_of(order, 0).rows[::4] // 200
    assert np.count_nonzero(np.diff(turns)) > 30
