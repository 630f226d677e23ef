"""Coverage-guided fuzzing of the picture formats: every header, and small pictures' pixels. It needs atheris.

    python -m benchmarks.fuzz_headers -max_total_time=60

A file must read as its header says or be refused, quickly and in little memory. What `as_bad_file` takes for
a bug or a shortage is a find. Such an input is saved in the current folder, and is run again by passing its
name. FUZZ_FORMATS="tiff jpeg" narrows the run.
"""

import logging
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rayimg"]):
    from rayimg.errors import BadFile, NotAnImage, as_bad_file
    from rayimg.formats.codec import Codec, CodecSpec
    from rayimg.formats.file import File
    from rayimg.formats.header import Header
    from rayimg.formats.registry import Codecs
    from tests.formats.samples import FORMATS, SAMPLES

    CHOSEN = os.environ.get("FUZZ_FORMATS", "").split() or FORMATS
    CODECS = [Codecs(CodecSpec(max_bytes=1 << 17, indices=indices)) for indices in (False, True)]
    FUZZED = {codecs.named(name) for codecs in CODECS for name in CHOSEN}

LIBRARY_PARSERS = {"tifffile", "PIL"}  # their errors mark a file as bad in their own words


class Find(BaseException):
    """Not an `Exception`, so that nothing takes it for a bad file."""


def read_header(codec: Codec[Header], file: File) -> Header:
    """Our own parsers must name the fault, not leave it to an IndexError."""
    try:
        header = codec.read_header(file)
    except (BadFile, NotAnImage):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(LIBRARY_PARSERS.intersection(Path(frame.filename).parts) for frame in frames):
            raise
        raise Find("a fault with no message of its own") from error
    if len(header.shape) not in (3, 4) or not all(type(side) is int and side > 0 for side in header.shape):
        raise Find(f"a header that no array can have: {header}")
    return header


def read_one(data: bytes) -> None:
    file = File("fuzzed", data, len(data))
    for codecs in CODECS:
        try:
            codec = codecs.identify(file)
            if codec not in FUZZED:
                return
            header = read_header(codec, file)
            if header.nbytes <= codec.spec.max_bytes:
                codec.decode_into(file, header, memoryview(bytearray(header.nbytes)))
        except NotAnImage:
            return
        except Exception as error:
            as_bad_file(error)


def main() -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as seeds:
        for sample in SAMPLES.values():
            if sample.format in CHOSEN:
                Path(seeds, sample.name).write_bytes(sample.data)
        limits = ["-timeout=5", "-rss_limit_mb=1024", "-max_len=20000"]
        replaying = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], *([] if replaying else [seeds])], read_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
