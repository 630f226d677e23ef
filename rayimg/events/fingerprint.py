"""Digest an object's settings, so that the result is alike in every process and differs when they do."""

from __future__ import annotations

import copyreg
import dis
import enum
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from rayimg.errors import redact
from rayimg.events.codec import is_tensor
from rayimg.sources import names

_PLAIN = (types.NoneType, bool, int, float, complex, str, range, slice, types.EllipsisType)
# Raise this when slices or frames change. Until then, new releases find the caches of earlier ones.
_SLICES_SINCE = "0.1.0"
_DOTS = ("LOAD_ATTR", "LOAD_METHOD")
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_READER = re.compile(
    r"open|File|i?glob|rglob|listdir|scandir|iterdir|memmap|fromfile|genfromtxt|imread"
    r"|load|load(?:txt|mat|_file)|read_\w+"
)
_STATE = re.compile(r"environb?|getenv|argv|globals|import_module|__import__")
_SEEDED = re.compile(r"default_rng|[A-Z]\w+")  # makers of generators, whose seeds the key sees
_TORCH_DRAW = re.compile(r"rand(?:n|int|perm)?(?:_like)?")


class Fingerprint:
    """Follows attributes, array contents and, in the user's own code, bytecode and the globals it names.

    An object can speak for itself with a method `_settings()`. Nothing is pickled: `__reduce_ex__` is only
    asked what an object is made of. `unseen` collects the types that would not say. With `is_run`, for an
    object whose code will be run, it also collects the files and global state that this may read.
    """

    def __init__(self, value: Any, is_run: bool = False) -> None:
        self.unseen: set[str] = set()
        self._is_run, self._looks_for_files = is_run, is_run
        self._known: dict[int, tuple[Any, bytes]] = {}  # holding each object keeps its id from being reused
        self.hex = self._digest(value).hex()[:32]
        self._known.clear()

    def _digest(self, value: Any) -> bytes:
        if self._looks_for_files and _is_file(value):
            self.unseen.add(f"the files at {redact(os.fsdecode(value))}")
            self._looks_for_files = False  # one is enough, and a dataset may hold millions
        if type(value) in _PLAIN:
            return hashlib.sha256(ascii(value).encode()).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"a cycle"
            digest = hashlib.sha256()
            for part in self._parts(value):
                digest.update(
                    hashlib.sha256(part).digest() if type(part) is memoryview else self._digest(part)
                )
            self._known[id(value)] = value, digest.digest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        yield kind.__name__
        if kind in (tuple, list):
            yield from value
        elif kind in (dict, types.MappingProxyType):
            for pair in list(value.items()):
                yield from pair
        elif isinstance(value, set | frozenset):
            yield from sorted(self._digest(member).hex() for member in value)
        elif isinstance(value, bytes | bytearray):
            yield memoryview(value)
        elif isinstance(value, np.ndarray | np.generic):
            yield from _array_parts(value)
        elif is_tensor(value):
            yield str(value.dtype)
            dense = value.detach().cpu().to_dense()
            yield (dense.double() if "bfloat" in str(value.dtype) else dense).numpy()
        elif kind is Fingerprint:
            self.unseen |= value.unseen
            yield value.hex
        elif isinstance(value, os.PathLike):
            yield os.fspath(value)
        elif isinstance(value, enum.Enum):
            yield from (value.name, value.value)
        elif isinstance(value, types.ModuleType):
            yield _release(value.__name__)
            if not _is_library(value.__name__):  # handed over as a value, so any of it may be a setting
                yield {name: member for name, member in vars(value).items() if not name.startswith("__")}
        elif isinstance(value, type):
            yield from _class_parts(value)
        elif isinstance(value, types.FunctionType):
            if self._is_run and not _is_library(value.__globals__.get("__name__", "")):
                self.unseen.update(reached_by(value.__code__, value.__globals__, _is_library))
            yield from _function_parts(value)
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, types.MethodType):
            yield from (value.__func__, value.__self__)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, cached_property):
            yield value.func
        elif hasattr(kind, "_settings") and kind._settings.__module__.startswith("rayimg."):
            yield from (kind, value._settings())
        elif isinstance(value, staticmethod | classmethod) or hasattr(kind, "cache_clear"):
            yield value.__wrapped__
        else:
            yield from self._object_parts(value)

    def _object_parts(self, value: Any) -> Iterator[Any]:
        yield type(value)
        try:
            reduce = copyreg.dispatch_table.get(type(value))  # as for ufuncs and regular expressions
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            if getattr(value, "__dict__", None) and not _is_library(type(value).__module__):
                yield vars(value)
            elif type(value).__module__ != "_thread":  # a lock is no setting
                self.unseen.add(f"the inside of a {type(value).__name__}")
            return
        if isinstance(recipe, str):
            yield recipe
        else:
            yield from recipe[:3]
            yield from (list(members or ()) for members in recipe[3:5])  # a container's, as iterators


def _is_file(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (type(value) is str and names_a_file(value))


def _array_parts(value: Any) -> Iterator[Any]:
    array = np.asarray(value)
    yield from (repr(array.dtype), array.shape, getattr(value, "window", None))
    if isinstance(value, np.ma.MaskedArray):
        yield np.ma.getmaskarray(value)
    if array.dtype.hasobject:
        yield array.tolist()
    elif array.dtype.names and sum(array.dtype[name].itemsize for name in array.dtype.names) < array.itemsize:
        yield from (array[name] for name in array.dtype.names)  # the padding between them is arbitrary
    elif array.nbytes:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _class_parts(kind: type) -> Iterator[Any]:
    yield kind.__qualname__
    if _is_library(kind.__module__):
        yield _release(kind.__module__)
        return
    yield kind.__bases__
    for name, member in list(vars(kind).items()):
        is_bookkeeping = name.startswith(("__", "_abc_")) and not isinstance(member, types.FunctionType)
        is_slot = isinstance(member, types.MemberDescriptorType) or name in getattr(kind, "_fields", ())
        # From Python 3.14 a function holds the annotations, and through it the class's line number.
        if not is_bookkeeping and not is_slot and name != "__annotate_func__":
            yield from (name, member)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    code = function.__code__
    yield from (code, function.__defaults__, function.__kwdefaults__)
    reached = []
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            reached.append((name, cell.cell_contents))
    module = function.__globals__.get("__name__", "")
    if _is_library(module):
        yield _release(module)
        yield from (value for _, value in reached)
        return
    yield function.__dict__
    loads = list(_loads(code))
    names = sorted({name for operation, name, _ in loads if operation in ("LOAD_GLOBAL", "LOAD_NAME")})
    reached += [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    attributes = sorted({name for operation, name, _ in loads if operation in _DOTS})
    used_whole = {name for _, name, following in loads if following not in _DOTS}
    modules = set()
    for name, value in reached:  # grows, to take in the `WINDOW` of `config.WINDOW`
        if not isinstance(value, types.ModuleType) or _is_library(value.__name__) or name in used_whole:
            yield value
        elif value not in modules:
            yield _release(value.__name__)
            modules.add(value)
            reached += [(name, vars(value)[name]) for name in attributes if name in vars(value)]


def _loads(code: types.CodeType) -> Iterator[tuple[str, str, str]]:
    """Give each operation that loads something by name, with that name and the operation that follows."""
    for step, following in pairwise(dis.get_instructions(code)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", *_DOTS):
            yield step.opname, step.argval, following.opname
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _loads(constant)


def _is_library(module: str) -> bool:
    """Say whether the module is installed code, which its version stands for, rather than the user's own."""
    if module in ("__main__", "__mp_main__"):
        return False
    path = getattr(sys.modules.get(module), "__file__", None)
    if path is None:
        return module.partition(".")[0] in sys.stdlib_module_names
    return path.startswith(_library_folders()) or "site-packages" in path or "dist-packages" in path


@cache
def _library_folders() -> tuple[str, ...]:
    return _PACKAGE + os.sep, sysconfig.get_path("stdlib") + os.sep


def _release(module: str) -> str:
    if module in ("__main__", "__mp_main__"):
        return "__main__"
    if f"{module}.".startswith("rayimg.events."):
        return f"{module} {_SLICES_SINCE}"
    return f"{module} {getattr(sys.modules.get(module.partition('.')[0]), '__version__', '')}"


def reached_by(
    code: types.CodeType, scope: dict[str, Any], is_library: Callable[[str], bool]
) -> Iterator[str]:
    """Name what the user's `code` reads as it runs. Their own functions are judged by themselves."""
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
    """Say whether text is a file's name. A bare word is a label, even if a folder has that name."""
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
    """Name a function's module. Those of `random` and `numpy.random` are methods of a hidden generator."""
    owner = type(getattr(function, "__self__", None)).__name__
    return "random" if owner in ("Random", "RandomState") else getattr(function, "__module__", None) or ""


def _is_installed(module: str, is_library: Callable[[str], bool]) -> bool:
    top = module.partition(".")[0]
    if top in sys.modules:
        return is_library(top)
    origin = getattr(importlib.util.find_spec(top), "origin", None) or ""
    return top in sys.stdlib_module_names or "site-packages" in origin or "dist-packages" in origin
