"""Which share of the rows a process takes."""

import os
import sys

from rayimg import checks
from rayimg.errors import Error


class _Default(int):
    """A default that can be told from the same number when the caller gives it."""


NO_RANK, NO_WORLD_SIZE = _Default(0), _Default(1)


def rank_and_size(rank: int | str, world_size: int) -> tuple[int, int]:
    size = int(checks.whole_number("world_size", world_size))
    if not isinstance(rank, str):
        if checks.whole_number("rank", rank, 0) >= size:
            raise Error(f"rank={rank} is outside world_size={size}. Ranks count from 0.")
        return int(rank), size
    if rank != "auto":
        raise checks.refuse("rank", rank, 'a whole number from 0, or "auto"')
    if (group := _group()) is None and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise Error(
            'rank="auto" found WORLD_SIZE, but no group. Call torch.distributed.init_process_group first.'
        )
    group = group or (0, 1)
    if world_size is not NO_WORLD_SIZE and size != group[1]:
        raise Error(f'rank="auto" found a group of {group[1]}, and not world_size={size}. Drop one of them.')
    return group


def refuse_in_group() -> None:
    """Every rank would train on the same batches, and nothing would show it."""
    if (group := _group()) and group[1] > 1:
        raise Error(
            f"This process is one of {group[1]} in a torch.distributed group, and each would get the same "
            'shuffled rows. Pass rank="auto" to share them out, or world_size=1 to give this process all.'
        )


def _group() -> tuple[int, int] | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None
