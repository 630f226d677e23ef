"""These functions say what can be told from a path or URL without opening it."""

import os
import re
from collections.abc import Callable
from itertools import count
from urllib.parse import unquote

from rayimg.credentials import without_password
from rayimg.formats import registry

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz")
SCENE_MARK = "#scene="
GLOB = re.compile(r"[*?\[]")

_RAW_BYTE = re.compile("[\udc80-\udcff]")  # how Python holds a byte of a name that is not UTF-8
_ESCAPE = re.compile(r"\\x0*(5c|[89a-f][0-9a-f])")
_URL = re.compile(r"((?:\w+::)*[a-zA-Z][\w+.-]+://)([^/]*@)?([^/?]*)(.*)", re.DOTALL)
_MEMBER = re.compile(r"(?:zip|tar)://(.*?)::((?:/|[A-Za-z]:\\|[\w+.-]+://).*|(?!.*::).*)", re.DOTALL)
# Such files are still opened, since content decides, but they do not make their folder a class.
_OTHER_SUFFIXES = """
    txt csv tsv json jsonl xml yaml yml toml ini cfg conf md rst log html htm css js pdf doc docx xls xlsx ppt
    pptx odt ods rtf tex py pyc ipynb r m sh bat exe dll so jar inf lnk url db sqlite bak tmp lock md5 sha256
    npy npz pt pth pkl ckpt safetensors onnx h5 hdf5 mat parquet arrow cls xmp aae svg eps psd ai 7z rar
    mp3 wav mp4 mov avi mkv webm
"""
_OTHER_NAME = rf"\.(?:{'|'.join(_OTHER_SUFFIXES.split())})|(?:^|/)(?:readme|license|dicomdir|_success)"
_OTHER = re.compile(rf"(?i:{_OTHER_NAME})\Z")
NOT_IMAGE_NAME = rf"(?i:{_OTHER_NAME}|{'|'.join(map(re.escape, ARCHIVE_SUFFIXES))})$"


def image_suffix() -> str:
    """Make a pattern for the suffix of any format. Call it late, since users may register formats."""
    return f"(?i:{'|'.join(map(re.escape, registry.IMAGE_SUFFIXES))})"


def is_named_as_image(name: str) -> bool:
    return name.lower().endswith(registry.IMAGE_SUFFIXES)


def is_url(name: str) -> bool:
    return "://" in name and _URL.match(name) is not None


def is_http(name: str) -> bool:
    return name[:8].lower().startswith(("http://", "https://"))


def origin(url: str) -> str:
    """Give the URL up to its path, which is what a filesystem is made for."""
    match = _URL.match(url)
    return "".join(match.groups("")[:3]) if match else ""


def public(location: str) -> str:
    """Give `location` as a table shows it: without the user and password."""
    return without_password(location)


def plain_name(location: str) -> str:
    """Give `location` ending in its file's name: an HTTP URL loses its query and its escapes."""
    return unquote(location.partition("?")[0].partition("#")[0]) if is_http(location) else location


def has_raw_bytes(name: str) -> bool:
    return not name.isascii() and _RAW_BYTE.search(name) is not None


def escaped(name: str, zeros: int = 0) -> str:
    """Spell a name that is not UTF-8 with escapes such as \\xe9. With one leading zero that is \\x0e9."""
    name = _ESCAPE.sub(lambda literal: "\\x5c" + literal[0][1:], name)
    return _RAW_BYTE.sub(lambda raw: f"\\x{'0' * zeros}{ord(raw[0]) & 0xFF:x}", name)


def escaped_apart(name: str, is_taken: Callable[[str], bool]) -> str:
    """Escape a name with as many zeros as tell it from a name that really holds such backslashes."""
    return next(spelt for zeros in count() if not is_taken(spelt := escaped(name, zeros)))


def unescaped(name: str) -> str:
    """Give the local path that a table shows as `name`."""
    return _ESCAPE.sub(lambda escape: os.fsdecode(bytes.fromhex(escape[1])), name)


def member_name(stored: str) -> str:
    while stored.startswith(("./", "/")):
        stored = stored.partition("/")[2]
    return stored


def folders_of(location: str) -> list[str]:
    """Give the folders above a file, outermost first. A server is no folder, but a bucket is."""
    if not is_url(location):
        return [part for part in location.split(os.sep)[1:-1] if part]
    parts = public(plain_name(location)).partition("://")[2].split("/")
    return [part for part in parts[is_http(location) : -1] if part]


def split_member(name: str) -> tuple[str, str] | None:
    """Give (member, archive) of a name in fsspec's form, zip://member::archive."""
    match = _MEMBER.match(name)
    return (match[1], match[2]) if match else None


def is_archive(name: str) -> bool:
    return name[-8:].lower().endswith(ARCHIVE_SUFFIXES)


def folder_name(name: str) -> str:
    """An archive counts as the folder that it would unpack to."""
    return next((name[: -len(end)] for end in ARCHIVE_SUFFIXES if name.lower().endswith(end)), name)


def is_hidden(relative: str) -> bool:
    """Say whether a path leads through what a system keeps for itself, such as Synology's thumbnails."""
    enclosed = f"/{relative}/"
    return "/." in enclosed or "/__MACOSX/" in enclosed or "/@eaDir/" in enclosed


def is_named_as_other(name: str) -> bool:
    return _OTHER.search(name[-13:]) is not None and not is_named_as_image(name)


def absolute(name: str, root: str | None) -> str:
    """Give an absolute local path, or a URL."""
    if "://" in name or name.startswith("file:"):
        if name.startswith(("file:", "local://")):
            path = re.sub(r"^(?:file|local):(?://(?:localhost(?=/))?)?", "", name)
            name = path if os.path.lexists(path) else unquote(path)
        elif is_url(name):
            return name
    if name.startswith("~") and not os.path.lexists(name):
        name = os.path.expanduser(name)
    if root is None or os.path.isabs(name):
        return _normal(name)
    return join(root, name.removeprefix("./")) if is_url(root) else _normal(os.path.join(root, name))


def _normal(path: str) -> str:
    # abspath takes link/.. for the link's own parent, where the system takes the parent of its target.
    head, dots, tail = path.rpartition(os.pardir + os.sep)
    if dots and (not head or head.endswith(os.sep)):
        path = os.path.join(os.path.realpath(head + dots), tail)
    return os.path.abspath(path)


def join(folder: str, relative: str) -> str:
    if is_http(folder):
        base, mark, query = folder.partition("?")
        return (
            f"{base.rstrip('/')}/{relative if '?' in relative else relative.replace('#', '%23')}{mark}{query}"
        )
    return folder + relative if folder.endswith("/") else f"{folder}/{relative}"


def parent(location: str) -> str:
    return location.partition("?")[0].rpartition("/")[0] if is_url(location) else os.path.dirname(location)


def as_stored(location: str) -> str:
    """Unescape a location, unless it is a URL or a file really has that name."""
    is_escaped = "\\x" in location and not is_url(location) and not os.path.exists(location)
    return unescaped(location) if is_escaped else location
