"""Read NRRD, with its data attached or in files of its own. pynrrd reads the header."""

import re
from typing import Any

import nrrd
import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, Unusable
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.geometry import from_axes, from_spacing, millimetres_in
from rayimg.formats.header import Detailed, Geometry
from rayimg.formats.volumes.voxels import Encoding, Voxels, data_files, text_header

_BLANK_LINE = re.compile(rb"\n\r?\n")
_LIST = re.compile(r"data file: *LIST\b")
# pynrrd knows a field by one spelling. The format allows any case, and no spaces.
_FIELDS = {
    name.replace(" ", ""): name
    for name in (
        *("data file", "line skip", "byte skip"),
        *("space directions", "space origin", "space units", "space dimension"),
    )
}
# ITK writes the colours of a picture as a vector, which the header's default tells by its type.
_COLOURS = {("rgb-color", 3): "rgb", ("3-color", 3): "rgb", ("rgba-color", 4): "rgb+alpha", ("vector", 3): ""}
_CASELESS = ("type", "encoding", "endian", "kinds", "space", "space directions")
_SIDES = re.compile(r"(r|l)(?:ight|eft)?(a|p)(?:nterior|osterior)?(s|i)(?:uperior|nferior)?(?:t|time)?")
_TYPES = {
    name.replace(" ", ""): code
    for code, names in {
        "i1": "signed char,int8,int8_t",
        "u1": "uchar,unsigned char,uint8,uint8_t",
        "i2": "short,short int,signed short,signed short int,int16,int16_t",
        "u2": "ushort,unsigned short,unsigned short int,uint16,uint16_t",
        "i4": "int,signed int,int32,int32_t",
        "u4": "uint,unsigned int,uint32,uint32_t",
        "i8": "longlong,long long,long long int,signed long long,signed long long int,int64,int64_t",
        "u8": "ulonglong,unsigned long long,unsigned long long int,uint64,uint64_t",
        "f4": "float",
        "f8": "double",
    }.items()
    for name in names.split(",")
}
_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gzip": "gzip",
    "gz": "gzip",
    "bzip2": "bzip2",
    "bz2": "bzip2",
    "ascii": "text",
    "text": "text",
    "txt": "text",
    "hex": "hex",
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")

_Ordered = tuple[Voxels, list[int]]  # with the order of their axes in the result


class NrrdCodec(Codec[Detailed[_Ordered]]):
    @override
    def read_header(self, file: File) -> Detailed[_Ordered]:
        lines, end = text_header(file, _BLANK_LINE)
        lines = _respelt(lines)
        count = next((index + 1 for index, line in enumerate(lines) if _LIST.match(line)), len(lines))
        try:
            # Key/value pairs are free text, which may repeat or take a field's name.
            fields = nrrd.read_header(line for line in lines[:count] if not re.match(r"[^:]*:=", line))
        except (nrrd.NRRDError, ValueError, IndexError) as error:
            raise BadFile(f"its header is cut short or damaged: {error}") from None
        for name in ("type", "sizes", "encoding"):
            if name not in fields:
                raise BadFile(f"its header has no {name!r} field")
        encoding = _ENCODINGS.get(fields["encoding"])
        if encoding is None:
            raise Unusable(f"its encoding {fields['encoding']!r} is unknown; save it as raw or gzip")
        sizes = fields["sizes"].tolist()
        if fields.get("dimension") != len(sizes):
            raise BadFile(f"its header gives {len(sizes)} sizes for the dimension {fields.get('dimension')}")
        detached = fields.get("data file")
        voxels = Voxels(
            _sample_type(fields, encoding),
            tuple(sizes[::-1]),
            encoding,
            files=() if detached is None else data_files(detached, lines[count:]),
            start=end if detached is None else 0,
            lines=fields.get("line skip", 0),
            skip=fields.get("byte skip", 0),
        )

        space, time, channel = _axes(fields, len(sizes))
        order = [*time, *space[::-1], *channel]
        lengths = [sizes[axis] for axis in space] + [1] * ((3 if time else 2) - len(space))
        shape = (*(sizes[axis] for axis in time), *lengths[::-1], sizes[channel[0]] if channel else 1)
        geometry = _geometry(fields, space) if self.spec.geometry else None
        detail = (voxels, [len(sizes) - 1 - axis for axis in order])
        kind = fields["kinds"][channel[0]] if channel and "kinds" in fields else ""
        photometric = _COLOURS.get((kind, shape[-1]), "gray" if shape[-1] == 1 else "bands")
        header = Detailed(
            "nrrd",
            shape,
            voxels.dtype.newbyteorder("="),
            detail,
            medical=True,
            photometric=photometric,
            geometry=geometry,
        )
        voxels.check_claim(file, header, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Ordered]) -> np.ndarray:
        voxels, order = header.detail
        return voxels.read(file, self.spec.max_bytes).transpose(order).reshape(header.shape)


def _respelt(lines: list[str]) -> list[str]:
    """Give the header's lines, with each field written as pynrrd expects it."""
    lines = lines.copy()
    for index, line in enumerate(lines):
        key, colon, value = line.partition(":")
        if not colon or value.startswith("="):
            continue
        key = re.sub(r"[-_\s]", "", key.lower())
        key = _FIELDS.get(key, key)
        if key in ("space directions", "space origin"):  # it splits vectors at spaces, and only there
            value = " ".join(re.findall(r"\([^()]*\)|[^(]+", "".join(value.split())))
            value = re.sub("(?i)none(?=none)", "none ", value)
        lines[index] = f"{key}: {value.strip().lower() if key in _CASELESS else value.strip()}"
        if _LIST.match(lines[index]):  # file names follow
            break
    return lines


def _sample_type(fields: dict[str, Any], encoding: Encoding) -> np.dtype:
    code = _TYPES.get(fields["type"].replace(" ", ""))
    if code is None:
        raise Unusable(f"its voxels are of the type {fields['type']!r}; save them as integers or floats")
    dtype = np.dtype(code)
    if dtype.itemsize == 1 or encoding == "text":
        return dtype
    if fields.get("endian") not in ("little", "big"):
        raise Unusable("its header does not give the byte order; add 'endian: little' or 'endian: big'")
    return dtype.newbyteorder(fields["endian"])


def _steps(fields: dict[str, Any]) -> list[np.ndarray | None]:
    """Give each axis's step in space, if the file has any."""
    rows = fields.get("space directions", ())
    return [None if row is None or np.isnan(row).all() else np.asarray(row, float) for row in rows]


def _axes(fields: dict[str, Any], rank: int) -> tuple[list[int], list[int], list[int]]:
    """Say which of the file's axes are (x, y, z), which is time and which holds the channels."""
    kinds = fields.get("kinds", ["domain"] * rank)
    steps = _steps(fields)
    if len(kinds) != rank or len(steps) not in (0, rank):
        raise BadFile(f"its 'kinds' or 'space directions' do not have {rank} entries")
    domain = [
        axis
        for axis, kind in enumerate(kinds)
        if kind != "time" and (steps[axis] is not None if steps else kind in _SPATIAL_KINDS)
    ]
    space = domain[:3]
    others = [axis for axis in range(rank) if axis not in space]
    # A list along the slowest axis is a run of volumes; along any other, the components of a voxel.
    time = [
        axis
        for axis in others
        if kinds[axis] == "time"
        or axis in domain
        or (axis == rank - 1 and kinds[axis] in ("list", *_SPATIAL_KINDS))
    ]
    channel = [axis for axis in others if axis not in time]
    if not space or len(time) > 1 or len(channel) > 1:
        raise Unusable("its axes are not up to three of space, one of time and one of channels; split it")
    return space, time, channel


def _geometry(fields: dict[str, Any], space: list[int]) -> Geometry | None:
    if len(space) < 2:
        return None
    steps = _steps(fields)
    if not steps:
        spacings, units = fields.get("spacings", ()), dict(enumerate(fields.get("units", ())))
        if len(spacings) <= max(space):
            return None
        return from_spacing(
            np.array([spacings[axis] * millimetres_in(units.get(axis, "")) for axis in space])
        )

    def in_three_dimensions(values: Any, fill: float = 0.0) -> np.ndarray:
        return np.array([*values, fill, fill, fill][:3], float)

    sides = _SIDES.fullmatch(re.sub("[-_ ]", "", fields.get("space", "")))  # such as RAS, or RAST with time
    to_lps = [1 if side in "lps" else -1 for side in (sides.groups() if sides else "lps")]
    scale = in_three_dimensions(map(millimetres_in, fields.get("space units", ())), 1.0) * to_lps
    axes = np.column_stack([in_three_dimensions(steps[axis]) * scale for axis in space])
    return from_axes(axes, in_three_dimensions(fields.get("space origin", ())) * scale)
