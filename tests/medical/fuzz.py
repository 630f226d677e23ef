"""Coverage-guided fuzzing of the medical formats, from header to pixels. It needs atheris.

    python -m tests.medical.fuzz -max_total_time=60 [FOLDER OF MORE SEEDS]

A file must read as its header says, or be refused with `BadFile` or `NotAnImage`, quickly and in little
memory. An input that does otherwise is saved in the current folder, and is run again by passing its name.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["rayimg"]):
    from rayimg.errors import BadFile, NotAnImage
    from rayimg.formats import dicom, metaimage, nifti, nrrd
    from rayimg.formats.dicom import codecs  # noqa: F401 - otherwise imported later, with no coverage
    from rayimg.formats.signatures import identify
    from rayimg.medical.series import slice_facts
    from rayimg.options import Options
    from rayimg.sources.file import File
    from tests.medical.samples import MORE_SAMPLES, SAMPLES

TAGS = ("PatientName", "StudyDate", "StudyTime", "ImageType", "InstanceNumber", "FrameIncrementPointer")
OPTIONS = Options(series=True, geometry=True, mode="L", tags=TAGS, max_image_bytes=1 << 20)


def read_one(data):
    file = File("fuzzed", data, len(data))
    try:
        module = identify(file)
        if module not in (dicom, nifti, nrrd, metaimage):
            return
        header = module.read_header(file, OPTIONS)
        assert len(header.shape) in (3, 4, 5)
        assert all(type(side) is int and side > 0 for side in header.shape)
        if place := header.geometry:
            assert np.isfinite(
                [*(place.spacing or ()), *(place.origin or ()), *(place.direction or ())]
            ).all()
        slice_facts(header)
        if header.nbytes <= OPTIONS.max_image_bytes:
            array = module.decode(file, header, OPTIONS)
            assert (array.shape, array.dtype) == (header.shape, header.dtype)
            if module is dicom:
                dicom.to_display(array, header)
    except (BadFile, NotAnImage):
        pass


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as seeds:
        for name, make in (SAMPLES | MORE_SAMPLES).items():
            Path(seeds, name).write_bytes(make(Path(seeds)))
        replaying = any(Path(argument).is_file() for argument in sys.argv[1:])
        limits = ["-timeout=5", "-rss_limit_mb=2048", "-max_len=4000"]
        atheris.Setup([sys.argv[0], *limits, *([] if replaying else [seeds]), *sys.argv[1:]], read_one)
        atheris.Fuzz()
