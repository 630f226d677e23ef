"""Read MetaImage: lines of `Key = Value`, then the voxels (.mha) or the name of their file (.mhd)."""

import re
from collections import UserDict

import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, NotAnImage, Unusable
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.geometry import from_axes, millimetres_in
from rayimg.formats.header import Detailed, Geometry
from rayimg.formats.volumes.voxels import Encoding, Voxels, data_files, text_header

_LAST_LINE = re.compile(rb"^[ \t]*ElementDataFile[ \t]*[=:].*\n", re.MULTILINE | re.IGNORECASE)
_TYPES = {"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4"}
_TYPES |= {"LONG": "i4", "ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8"}
_FIELD = re.compile(r"([^=:]*)[=:]?(.*)", re.DOTALL)


class Fields(UserDict[str, str]):
    """A header's values, by their keys in any case."""

    def __init__(self, lines: list[str]) -> None:
        pairs = (_FIELD.findall(line)[0] for line in lines)
        super().__init__({key.strip().lower(): value.strip() for key, value in pairs})

    @override
    def __contains__(self, key: object) -> bool:
        return str(key).lower() in self.data

    @override
    def __getitem__(self, key: str) -> str:
        return self.data[key.lower()]


class MetaImageCodec(Codec[Detailed[Voxels]]):
    @override
    def read_header(self, file: File) -> Detailed[Voxels]:
        lines, end = text_header(file, _LAST_LINE)
        fields = Fields(lines)
        if not "image".startswith(fields.get("ObjectType", "").lower()):  # it may be cut inside the word
            raise NotAnImage(f"it is a MetaIO {fields['ObjectType']}, not an image")
        for name in ("NDims", "DimSize", "ElementType", "ElementDataFile"):
            if name not in fields:
                raise BadFile(f"its header is cut short or has no {name}")
        rank = _integer(fields, "NDims", 0)
        if not 2 <= rank <= 4:
            raise Unusable(f"it has {rank} dimensions, and only two to four can be read")
        sizes = _numbers(fields, ["DimSize"], np.ones(rank))
        shape = (*map(int, sizes[::-1]), _integer(fields, "ElementNumberOfChannels", 1))

        encoding: Encoding = "zlib" if _flag(fields, "CompressedData") else "raw"
        if "BinaryData" in fields and not _flag(fields, "BinaryData"):
            encoding = "text"
        place, start = fields["ElementDataFile"], _integer(fields, "HeaderSize", 0)
        if place.upper() == "LOCAL":
            voxels = Voxels(_sample_type(fields), shape, encoding, start=start or end)
        else:
            listed = file.head[end:] if len(file.head) == file.size else file.read_range(end, 1 << 24)
            names = [line.strip() for line in listed.decode(errors="surrogateescape").splitlines()]
            voxels = Voxels(_sample_type(fields), shape, encoding, data_files(place, names), start)
        geometry = _geometry(fields, rank) if self.spec.geometry else None
        header = Detailed(
            "metaimage", shape, voxels.dtype.newbyteorder("="), voxels, medical=True, geometry=geometry
        )
        voxels.check_claim(file, header, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[Voxels]) -> np.ndarray:
        return header.detail.read(file, self.spec.max_bytes)


def _flag(fields: Fields, name: str) -> bool:
    return fields.get(name, "").startswith(("T", "t", "1"))


def _integer(fields: Fields, name: str, default: int) -> int:
    return int(_numbers(fields, [name], np.array([default]))[0])


def _numbers(fields: Fields, synonyms: list[str], default: np.ndarray) -> np.ndarray:
    """Give the first of these fields that is present, which must have as many numbers as `default`."""
    name = next((name for name in synonyms if name in fields), None)
    if name is None:
        return default
    try:
        values = np.array(fields[name].split()[: default.size], float).reshape(default.shape)
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    raise BadFile(f"its {name} is {fields[name][:80]!r}, where {default.size} numbers belong")


def _sample_type(fields: Fields) -> np.dtype:
    code = _TYPES.get(fields["ElementType"].upper().removeprefix("MET_").removesuffix("_ARRAY"))
    if code is None:
        raise Unusable(
            f"its voxels are of the type {fields['ElementType']!r}; save them as integers or floats"
        )
    big = _flag(
        fields, "BinaryDataByteOrderMSB" if "BinaryDataByteOrderMSB" in fields else "ElementByteOrderMSB"
    )
    return np.dtype((">" if big else "<") + code)


def _geometry(fields: Fields, rank: int) -> Geometry | None:
    """Read the geometry. An absent field means unit spacing, no offset or no rotation."""
    spacing = _numbers(fields, ["ElementSpacing", "ElementSize"], np.ones(rank))
    offset = _numbers(fields, ["Offset", "Position", "Origin"], np.zeros(rank))
    rows = _numbers(fields, ["TransformMatrix", "Rotation", "Orientation"], np.eye(rank))  # a row an axis
    unit, spatial = millimetres_in(fields.get("DistanceUnits", "")), min(rank, 3)
    axes, origin = np.zeros((3, spatial)), np.zeros(3)
    axes[:spatial], origin[:spatial] = (rows.T * spacing)[:spatial, :spatial], offset[:spatial]
    return from_axes(axes * unit, origin * unit)
