"""Signs that code or a setting reaches for something that no fingerprint covers, such as a file."""

import os
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

from rayimg.sources import names

_READER = re.compile(
    r"open|File|i?glob|rglob|listdir|scandir|iterdir|memmap|fromfile|genfromtxt|imread"
    r"|load|load(?:txt|mat|_file)|read_\w+"
)
_STATE = re.compile(r"environb?|getenv|argv|globals|import_module|__import__")
_SEEDED = re.compile(r"default_rng|[A-Z]\w+")  # makers of generators, whose seeds the key sees
_TORCH_DRAW = re.compile(r"rand(?:n|int|perm)?(?:_like)?")


def reached_by(
    code: types.CodeType, scope: dict[str, Any], is_library: Callable[[str], bool]
) -> Iterator[str]:
    """What the user's `code` reads as it runs. Their own functions are passed over: each is judged itself."""
    import dis

    owner = ""  # the name before the dot
    for step in dis.get_instructions(code):
        name = step.argval[-1] if isinstance(step.argval, tuple) and "FAST" in step.opname else step.argval
        if step.opname == "IMPORT_NAME":
            if not name or not _is_installed(name, is_library):
                yield f"the module {name or '.'}, imported inside {code.co_name}"
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_FROM"):
            value = scope.get(name)
            is_own = isinstance(value, types.FunctionType | type) and not is_library(value.__module__)
            real_name = getattr(value, "__name__", name) if callable(value) else name
            if not is_own and (value is None or callable(value) or name in ("environ", "argv")):
                yield from _meaning(_module_of(value), str(real_name), code)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and owner not in ("self", "cls"):
            yield from _meaning(owner, name, code)
        owner = name if isinstance(name, str) and step.opname.startswith("LOAD") else ""
        if step.opname == "LOAD_GLOBAL" and isinstance(module := scope.get(name), types.ModuleType):
            owner = module.__name__.rpartition(".")[2]
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from reached_by(constant, scope, is_library)


def names_a_file(text: str) -> bool:
    """A bare word is taken for a label, even if a folder has that name."""
    if not ("/" in text or "." in text) or len(text) > 4096 or not text.strip("./"):
        return False
    return names.is_url(text) or os.path.exists(os.path.expanduser(text))


def _meaning(owner: str, name: str, code: types.CodeType) -> Iterator[str]:
    if _READER.fullmatch(name):
        yield f"the files that {code.co_name} reads with {name}"
    elif _STATE.fullmatch(name):
        yield f"what {code.co_name} takes from {name}"
    elif (owner == "random" and not _SEEDED.fullmatch(name)) or (
        owner == "torch" and _TORCH_DRAW.fullmatch(name)
    ):
        yield f"the random numbers that {code.co_name} draws"


def _module_of(function: Any) -> str:
    """The functions of `random` and `numpy.random` are methods of a hidden generator."""
    owner = type(getattr(function, "__self__", None)).__name__
    return "random" if owner in ("Random", "RandomState") else getattr(function, "__module__", None) or ""


def _is_installed(module: str, is_library: Callable[[str], bool]) -> bool:
    import importlib.util
    import sys

    top = module.partition(".")[0]
    if top in sys.modules:
        return is_library(top)
    origin = getattr(importlib.util.find_spec(top), "origin", None) or ""
    return top in sys.stdlib_module_names or "site-packages" in origin or "dist-packages" in origin
