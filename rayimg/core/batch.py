"""The decode stage: all threads fill one batch's outputs."""

from concurrent.futures import Future
from heapq import merge
from itertools import pairwise, repeat

import numpy as np

from rayimg.core.products import Product
from rayimg.core.render_chunks import MOST_LOADED, gains_from_company
from rayimg.core.samples import Sample
from rayimg.errors import BadFile
from rayimg.threads import LEAST_THREADS, Pool

# A task is long enough to repay handing it to a thread, and short enough that threads end together.
_TASK_BYTES = (1 << 18, 6 << 20)
_COMPANY = 32  # files in a task that keep a decoder's lanes full nearly all of the time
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
            decodes = any(product.decodes for product in products)
            count = (
                2 * pool.width
                if is_unbounded
                else _count_tasks(samples, int(work.sum()), pool.width, decodes)
            )
            cuts = _cuts(work, min(count, len(work)))
            self.tasks = [pool.submit(self._fill, start, stop) for start, stop in pairwise(cuts)]

    def wait(self) -> None:
        for task in reversed(self.tasks):  # the last one first, so that this thread wakes only once or twice
            task.result()

    def _fill(self, start: int, stop: int) -> None:
        """Each output fills what it can in bulk, and the rest sample by sample, in the products' order."""
        samples, outputs = self.samples, list(self.outputs.values())
        turns = [zip(one.fill_together(start, stop), repeat(order)) for order, one in enumerate(outputs)]
        fills, pool, latest = [one.fill for one in outputs], self._pool, None
        for place, order in merge(*turns) if len(turns) > 1 else turns[0]:
            if pool.stopped:
                return
            if (sample := samples[place]) is not latest and latest:
                latest.release()
            latest = sample
            if not sample.fault:
                try:
                    fills[order](place, sample)
                except BadFile as fault:
                    sample.fault = fault
        for sample in samples[start:stop]:
            if sample.image.held_bytes != sample.image.file_bytes or sample is latest:  # it may hold much
                sample.release()


def _work(samples: list[Sample], products: tuple[Product, ...]) -> np.ndarray:
    """For each sample, the bytes to read and decode."""
    if any(product.decodes for product in products):
        return np.array([sample.image.held_bytes + sample.plan.cost for sample in samples])
    return np.array([0 if sample.image.window else sample.image.file_bytes or 0 for sample in samples])


def _count_tasks(samples: list[Sample], work: int, threads: int, decodes: bool) -> int:
    by_size = -(-work // _TASK_BYTES[1])
    if decodes and by_size > threads and gains_from_company(samples[0]):
        to_load = sum(sample.image.file_bytes or 0 for sample in samples)
        by_size = min(by_size, max(len(samples) // _COMPANY, -(-2 * to_load // MOST_LOADED)))
        by_size += -by_size % threads  # these tasks are long, so each thread gets as many
    return max(1, by_size, min(threads if decodes else 1, work // _TASK_BYTES[0]))


def _cuts(work: np.ndarray, count: int) -> list[int]:
    """Where to cut the samples into tasks of about equal work."""
    done = np.cumsum(work)
    total = int(done[-1])
    ends = np.searchsorted(done, np.arange(1, count) * (total / count)) + 1
    return sorted({0, *ends.tolist(), len(work)})
