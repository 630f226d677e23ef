"""Coverage-guided fuzzing of the medical formats, from header to pixels. It needs atheris.

    python -m tests.formats.volumes.fuzz -max_total_time=60 [FOLDER OF MORE SEEDS]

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
    from rayimg.features.volumes.facts import pack_facts
    from rayimg.features.volumes.grouping import find_volumes
    from rayimg.features.volumes.series_header import part_header, series_header
    from rayimg.formats.codec import CodecSpec
    from rayimg.formats.dicom import compressed  # noqa: F401 - otherwise imported later, with no coverage
    from rayimg.formats.file import File
    from rayimg.formats.registry import Codecs
    from tests.formats.volumes.samples import MORE_SAMPLES, SAMPLES

TAGS = ("PatientName", "StudyDate", "StudyTime", "ImageType", "InstanceNumber", "FrameIncrementPointer")
TAGS += ("DiffusionBValue", "PixelMeasuresSequence.PixelSpacing", "(0019,100C)", "(0020,9157)", "(0029,1010)")
CODECS = Codecs(CodecSpec(volumes=True, geometry=True, display=True, tags=TAGS, max_bytes=1 << 20))
with atheris.instrument_imports(include=["rayimg"]):
    MEDICAL = [CODECS.named(name) for name in ("dicom", "nifti", "nrrd", "metaimage")]


def check(codec, file, header, part):
    assert len(header.shape) in (3, 4, 5)
    assert all(type(side) is int and side > 0 for side in header.shape)
    if place := header.geometry:
        assert np.isfinite([*(place.spacing or ()), *(place.origin or ()), *(place.direction or ())]).all()
    if header.nbytes <= CODECS.spec.max_bytes:
        array = codec.decode(file, part)
        assert (array.shape[-3:], array.nbytes, array.dtype) == (
            header.shape[-3:],
            header.nbytes,
            header.dtype,
        )
        codec.to_display(array.reshape(header.shape), header)


def read_one(data):
    file = File("fuzzed", data, len(data))
    try:
        codec = CODECS.identify(file)
        if codec not in MEDICAL:
            return
        header = codec.read_header(file)
        check(codec, file, header, header)
        for volume in find_volumes([pack_facts(header)]):
            part = part_header(header, None if volume.frames == [None] else volume.frames)
            check(codec, file, series_header([part]), part)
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
