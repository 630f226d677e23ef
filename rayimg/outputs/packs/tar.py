"""Tar shards in WebDataset's layout. `datasets` wants the same members in every sample."""

import base64
import json
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from rayimg.outputs.cells import finite
from rayimg.outputs.packs.rows import PICTURE
from rayimg.outputs.run import Run

_BLOCK = tarfile.BLOCKSIZE
_SIDECARS = {"txt": "", "json": "null"}  # with what stands for a null
# `datasets` and `webdataset` hand all of these to Pillow, which goes by content.
_ORDINARY = (".jpg", ".png", ".webp", ".tif", ".bmp", ".gif")
_BLANK_HEADER = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_MODES, _TIME, _REST = _BLANK_HEADER[100:124], _BLANK_HEADER[136:148], _BLANK_HEADER[156:]
_FIXED_SUM = sum(_MODES + _TIME + b" " * 8 + _REST)


class TarShards:
    def __init__(self, run: Run, earlier: list[str]) -> None:
        self._suffix: str | None = None  # that encoded rows of mixed formats share
        if earlier and run.encoding.format == "png":
            first = run.folder.open(earlier[0]).head[:100].rstrip(b"\0").decode(errors="replace")
            self._suffix = next(filter(first.endswith, _ORDINARY), None)

    def fit(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch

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


def _header(name: str, size: int) -> bytes:
    """What `tarfile` would write, but faster: this runs for every member, and holds the GIL."""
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
