"""Where to cut a job, so that its shards are of even cost."""

import numpy as np

from rayimg.pipeline.costs import Costs

_SHARD_WORK = (4 << 20, 768 << 20)  # enough to repay a task, and little enough to do again
_SHARDS_A_SLOT = 8
_SHARD_BLOCKS = 4  # rows leave in order, so a shard of many blocks would hold up those behind it
_REMOTE_ROWS = 4096  # a shard of fewer spends much of its time with few requests in flight
_FIRST_ROWS = 32
_SHARDS_A_FUTURE_SLOT = 4
_FUTURE_SHARD_WORK = 128 << 20


def even_cuts(
    costs: Costs,
    slots: int,
    block_bytes: int,
    is_uncertain: bool = False,
    is_remote: bool = False,
    future_slots: int = 0,
) -> list[int]:
    """Where shards begin, and the last one ends. `is_uncertain` says that the work may be far more.

    The cuts cannot change later, and the autoscaler adds nodes only for shards that wait. So there are also
    enough for `future_slots`, as far as the work repays them.
    """
    least, most = _SHARD_WORK
    total = costs.work.sum()
    worth = min(total // least, len(costs.work) // _REMOTE_ROWS) if is_remote else total // least
    rounds = _SHARDS_A_SLOT if is_uncertain else np.clip(worth // slots, 1, _SHARDS_A_SLOT)
    repaid = len(costs.work) if is_uncertain else total // _FUTURE_SHARD_WORK
    wanted = max(rounds * slots, min(repaid, _SHARDS_A_FUTURE_SLOT * future_slots))
    # A row's share of a shard, by whichever limit it uses up faster.
    shares = np.maximum(costs.work / min(most, total / wanted), costs.nbytes / (_SHARD_BLOCKS * block_bytes))
    done = np.cumsum(np.minimum(shares, 1))
    count = slots * max(1, int(np.ceil(done[-1] / slots - 1e-6)))
    # Cutting by the rows' middles gives a row that fills a shard a shard of its own.
    ends = np.searchsorted(done - np.minimum(shares, 1) / 2, np.arange(1, count) * (done[-1] / count))
    cuts = sorted({0, *ends.tolist(), len(done)})
    # `take` waits for the whole first block, and `iter_batches` for the second too, so those are small.
    return [0, _FIRST_ROWS, 2 * _FIRST_ROWS, *cuts[1:]] if cuts[1] > 4 * _FIRST_ROWS else cuts
