"""Write .nii.gz. nibabel makes the header, and ISA-L packs the voxels where they lie."""

from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from rayimg.formats.header import Geometry

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_LEVEL = 2  # about three times as fast as libdeflate's fastest, for files that are a few percent larger
_AS_GZIP = 16 + isal_zlib.MAX_WBITS
_MILLIMETRES = 2
SCANNER, ALIGNED = 1, 2


class Reference(NamedTuple):
    """Says what a volume's coordinates and times are measured against, in NIfTI's codes."""

    sform_code: int = SCANNER
    qform_code: int = SCANNER
    time_step: float = 0.0  # unknown; 1 would be an invented step
    time_offset: float = 0.0
    time_unit: int = 0


class Position(NamedTuple):
    geometry: Geometry | None = None
    reference: Reference = Reference()


def encode_nifti(array: np.ndarray, position: Position, is_rgb: bool) -> bytes:
    channels = array.shape[-1]
    if is_colour := is_rgb and array.dtype == np.uint8:
        array = np.ascontiguousarray(array).view([(name, np.uint8) for name in "RGBA"[:channels]])
    if is_vector := channels > 1 and not is_colour:  # its parts go on the fifth axis, after time
        voxels = np.moveaxis(array.reshape(*(1, 1, *array.shape)[-5:]), -1, 0)
    else:
        voxels = array[..., 0]
    voxels = np.ascontiguousarray(voxels, voxels.dtype.newbyteorder("="))
    packer = isal_zlib.compressobj(_LEVEL, wbits=_AS_GZIP)
    parts = _header(voxels, is_vector, position), voxels.reshape(-1).view(np.uint8).data
    return b"".join([*map(packer.compress, parts), packer.flush()])


def _header(voxels: np.ndarray, is_vector: bool, position: Position) -> bytes:
    import nibabel

    geometry, reference = position
    header = nibabel.Nifti1Header() if max(voxels.shape) < 1 << 15 else nibabel.Nifti2Header()
    header.set_data_dtype(voxels.dtype)
    header.set_data_shape(voxels.shape[::-1])
    header.set_data_offset(header.single_vox_offset)
    header.set_intent("vector" if is_vector else "none")
    header["xyzt_units"] = _MILLIMETRES | reference.time_unit
    header["pixdim"][1:4] = geometry.spacing if geometry else 0  # 1 would be an invented spacing
    header["pixdim"][4], header["toffset"] = reference.time_step, reference.time_offset
    if geometry and geometry.origin and geometry.direction:
        direction, affine = np.reshape(geometry.direction, (3, 3)), np.eye(4)
        affine[:3] = np.column_stack([direction * geometry.spacing, geometry.origin])
        header.set_sform(_LPS_TO_RAS @ affine, reference.sform_code)
        if np.allclose(direction.T @ direction, np.eye(3), atol=1e-4):  # a qform cannot hold gantry tilt
            header.set_qform(_LPS_TO_RAS @ affine, reference.qform_code)
    return header.binaryblock.ljust(header.single_vox_offset, b"\0")
