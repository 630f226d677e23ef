"""Coverage-guided fuzzing of the header parsers that are rayimg's own. It needs atheris.

    python -m benchmarks.fuzz_headers -max_total_time=60

A header must be sane, or be refused with `BadFile` or `NotAnImage`, quickly and in little memory. An input
that does otherwise is saved in the current folder, and is run again by passing its name.
"""

import logging
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rayimg"]):
    from rayimg.errors import BadFile, NotAnImage
    from rayimg.formats.signatures import format_module, identify
    from rayimg.options import Options
    from rayimg.sources.file import File
    from tests.formats.samples import FORMATS, SAMPLES

    MODULES = {format_module(name) for name in FORMATS}

OPTIONS = Options()
LIBRARY_PARSERS = {"tifffile", "PIL"}  # their errors mark a file as bad in their own words


def read_one(data: bytes) -> None:
    file = File("fuzzed", data, len(data))
    try:
        module = identify(file)
        if module not in MODULES:
            return
        header = module.read_header(file, OPTIONS)
    except (BadFile, NotAnImage):
        return
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(LIBRARY_PARSERS.intersection(Path(frame.filename).parts) for frame in frames):
            return
        raise
    if len(header.shape) not in (3, 4) or not all(type(side) is int and side > 0 for side in header.shape):
        raise AssertionError(f"a header that no array can have: {header}")


def main() -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as seeds:
        for sample in SAMPLES.values():
            Path(seeds, sample.name).write_bytes(sample.data)
        limits = ["-timeout=2", "-rss_limit_mb=2048", "-max_len=20000"]
        replaying = any(not argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], *([] if replaying else [seeds])], read_one)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
