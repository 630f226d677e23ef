"""Write tar shards in WebDataset's layout. `datasets` wants the same members in every sample."""

import base64
import json
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from rayimg.results.cells import finite
from rayimg.results.folder import Folder
from rayimg.results.meaning import MEANING_COLUMNS
from rayimg.saving.packs.classes import Classes, opened_shard, shards_in, written_classes
from rayimg.saving.packs.kind import Shards
from rayimg.saving.packs.rows import PICTURE
from rayimg.saving.tables import check_names, other_columns

_BLOCK = tarfile.BLOCKSIZE
_SIDECARS = {"txt": "", "json": "null"}  # with what stands for a null
# `datasets` and `webdataset` hand all of these to Pillow, which goes by content.
_ORDINARY = (".jpg", ".png", ".webp", ".tif", ".bmp", ".gif")
_JSON_KINDS = {
    str: "text",
    int: "a number",
    float: "a number",
    bool: "boolean",
    list: "a list",
    dict: "a struct",
}
_BLANK_HEADER = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_MODES, _TIME, _REST = _BLANK_HEADER[100:124], _BLANK_HEADER[136:148], _BLANK_HEADER[156:]
_FIXED_SUM = sum(_MODES + _TIME + b" " * 8 + _REST)


class _Sample(NamedTuple):
    """The first of a pack, which the others must be like."""

    suffix: str  # of its picture
    has_mask: bool
    kinds: dict[str, str | None]  # of each column's value in JSON; None for a null

    @classmethod
    def of(cls, members: dict[str, bytes]) -> "_Sample":
        row = json.loads(members.get(".columns.json") or members[".json"])
        texts = [name for name in _SIDECARS if f".{name}" in members]
        row |= {name: "" for name in texts if name == "txt" or ".columns.json" in members}
        kinds = {name: _JSON_KINDS.get(type(value)) for name, value in row.items()}
        return cls(next(iter(members)), any(suffix.startswith(".mask.") for suffix in members), kinds)


class TarShards(Shards):
    _first: _Sample | None = None
    _suffix: str | None = None  # which pictures of mixed formats share
    _checked: pa.Schema | None = None

    def settle(self, first: list[pa.RecordBatch], images: Any) -> None:
        if self.earlier:
            self._first = _first_sample(self.folder, self.earlier[0])
            self._suffix = self._first.suffix if self._first.suffix in _ORDINARY else None
        self._check(first[0])
        self.classes = Classes.of(self.folder, images, first[0].schema, self._written_classes)

    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch.schema != self._checked:
            self._check(batch)
            self._checked = batch.schema
        batch = self.classes.renumbered(batch)
        for name in MEANING_COLUMNS:
            is_wanted = bool(self._first and name in self._first.kinds)
            if is_wanted != (name in batch.schema.names):
                nulls = pa.nulls(len(batch))
                batch = batch.append_column(name, nulls) if is_wanted else batch.drop_columns(name)
        return batch

    def _written_classes(self) -> list[list[str]]:
        return [written_classes(self.folder, list(shards_in(self.folder, "tar")))]

    def _check(self, batch: pa.RecordBatch) -> None:
        new = _Sample.of(dict(next(self._samples(batch.slice(0, 1)))))
        old = self._first = self._first or new
        # A null mask has no member, so a sample without one does not show that its pack has none.
        masks = ["mask"] * (old.has_mask and "mask" not in batch.schema.names)
        check_names(new.kinds, [*old.kinds, *masks], self.place)
        if (new.suffix in _ORDINARY) != (old.suffix in _ORDINARY):
            raise other_columns(self.place, f"its pictures are {old.suffix} files, and these {new.suffix}")
        for name, kind in new.kinds.items():
            if kind and old.kinds.get(name) not in (kind, None):
                raise other_columns(self.place, f"{name} is {old.kinds[name]} there, and {kind} here")

    def write(self, stream: BinaryIO, stem: str, batches: Iterator[pa.RecordBatch]) -> None:
        number = 0
        for batch in batches:
            parts = []
            for members in self._samples(batch):
                for suffix, data in members:
                    header = _header(f"{stem}-{number:06}{suffix}", len(data))
                    parts += [header, data, bytes(-len(data) % _BLOCK)]
                number += 1
            stream.write(b"".join(parts))
        stream.write(bytes(2 * _BLOCK))

    def _samples(self, batch: pa.RecordBatch) -> Iterator[list[tuple[str, bytes]]]:
        types = {field.name: field.type for field in batch.schema}
        sidecars = [name for name in _SIDECARS if types.get(name) in (pa.string(), pa.null())]
        ours = ".columns.json" if "json" in sidecars else ".json"
        for row in batch.to_pylist():
            image = row.pop("image")
            members = [(self._shared(image["path"]), image["bytes"])]
            if types.get("mask") == PICTURE and (mask := row.pop("mask")) and mask["bytes"]:
                members.append((f".mask{mask['path']}", mask["bytes"]))
            if "label_id" in row:
                members.append((".cls", str(-1 if row["label_id"] is None else row["label_id"]).encode()))
            for name in sidecars:
                text = _SIDECARS[name] if row[name] is None else row.pop(name)
                members.append((f".{name}", text.encode()))
            if types.get("phash") == pa.uint64() and row["phash"] is not None:
                row["phash"] = f"{row['phash']:016x}"  # JSON readers overflow at 64 bits
            members.append((ours, _json(row)))
            yield members

    def _shared(self, suffix: str) -> str:
        if suffix not in _ORDINARY:
            return suffix
        self._suffix = self._suffix or suffix
        return self._suffix


def _first_sample(folder: Folder, shard: str) -> _Sample:
    members: dict[str, bytes] = {}
    with opened_shard(folder, shard) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
        for member in tar:
            key, dot, suffix = member.name.partition(".")
            if not key.endswith("-000000"):
                break
            content = tar.extractfile(member) if suffix.endswith("json") else None
            members[dot + suffix] = content.read() if content else b""
        return _Sample.of(members)


def _header(name: str, size: int) -> bytes:
    """Make the header that `tarfile` would, but faster: this runs for every member, and holds the GIL."""
    text, length = name.encode(), b"%011o\0" % size
    checksum = b"%06o\0 " % (_FIXED_SUM + sum(text) + sum(length))
    return b"".join([text.ljust(100, b"\0"), _MODES, length, _TIME, checksum, _REST])


def _other(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_other)


def _json(row: dict[str, Any]) -> bytes:
    try:
        return _ENCODER.encode(row).encode()
    except ValueError:  # JSON has no NaN or infinities
        return _ENCODER.encode(finite(row)).encode()
