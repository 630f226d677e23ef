"""Progress bars, on by default only where a person is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def is_wanted(progress: bool | None) -> bool:
    if progress is not None:
        return progress
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(progress: bool | None, total: int | None, unit: str) -> Iterator[Callable[[int], object]]:
    """Give a function to call with each number of units finished."""
    if not is_wanted(progress):
        yield lambda count: None
        return
    from tqdm import tqdm  # not tqdm.auto, which warns in notebooks that lack widgets

    with tqdm(total=total, unit=f" {unit}", leave=False) as bar:
        yield bar.update
