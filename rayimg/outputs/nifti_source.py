"""The time step and the meaning of the coordinates. No column holds them, so they come from a row's file."""

import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rayimg import columns
from rayimg.errors import BadFile, Error, NotAnImage, as_bad_file, check_machine
from rayimg.formats.header import Geometry
from rayimg.formats.nifti import _inflated_head, _parse
from rayimg.outputs.nifti import ALIGNED, Frame
from rayimg.pipeline.replan import planned_geometry
from rayimg.sources import names
from rayimg.sources.file import File
from rayimg.sources.lister import Lister, ListSpec
from rayimg.sources.opening import Opener

UNKNOWN = Frame(ALIGNED, ALIGNED)  # to something unnamed; code 0 would make readers drop the geometry
_TIME_UNIT_BITS = 0x38
_SPACE_CODES = range(1, 6)


class NiftiSources:
    """`options` are the destination's, so they are shown to no other server, and no other is asked."""

    def __init__(self, destination: str, options: Mapping[str, object] | None) -> None:
        self._destination, self._options = destination, options
        self._lister = Lister(ListSpec(storage_options=options))  # it indexes an archive once
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return NiftiSources, (self._destination, self._options)

    def frame(self, source: str | bytes | None, file_bytes: object, array: np.ndarray) -> Frame | None:
        """That of the NIfTI file at a path or in bytes; None if it is out of reach or has changed."""
        try:
            file = File("", source, len(source)) if isinstance(source, bytes) else self._open(source)
            if file is None or (isinstance(file_bytes, int) and file_bytes != file.size):
                return None
            fields = _parse(_inflated_head(file) if file.head.startswith(b"\x1f\x8b") else file.head)
            return _frame(fields, len(array) if array.ndim == 5 else 1)
        except (Error, NotAnImage, OSError, ValueError) as error:
            check_machine(error)
            return None

    def geometry(
        self, path: str | None, file_bytes: object, note: bytes, array: np.ndarray
    ) -> Geometry | None:
        """That of a row which was resampled with no columns for it; None as for `frame`."""
        try:
            file = self._open(path)
            if file is None or (isinstance(file_bytes, int) and file_bytes != file.size):
                return None
            return planned_geometry(note, file, array.shape)
        except Exception as error:
            as_bad_file(error)  # raises shortages and our own bugs
            return None

    def is_segmentation(self, path: str | None) -> bool:
        from rayimg.medical.segmentations import read_segmentation

        try:
            return bool((file := self._open(path)) and read_segmentation(file, ListSpec.max_bytes))
        except (Error, NotAnImage, OSError) as error:
            check_machine(error)
            return False

    def _open(self, path: str | None) -> File | None:
        member = names.split_member(path or "")
        location = member[1] if member else path
        if not location or names.origin(location) not in ("", names.origin(names.public(self._destination))):
            return None
        with self._lock:
            entries = self._lister.entries(pa.chunked_array([columns.strings([path])]), None)
        (file,) = Opener(entries, self._lister.storage, ListSpec.max_bytes, whole=False).open(entries)
        return None if isinstance(file, BadFile) else file


def _frame(fields: Any, times: int) -> Frame:
    sform, qform = (int(fields[name]) for name in ("sform_code", "qform_code"))
    code = sform if sform > 0 else qform  # of the transform that the geometry was read from
    code = code if code in _SPACE_CODES else ALIGNED
    # Our qform repeats the sform, so it keeps a code of its own only if the file's two agreed.
    fields["pixdim"][0] = -1 if fields["pixdim"][0] < 0 else 1
    fields["pixdim"][1:4] = np.abs(fields["pixdim"][1:4])
    agree = qform in _SPACE_CODES and np.allclose(fields.get_qform(), fields.get_sform(), atol=1e-3)
    frame = Frame(code, qform if agree else code)
    step, offset = float(fields["pixdim"][4]), float(fields["toffset"])
    if times != (fields["dim"][4] if fields["dim"][0] > 3 else 1) or not math.isfinite(step + offset):
        return frame  # a transform has changed the time axis
    unit = int(fields["xyzt_units"]) & _TIME_UNIT_BITS
    return frame._replace(time_step=step, time_offset=offset, time_unit=unit)
