"""Read NIfTI-1 and NIfTI-2, as single files or pairs, gzipped or not. nibabel reads the header."""

import gzip
import math
import re
import zlib
from typing import Any

import numpy as np
from typing_extensions import override

from rayimg.errors import BadFile, NotAnImage, Unusable, check_machine
from rayimg.formats.codec import Codec
from rayimg.formats.file import File
from rayimg.formats.geometry import from_axes, from_spacing
from rayimg.formats.header import Detailed, Geometry
from rayimg.formats.samples import rescale_into, rescaled_type
from rayimg.formats.volumes.voxels import Voxels

_MAGIC = re.compile(rb".{4}n[+i]2\0|.{344}n[+i]1\0", re.DOTALL)
_HEADER_BYTES = {1: 348, 2: 540}
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the unit's code: metres, microns
_ROUNDING = 0.02  # what a quaternion's squares may sum to beyond 1, if it was written with two decimals
_RAS_TO_LPS = np.array([[-1.0], [-1.0], [1.0]])

_Scaled = tuple[Voxels, tuple[float, float]]  # with their slope and intercept


class NiftiCodec(Codec[Detailed[_Scaled]]):
    @override
    def read_header(self, file: File) -> Detailed[_Scaled]:
        gzipped = file.head.startswith(b"\x1f\x8b")
        fields = read_fields(file)
        rank = int(fields["dim"][0])
        if not 1 <= rank <= 7:
            raise BadFile(f"its header gives {rank} dimensions")
        width, height, depth, times, components, *others = (fields["dim"][1 : rank + 1].tolist() + [1] * 7)[
            :7
        ]
        if others != [1, 1]:
            raise Unusable("it has more than five dimensions; split it along the sixth and seventh")
        stored, colours = _sample_type(fields)
        offset, paired = float(fields["vox_offset"]), b"i" in fields["magic"].item()
        if not 0 <= offset < math.inf:
            raise BadFile("its header does not say where the data starts")
        voxels = Voxels(
            stored,
            (components, times, depth, height, width, colours),
            "gzip" if gzipped else "raw",
            files=(_image_name(file.name),) if paired else (),
            skip=int(offset) if paired else max(int(offset), fields.single_vox_offset),
        )

        line = (float(fields["scl_slope"]), float(fields["scl_inter"]))
        if not (self.spec.rescale and colours == 1 and line[0] and math.isfinite(line[0])):
            line = (1.0, 0.0)
        elif not math.isfinite(line[1]):
            line = (line[0], 0.0)
        dtype, _ = rescaled_type(stored.newbyteorder("="), stored.itemsize * 8, {line})
        front = (times, depth) if times > 1 else (depth,) if rank > 2 else ()
        geometry = _geometry(fields, rank) if self.spec.geometry else None
        shape = (*front, height, width, components * colours)
        photometric = "bands" if components > 1 else {1: "gray", 3: "rgb", 4: "rgb+alpha"}[colours]
        header = Detailed(
            "nifti", shape, dtype, (voxels, line), medical=True, photometric=photometric, geometry=geometry
        )
        voxels.check_claim(file, header, self.spec.max_bytes)
        return header

    @override
    def decode(self, file: File, header: Detailed[_Scaled]) -> np.ndarray:
        voxels, line = header.detail
        stored = np.moveaxis(voxels.read(file, self.spec.max_bytes), 0, -2).reshape(header.shape)
        if line == (1, 0):
            return stored
        out = np.empty(header.shape, header.dtype)
        for index in np.ndindex(header.shape[:-3]):
            rescale_into(out[index], stored[index], *line)
        return out


def _inflated_head(file: File) -> bytes:
    """Unpack the header. Every gzip file is taken for NIfTI, so the others are refused here."""
    named = file.name.lower().endswith((".nii.gz", ".nii"))
    head = b""
    try:
        with gzip.GzipFile(fileobj=file.open()) as stream:
            head = stream.read(_HEADER_BYTES[2])
    except (EOFError, OSError, zlib.error) as error:
        check_machine(error)
        if named:
            raise BadFile(f"its compressed header is cut short or damaged: {error}") from None
    if not named and not _MAGIC.match(head):
        raise NotAnImage("it is a gzip file that holds no NIfTI image")
    return head


def read_fields(file: File) -> Any:
    from nibabel.nifti1 import Nifti1Header
    from nibabel.nifti2 import Nifti2Header

    head = _inflated_head(file) if file.head.startswith(b"\x1f\x8b") else file.head
    match = _MAGIC.match(head)
    if not match:
        raise BadFile("it is named as NIfTI but holds no NIfTI header")
    version, kind = (2, Nifti2Header) if match.end() == 8 else (1, Nifti1Header)
    if len(head) < _HEADER_BYTES[version]:
        raise BadFile("it is cut short inside its header")
    return kind(head[: _HEADER_BYTES[version]], check=False)  # nibabel's checks print to the terminal


def _sample_type(fields: Any) -> tuple[np.dtype, int]:
    """Give the type of one sample, and how many colours a voxel has."""
    try:
        dtype = fields.get_data_dtype()
    except KeyError:
        raise BadFile(f"its header gives the unknown data type {fields['datatype']}") from None
    if dtype.names:
        return np.dtype(np.uint8), len(dtype.names)
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise Unusable(f"its voxels are {fields.get_value_label('datatype')}; save their parts as floats")
    return dtype, 1


def _image_name(path: str) -> str:
    match = re.search(r"([^/\\]*\.)(hdr)(\.gz)?$", path, re.IGNORECASE)
    if not match:
        raise Unusable("it is the header of a NIfTI pair, so it must be named .hdr, beside its .img")
    return match[1] + ("IMG" if match[2].isupper() else "img") + (match[3] or "")


def _geometry(fields: Any, rank: int) -> Geometry | None:
    unit = _MILLIMETRES.get(int(fields["xyzt_units"]) & 7, 1.0)
    sizes = fields["pixdim"]
    sizes[0] = -1 if sizes[0] < 0 else 1  # the qform's handedness, which many writers leave at 0
    sizes[1:4] = np.abs(sizes[1:4])
    if fields["sform_code"] > 0:
        affine = fields.get_sform()
    elif fields["qform_code"] > 0:
        if 1 < sum(float(fields[f"quatern_{name}"]) ** 2 for name in "bcd") < 1 + _ROUNDING:
            fields.quaternion_threshold = -_ROUNDING  # so nibabel takes it as a half turn, and normalises it
        try:
            affine = fields.get_qform()
        except ValueError:
            raise BadFile("its qform is damaged: its quaternion is no rotation") from None
    else:
        return from_spacing(sizes[1 : 4 if rank > 2 else 3].astype(float) * unit)
    affine = affine[:3] * _RAS_TO_LPS * unit
    flat = not affine[:, 2].any() and (rank < 3 or fields["dim"][3] == 1)
    return from_axes(affine[:, : 2 if flat else 3], affine[:, 3])
