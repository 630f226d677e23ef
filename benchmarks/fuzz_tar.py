"""Coverage-guided fuzzing of the tar header reader. It needs atheris.

python -m benchmarks.fuzz_tar -max_total_time=60
"""

import io
import sys
import tarfile
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rayimg"]):
    from rayimg.errors import BadFile
    from rayimg.sources import tar

tar._checks_out = lambda block: True  # or hardly any altered header would be parsed


def read_one(data):
    try:
        offsets = [member.offset for member in tar.members(io.BytesIO(data))]
    except BadFile:
        return
    assert offsets == sorted(set(offsets)) and all(offset <= len(data) for offset in offsets)


with tempfile.TemporaryDirectory() as seeds:
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(Path(seeds, str(format)), "w", format=format) as archive:
            for kind in (tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE):
                member = tarfile.TarInfo("é" * 40 + "/" + "a" * 60)
                member.type, member.linkname = kind, "b"
                archive.addfile(member)
    atheris.Setup([sys.argv[0], "-timeout=2", "-max_len=8192", *sys.argv[1:], seeds], read_one)
    atheris.Fuzz()
