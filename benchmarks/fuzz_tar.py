"""Coverage-guided fuzzing of the tar index. It needs atheris and GNU tar.

python -m benchmarks.fuzz_tar -max_total_time=60
"""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["rayimg"]):
    from rayimg.errors import BadFile
    from rayimg.sources.archives import tar
    from rayimg.sources.archives.members import Archive, TarEntry
    from rayimg.sources.archives.tar_index import TarIndex

warnings.simplefilter("ignore")
tar._checks_out = lambda block: True  # or hardly any altered header would be parsed


def read_one(data):
    try:
        offsets = [member.offset for member in tar.members(io.BytesIO(data))]
        index = TarIndex(Archive("a.tar", "a.tar"), TarEntry, lambda size: size < 1 << 16)
        index.read(tar.stream_reader(io.BytesIO(data)))
    except BadFile:
        return
    assert offsets == sorted(set(offsets)) and all(offset <= len(data) for offset in offsets)
    for entry in index.entries():
        entry.path.encode()
        if not entry.fault and entry.pieces and entry.data is not None and entry.size < 1 << 20:
            assert len(entry.unpack(entry.data)) == entry.size


with tempfile.TemporaryDirectory() as seeds:
    for format in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(Path(seeds, str(format)), "w", format=format) as archive:
            for kind in (tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.DIRTYPE):
                member = tarfile.TarInfo("é" * 40 + "/" + "a" * 60)
                member.type, member.linkname = kind, "b"
                archive.addfile(member)
    Path(seeds, "holes").write_bytes((b"x" * 512 + bytes(512)) * 6)
    os.truncate(Path(seeds, "holes"), 1 << 16)
    for index, flag in enumerate(["--format=gnu", *(f"--sparse-version={v}" for v in ("0.0", "0.1", "1.0"))]):
        flags = ["--format=pax", flag, "-S", "--hole-detection=raw", "-b1"]
        subprocess.run(["tar", *flags, "-cf", f"sparse{index}", "holes"], cwd=seeds, check=True)
    atheris.Setup([sys.argv[0], "-timeout=2", "-max_len=8192", *sys.argv[1:], seeds], read_one)
    atheris.Fuzz()
