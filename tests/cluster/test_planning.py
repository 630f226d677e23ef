"""Cutting shards and choosing the crew, which need no cluster."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from rayimg.engines.ray_cluster import choose_crew
from rayimg.options import Options
from rayimg.pipeline.costs import Costs, estimate, even_cuts
from rayimg.pipeline.distribute import steady_blocks
from rayimg.sources.lister import list_source
from tests.pictures import encode, picture, write


def test_a_few_huge_files_do_not_pile_up_in_one_shard():
    work = np.full(20_000, 200_000.0)
    work[5000:5008] *= 1000
    cuts = even_cuts(Costs(work, np.ones(len(work))), slots=4, block_bytes=1 << 27)
    shares = [work[start:stop].sum() for start, stop in pairwise(cuts)]
    assert (cuts[0], cuts[-1]) == (0, len(work))
    assert max(shares) <= 1.6 * work.max()


def test_costs_follow_the_files(tmp_path):
    files = {f"{n:03d}.png": encode(picture(*[(20, 20), (640, 640)][n == 70]), "PNG") for n in range(100)}
    costs = estimate(list_source(write(tmp_path, files), Options()), Options())
    assert costs.work.argmax() == 70
    np.testing.assert_allclose(costs.nbytes[[0, 70]], [20 * 20 * 3, 640 * 640 * 3], atol=250)


@pytest.mark.parametrize(
    "nodes", [[1], [2], [4], [1, 1], [2, 2, 2], [16], [60], [16, 16, 4], [96] * 10], ids=str
)
def test_an_automatic_pool_leaves_a_cpu_for_the_next_step(nodes):
    crew = choose_crew(nodes, None, None, repays_actors=True)
    if crew.actors and crew.grows:  # even if it grows until no more fit
        assert any(node % crew.cpus >= 1 for node in nodes)
    elif crew.actors:
        assert sum(nodes) - crew.actors * crew.cpus >= 1
    assert crew.slots * crew.threads >= sum(nodes)
    assert crew.threads <= 8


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
