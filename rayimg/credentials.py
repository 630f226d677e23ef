"""Takes passwords and signatures out of URLs. Each is cleaned as a value: in a text, its end is unknown."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import unquote

if TYPE_CHECKING:
    import pyarrow as pa

Column = TypeVar("Column", "pa.Array", "pa.ChunkedArray")

_SCHEME = r"[a-z][a-z0-9+.-]+://"
_STARTS_AS_URL = re.compile(rf"\s*(?:\w+::)*{_SCHEME}", re.IGNORECASE)
_NEXT_LINK = re.compile(rf"::(?={_SCHEME})", re.IGNORECASE)
# What follows a colon and is no port is a password, even if it holds a slash that nobody escaped.
_USER = r"(?:[^/?#:\[]*:(?!\d*(?:[/?#]|\Z))[^@]*@(?:[^/?#]*@)?|[^/?#]*@)"
_URL = re.compile(rf"(\s*{_SCHEME})({_USER})?([^?#]*)(?:\?([^#]*))?(.*)", re.IGNORECASE | re.DOTALL)
_NO_SERVER = ("zip://", "tar://", "file://", "local://")
_AT_IS_NO_USER = ("abfs", "wasb", "hf://")  # container@account, and repository@revision

_SECRET = r"x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|key-pair-id|signature|sig|access_token"
_IS_SECRET = re.compile(_SECRET)
# These change with each signature. Without one, such short names may well tell which object is meant.
_SIGNED_WITH = {
    "signature": {"expires", "policy", "hash-algorithm", "keyname", "urlprefix"},
    "sig": {"sv", "ss", "srt", "sr", "sp", "st", "se", "si", "sip", "spr", "sdd", "ses", "scid"}
    | {"skoid", "sktid", "skt", "ske", "sks", "skv", "skdutid", "saoid", "suoid", "sduoid"},
}
_MAY_HAVE_PASSWORD = r"://.*@"
_MAY_HAVE_SECRET = rf"(?i):\\*/\\*/.*(?:@|(?:[?&;]|\\u0026)(?:{_SECRET})(?:=|\\u003d))"  # JSON has escapes
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_PIECE = 1 << 16

_PASSWORD_IN_TEXT = re.compile(
    r"(?<=://)(?<!zip://)(?<!tar://)(?:[^/\s'\":\[]*:(?!\d*[/?#\s])[^@\s]*@|[^/\s\"]*@)+", re.IGNORECASE
)
_SECRET_IN_TEXT = re.compile(rf"[?&;](?:{_SECRET})=[^\s&'\"]*[^\s&'\":,.)]", re.IGNORECASE)
_QUERY_IN_TEXT = re.compile(
    rf"(\b(?!zip:|tar:|file:){_SCHEME}[^\s?]*)\?[^\s\"]*[^\s'\":,.)\]]", re.IGNORECASE
)


def without_password(path: str) -> str:
    """`path` without the user and password of any URL in it."""
    return _cleaned(path, lambda query: query) if "@" in path else path


def without_secrets(path: str) -> str:
    """`path` without passwords and signing parameters. Other parameters stay: they may name the object."""
    return _cleaned(path, _unsigned) if "?" in path or "@" in path else path


def redact(text: str) -> str:
    """A path as a message shows it: with no password and no query, since any parameter may be a token.

    Other text, such as a library's message, is searched for URLs.
    """
    if _STARTS_AS_URL.match(text):
        return _cleaned(text, lambda query: "")
    if "://" in text:
        text = _QUERY_IN_TEXT.sub(r"\1", _PASSWORD_IN_TEXT.sub("", text))
    return _SECRET_IN_TEXT.sub("", text) if "=" in text else text


def shown(value: object, most: int = 80) -> str:
    """The start of `value`'s repr, for a message about an option. URLs are cleaned before it is cut."""
    return redact(repr(_redacted(value)))[:most]


def _redacted(value: object) -> object:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, Mapping):
        return {_redacted(key): _redacted(item) for key, item in value.items()}
    if type(value) in (list, tuple, set):
        return type(value)(map(_redacted, value))  # type: ignore[call-arg, call-overload]
    return value


def _cleaned(path: str, keep: Callable[[str], str]) -> str:
    if not _STARTS_AS_URL.match(path):
        return path
    return "::".join(_cleaned_link(link, keep) for link in _NEXT_LINK.split(path))


def _cleaned_link(link: str, keep: Callable[[str], str]) -> str:
    match = _URL.fullmatch(link)
    if match is None or (scheme := match[1].lstrip().lower()).startswith(_NO_SERVER):
        return link
    start, user, place, query, fragment = match.groups("")
    if ":" in user or not scheme.startswith(_AT_IS_NO_USER):
        user = ""
    kept = keep(query)
    mark = "?" if kept or match[4] == "" else ""
    return f"{start}{user}{place}{mark}{kept}{fragment}"


def _unsigned(query: str) -> str:
    parameters = query.split("&")
    names = [unquote(one.partition("=")[0]).lower().removeprefix("amp;") for one in parameters]
    companions = {name for mark, others in _SIGNED_WITH.items() if mark in names for name in others}
    return "&".join(
        parameter
        for name, parameter in zip(names, parameters, strict=True)
        if name not in companions and not _IS_SECRET.fullmatch(name)
    )


def column_without_secrets(column: Column) -> Column:
    """`without_secrets` of each string, also in lists and structs. A clean column comes back as it is."""
    return _cleaned_column(column, _MAY_HAVE_SECRET, _text_without_secrets)


def _text_without_secrets(text: str) -> str:
    """Clean a URL, or each string of a JSON text such as a sidecar. The rest of the text stays as it is."""
    is_json = text.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"'))
    return _JSON_STRING.sub(_cleaned_literal, text) if is_json else without_secrets(text)


def _cleaned_literal(literal: re.Match[str]) -> str:
    with suppress(ValueError):
        if (clean := _text_without_secrets(value := json.loads(literal[0]))) != value:
            return json.dumps(clean)
    return literal[0]


def column_without_passwords(column: Column) -> Column:
    """`without_password` of each string, as in `column_without_secrets`."""
    return _cleaned_column(column, _MAY_HAVE_PASSWORD, without_password)


def _cleaned_column(column: Column, suspect: str, clean: Callable[[str], str]) -> Column:
    import pyarrow as pa

    if not isinstance(column, pa.ChunkedArray):
        return _cleaned_array(column, suspect, clean)
    old = column.chunks
    new = [_cleaned_array(chunk, suspect, clean) for chunk in old]
    return column if all(a is b for a, b in zip(old, new, strict=True)) else pa.chunked_array(new)


def _cleaned_array(array: pa.Array, suspect: str, clean: Callable[[str], str]) -> pa.Array:
    import pyarrow as pa

    kind = array.type
    if kind in (pa.string(), pa.large_string()):
        return _cleaned_strings(array, suspect, clean)
    if kind == pa.string_view():
        old = [array.cast(pa.large_string())]
    elif pa.types.is_dictionary(kind):
        old = [array.dictionary]
    elif pa.types.is_struct(kind):
        old = [array.field(at) for at in range(kind.num_fields)]
    elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType):
        old = [array.values]
    else:
        return array
    new = [_cleaned_array(child, suspect, clean) for child in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return array
    if kind == pa.string_view():
        return new[0].cast(kind)
    if pa.types.is_dictionary(kind):  # two signatures of one object are now one value
        return new[0].take(array.indices).dictionary_encode().cast(kind)
    if pa.types.is_struct(kind):
        nulls = array.is_null() if array.null_count else None
        return pa.StructArray.from_arrays(new, fields=list(kind), mask=nulls)
    buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), buffers, offset=array.offset, children=new)


def _has_marks(array: pa.Array) -> bool:
    """Whether any string has an @ or a ?. This is many times quicker than a pattern."""
    import numpy as np

    _, offsets, data = array.buffers()
    if not (len(array) and data):
        return False
    ends = np.frombuffer(
        offsets, np.int32 if array.type == "string" else np.int64, array.offset + len(array) + 1
    )
    text = np.frombuffer(data, np.uint8)[ends[array.offset] : ends[-1]]
    pieces = (text[start : start + _PIECE].tobytes() for start in range(0, len(text), _PIECE))
    return any(b"@" in piece or b"?" in piece for piece in pieces)


def _cleaned_strings(array: pa.Array, suspect: str, clean: Callable[[str], str]) -> pa.Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not _has_marks(array):
        return array
    is_suspect = pc.match_substring_regex(array, suspect)
    if not is_suspect.true_count:
        return array
    old = array.filter(is_suspect).to_pylist()
    new = list(map(clean, old))
    return array if new == old else pc.replace_with_mask(array, is_suspect, pa.array(new, array.type))
