"""This module expands patterns such as shard-{000..127}.tar and {train,val}, as a shell does."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod

from rayimg.errors import Error, redact
from rayimg.sources import names

MOST_NAMES = 100_000
_GROUP = re.compile(r"\{(\d{1,18}\.\.\d{1,18}(?:\.\.[1-9]\d{0,8})?|[^{},]*,[^{}]*)\}")


def has_braces(name: str) -> bool:
    return "{" in name and _GROUP.search(_without_query(name)) is not None


def expand(name: str) -> list[str]:
    """Give the names, with the last group changing fastest."""
    found = groups(name)
    if prod(len(choices) for choices, _ in found) > MOST_NAMES:
        raise Error(
            f"{redact(name)} stands for more than {MOST_NAMES:,} names. Use a glob, or a smaller range."
        )
    spelt = [[str(choice).zfill(width) for choice in choices] for choices, width in found]
    return list(map("".join, product(*spelt)))


def groups(name: str) -> list[tuple[Sequence[int | str], int]]:
    """Give the choices for each piece of a name, as `_choices` does."""
    parts = _GROUP.split(pattern := _without_query(name))
    parts[-1] += name[len(pattern) :]
    return [_choices(part) if number % 2 else ([part], 0) for number, part in enumerate(parts)]


def _choices(group: str) -> tuple[Sequence[int | str], int]:
    """Give a group's choices, and the width that numbers are padded to."""
    if "," in group:
        return group.split(","), 0
    first, last, step = (*group.split(".."), "1")[:3]
    is_padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    sign = 1 if int(first) <= int(last) else -1
    return range(int(first), int(last) + sign, sign * int(step)), is_padded * max(len(first), len(last))


def _without_query(name: str) -> str:
    return name.partition("?")[0] if names.is_http(name) else name
