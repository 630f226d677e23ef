"""The decode stage: all threads fill one batch's outputs."""

from concurrent.futures import Future
from itertools import pairwise

import numpy as np

from rayimg.core.products import Product
from rayimg.core.samples import Sample
from rayimg.errors import BadFile
from rayimg.threads import LEAST_THREADS, Pool

# A task is long enough to repay handing it to a thread, and short enough that threads end together.
_TASK_BYTES = (1 << 18, 6 << 20)
# A sample holds the GIL about as long as this many bytes take to decode, which bounds the useful threads.
_BYTES_A_THREAD = 12 << 10


class Batch:
    def __init__(self, samples: list[Sample], products: tuple[Product, ...], pool: Pool) -> None:
        self.samples, self._pool = samples, pool
        self.outputs = {product: product.start(samples) for product in products}
        self.tasks: list[Future[None]] = []
        if products:
            work = _work(samples, products)
            is_unbounded = any(product.is_unbounded for product in products)
            pool.aim_for(
                pool.threads if is_unbounded else LEAST_THREADS + int(work.mean()) // _BYTES_A_THREAD
            )
            cuts = _cuts(work, pool.width, is_unbounded, any(product.decodes for product in products))
            self.tasks = [pool.submit(self._fill, start, stop) for start, stop in pairwise(cuts)]

    def wait(self) -> None:
        for task in reversed(self.tasks):  # the last one first, so that this thread wakes only once or twice
            task.result()

    def _fill(self, start: int, stop: int) -> None:
        fills, pool = [output.fill for output in self.outputs.values()], self._pool
        first, *others = self.outputs.values()
        for place in range(start, stop) if others else first.fill_together(start, stop):
            if pool.stopped:
                return
            sample = self.samples[place]
            if not sample.fault:
                try:
                    for fill in fills:
                        fill(place, sample)
                except BadFile as fault:
                    sample.fault = fault
            sample.release()


def _work(samples: list[Sample], products: tuple[Product, ...]) -> np.ndarray:
    """For each sample, the bytes to read and decode."""
    if any(product.decodes for product in products):
        return np.array([sample.image.held_bytes + sample.plan.cost for sample in samples])
    return np.array([0 if sample.image.window else sample.image.file_bytes or 0 for sample in samples])


def _cuts(work: np.ndarray, threads: int, is_unbounded: bool, decodes: bool) -> list[int]:
    """Where to cut the samples into tasks of about equal work."""
    done = np.cumsum(work)
    total = int(done[-1])
    count = max(1, -(-total // _TASK_BYTES[1]), min(threads if decodes else 1, total // _TASK_BYTES[0]))
    count = min(2 * threads if is_unbounded else count, len(work))
    ends = np.searchsorted(done, np.arange(1, count) * (total / count)) + 1
    return sorted({0, *ends.tolist(), len(work)})
