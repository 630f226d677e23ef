"""Checks of single arguments. Each takes the argument's name and value, and gives the value normalised."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from rayimg.credentials import shown
from rayimg.errors import Error

Check = Callable[[str, Any], Any]


def refuse(name: str, value: object, wanted: str) -> Error:
    return Error(f"{name} must be {wanted}, not {shown(value)}.")


def whole_number(name: str, value: object, least: float = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise refuse(name, value, "a whole number" + (f", {least} or more" if least > -math.inf else ""))
    return int(value)


def number(name: str, value: object, wanted: str, holds: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not holds(float(value)):
        raise refuse(name, value, wanted)
    return float(value)


def numbers(count: int, cast: type, wanted: str, holds: Callable[..., bool] | None = None) -> Check:
    """A check for so many finite numbers, of which `holds` is true; by default, that they are positive."""
    kind = Integral if cast is int else Real

    def check(name: str, value: object) -> tuple[float, ...]:
        items: list[Any] = list(value) if isinstance(value, Sequence | np.ndarray) else []
        numeric = all(isinstance(item, kind) and not isinstance(item, bool) for item in items)
        is_sound = len(items) == count and numeric and all(-math.inf < item < math.inf for item in items)
        if not is_sound or not (holds(*items) if holds else min(items) > 0):
            raise refuse(name, value, wanted)
        return tuple(map(cast, items))

    return check


height_and_width = numbers(2, int, "(height, width), two positive whole numbers")


def one_of(*choices: str) -> Check:
    def check(name: str, value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise refuse(name, value, "one of " + ", ".join(map(repr, choices)))
        return value

    return check


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise refuse(name, value, "True or False")
    return bool(value)


def folder(name: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        raise refuse(name, value, "a folder or URL")
    return os.fsdecode(value)


def column_name(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise refuse(name, value, "the name of a column")
    return value


def mapping(name: str, value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):  # the value may be a secret, so show only its type
        raise Error(f"{name} must be a dict, not a {type(value).__name__}.")
    return dict(value)


def function(name: str, value: object) -> object:
    if not callable(value):
        raise refuse(name, value, "a function from array to array")
    return value


def names(name: str, value: object) -> tuple[str, ...]:
    found = (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)
    if not all(isinstance(item, str) for item in found):
        raise refuse(name, value, "a list of names")
    return tuple(dict.fromkeys(map(str, found)))


def set_fields(instance: object, **values: object) -> None:
    """Store checked values in a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(instance, name, value)
