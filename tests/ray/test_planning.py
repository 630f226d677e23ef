"""Cutting shards and planning the workers, which need no cluster."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from rayimg.core.partitioning import Costs, estimate, even_cuts
from rayimg.core.pictures import Picture
from rayimg.core.samples import Input
from rayimg.formats.header import Header
from rayimg.job import parse, prepare
from rayimg.ray.cluster import plan_workers
from rayimg.ray.load import steady_blocks
from rayimg.sources.entries import Entries, GroupedCell
from rayimg.sources.storage.storage import Storage
from rayimg.sources.tables.rows import RowPlaces
from rayimg.table import columns
from tests.pictures import encode, picture, write


def test_a_few_huge_files_do_not_pile_up_in_one_shard():
    work = np.full(20_000, 200_000.0)
    work[5000:5008] *= 1000
    cuts = even_cuts(Costs(work, np.ones(len(work))), slots=4, block_bytes=1 << 27)
    shares = [work[start:stop].sum() for start, stop in pairwise(cuts)]
    assert (cuts[0], cuts[-1]) == (0, len(work))
    assert max(shares) <= 1.6 * work.max()


def test_cuts_move_to_the_edges_of_row_groups_unless_too_few_shards_remain():
    cuts = [0, 32, 240, 490, 760, 1000]

    def aligned(rows):
        group, offset = np.divmod(np.arange(1000), rows)
        paths = columns.strings(["a.parquet"] * 1000)
        return RowPlaces(Entries.alike(GroupedCell, paths, group=group, offset=offset)).aligned(cuts)

    assert aligned(100) == [0, 32, 200, 500, 800, 1000]
    assert aligned(500) == [0, 32, 240, 500, 760, 1000]


def test_costs_follow_the_files(tmp_path):
    files = {f"{n:03d}.png": encode(picture(*[(20, 20), (640, 640)][n == 70]), "PNG") for n in range(100)}
    job = prepare(write(tmp_path, files), parse({}))
    costs = estimate(job.samples, job.spec, Storage())
    assert costs.work.argmax() == 70
    np.testing.assert_allclose(costs.nbytes[[0, 70]], [20 * 20 * 3, 640 * 640 * 3], atol=250)


class Blank(Picture):
    def __init__(self):
        self.header, self.file_bytes, self.held_bytes = Header("", (64, 64, 3), np.dtype("uint8")), 10**9, 0

    def decode(self):
        raise AssertionError("an estimate decodes nothing")


@dataclass(frozen=True)
class Windows(Input):
    """Many samples from one file, or from none."""

    count: int
    opened: list

    def take(self, indices):
        return replace(self, count=len(indices))

    def by_sample(self, amounts):
        return np.full(self.count, amounts.sum() / self.count)

    def open(self, reader):
        self.opened.append(self.count)
        yield [Blank() for _ in range(self.count)]


@pytest.mark.parametrize("has_file", [True, False])
def test_costs_come_from_a_few_samples_of_any_input(tmp_path, has_file):
    job = prepare(write(tmp_path, {"slide.png": encode(picture(), "PNG")}), parse({}))
    image = Windows(job.samples.files() if has_file else Entries.of([]), 10_000, [])
    table = replace(job.samples.take(np.zeros(10_000, int)), inputs={"image": image})
    costs = estimate(table, job.spec, Storage())
    assert sum(image.opened) <= 16
    np.testing.assert_allclose(costs.nbytes, np.full(10_000, 64 * 64 * 3), atol=250)
    assert costs.work.max() < 100_000


@pytest.mark.parametrize("nodes", [[], [1], [2]], ids=str)
@pytest.mark.parametrize(("count", "has_transform"), [(100_000, False), (20_000, True)])
def test_a_job_on_a_cluster_that_may_grow_has_shards_for_what_joins(nodes, count, has_transform):
    workers = plan_workers(nodes, None, None, repays_actors=True, may_grow=True)
    costs = Costs(np.full(count, 235_000.0), np.full(count, 187_500.0))
    cuts = even_cuts(costs, workers.slots, 64 << 20, has_transform, False, workers.future_slots)
    assert workers.actors is None  # a fixed pool would ignore new nodes
    assert len(cuts) > (60 if nodes else 160)


@pytest.mark.parametrize(
    "nodes", [[1], [2], [4], [1, 1], [2, 2, 2], [16], [60], [16, 16, 4], [96] * 10], ids=str
)
def test_an_automatic_pool_leaves_a_cpu_for_the_next_step(nodes):
    workers = plan_workers(nodes, None, None, repays_actors=True)
    if workers.actors and workers.grows:  # even if it grows until no more fit
        assert any(node % workers.cpus >= 1 for node in nodes)
    elif workers.actors:
        assert sum(nodes) - workers.actors * workers.cpus >= 1
    assert workers.slots * workers.threads >= sum(nodes)
    assert workers.threads <= 8


def test_blocks_end_at_the_same_rows_however_the_batches_fell():
    random = np.random.default_rng(0)
    rows = pa.record_batch({"size": random.integers(0, 50, 500)})

    def ends():
        cuts = sorted({0, *random.integers(0, 500, 30), 500})
        batches = (rows.slice(start, stop - start) for start, stop in pairwise(cuts))
        blocks = list(steady_blocks(batches, lambda batch: batch["size"].to_numpy(), 300))
        assert pa.concat_tables(blocks).equals(pa.table(rows))
        return list(map(len, blocks))

    assert ends() == ends() == ends()


def test_more_cpus_never_make_a_million_files_take_longer():
    costs, seconds = Costs(np.full(10**6, 235e3), np.full(10**6, 187e3)), []
    for cpus in (8, 64, 100, 256, 1600, 6400):
        tasks = len(even_cuts(costs, cpus, 128 << 20)) - 1
        reading = 235 / tasks * -(-tasks // cpus) if tasks > cpus else 235 / tasks
        assert tasks / reading <= 55
        seconds.append(round(reading, 1))
    assert seconds == sorted(seconds, reverse=True)
