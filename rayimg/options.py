"""How an option is declared: once, with its type, default, check, help and command-line flag.

The core and each feature declare theirs in a TypedDict, whose docstring is the heading that they are listed
under. Type checkers and editors read the types, and everything else follows from the `Option` beside each.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from rayimg import checks
from rayimg.errors import Error


@dataclass(frozen=True)
class Option:
    help: str
    check: checks.Check
    flag: Mapping[str, Any] | None  # what argparse's `add_argument` needs; None if there is no flag
    default: Any = None
    # An option whose value has several fields has a flag for each, and `from_flags` builds it from them.
    more_flags: Mapping[str, Option] = field(default_factory=dict)
    from_flags: Callable[..., object] | None = None
    heading: str = ""
    annotation: Any = None


def switch(help: str, default: bool | None = False) -> Option:
    return Option(help, checks.flag, {"action": "store_true" if default is False else "either"}, default)


def choice(help: str, choices: str, default: str | None = None) -> Option:
    return Option(help, checks.one_of(*choices.split()), {"choices": choices.split()}, default)


def value(
    help: str, check: checks.Check, metavar: str, parse: Callable[[str], object] = str, default: Any = None
) -> Option:
    """`parse` takes the flag's text, and raises a ValueError that says what it expected."""
    return Option(help, check, {"metavar": metavar, "type": parse}, default)


def names(help: str, check: checks.Check = checks.names, default: Any = ()) -> Option:
    return Option(help, check, {"metavar": "A,B", "type": _names_in, "action": "extend"}, default)


def _names_in(text: str) -> list[str]:
    return [name.strip() for name in re.split(r",(?![^()]*\))", text)]  # not inside a tag such as (0019,100C)


def numbers_in(kind: type, *counts: int) -> Callable[[str], tuple]:
    """Parse numbers joined by x or commas. A lone number stands for the first of `counts` equal ones."""

    def parse(text: str) -> tuple:
        try:
            numbers = tuple(map(kind, re.split("[x×,]", text)))
        except ValueError:
            numbers = ()
        if len(numbers) not in (1, *counts):
            raise ValueError(f"expected one number or {counts[0]} joined by x, not {text!r}")
        return numbers * counts[0] if len(numbers) == 1 else numbers

    return parse


def declared(groups: Iterable[type]) -> dict[str, Option]:
    """Collect the options of some TypedDicts. Those under one heading come together."""
    found = [
        (name, replace(get_args(hint)[1], heading=group.__doc__ or "", annotation=get_args(hint)[0]))
        for group in groups
        for name, hint in group.__annotations__.items()
    ]
    headings = [option.heading for _, option in found]
    return dict(sorted(found, key=lambda pair: headings.index(pair[1].heading)))


class Options:
    """A call's options, checked and normalised. Each is an attribute, and `given` has those that were set."""

    def __init__(self, values: Mapping[str, Any], given: frozenset[str]) -> None:
        vars(self).update(values, given=given)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no option {name!r}")

    def changed(self, **values: Any) -> Options:
        return Options(vars(self) | values, self.given | {name for name in values if values[name]})

    @classmethod
    def of(
        cls, keywords: Mapping[str, Any], known: Mapping[str, Option], hints: Mapping[str, str]
    ) -> Options:
        """Check a caller's keywords. `hints` answer names that belong elsewhere."""
        values = {}
        for name, one in keywords.items():
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                guess = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(known)}."
                raise Error(f"There is no option {name!r}. {hints.get(name, guess)}")
            if one is not None or known[name].default not in (None, ()):
                values[name] = known[name].check(name, one)
        return cls({name: option.default for name, option in known.items()} | values, frozenset(values))
