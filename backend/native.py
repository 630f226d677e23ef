"""Compiles rayimg's C library in place, if its sources have changed: python backend/native.py"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "rayimg" / "_native"
LIBRARY = FOLDER / "librayimg.so"
_STAMP = FOLDER / "librayimg.stamp"

# Without fused multiply-adds, x86-64 and Arm give the same bits. Without traps, rounding can be vectorised.
_FLAGS = ["-std=gnu11", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-trapping-math", "-g0"]
_LESS_OPTIMISED = {FOLDER / "png" / "rows.c"}  # GCC's -O3 is a fifth slower there
_TRIAL = "#include <math.h>\n#include <stdlib.h>\nvoid *trial(double size) { return malloc(floor(size)); }\n"


def system_compiler() -> list[str] | None:
    """Find a compiler that works. A machine may have only a stub, or lack the C library's headers."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "trial.c").write_text(_TRIAL)
        for name in [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]:
            command = [*shlex.split(name), *_FLAGS, "-shared", "trial.c", "-lm", "-o", "trial.so"]
            try:
                subprocess.run(command, cwd=scratch, capture_output=True, check=True)
            except (OSError, subprocess.CalledProcessError):
                continue
            return shlex.split(name)
    return None


def _zig_compiler() -> list[str]:
    if not find_spec("ziglang"):
        raise SystemExit("rayimg needs a C compiler to build. Install one, or run `pip install ziglang`.")
    return [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-mcpu=baseline",
    ]  # else it builds for this processor alone


def _checksum() -> int:
    """The sum that rayimg/_native/library.py checks."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(FOLDER.rglob("[!.]*.[ch]"))))


def _compile(compiler: list[str], scratch: Path) -> Path:
    flags = [*_FLAGS, f"-DSOURCES={_checksum()}u", *shlex.split(os.environ.get("CFLAGS", ""))]
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(scratch))  # not in the home

    def run(*arguments: object, out: Path) -> Path:
        subprocess.run([*compiler, *map(str, arguments), "-o", out], env=os.environ | caches, check=True)
        return out

    def compile_one(source: Path) -> Path:
        level = "-O2" if source in _LESS_OPTIMISED else "-O3"
        return run(level, *flags, "-c", source, out=scratch / f"{source.parent.name}-{source.stem}.o")

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(
            pool.map(compile_one, (one for one in sorted(FOLDER.rglob("[!.]*.c")) if one.stem != "fuzz"))
        )
    return run("-O2", *flags, "-shared", *objects, "-lm", out=scratch / LIBRARY.name)


def build(force: bool = False) -> None:
    stamp = f"{_checksum()} {zlib.crc32(Path(__file__).read_bytes())} {sysconfig.get_platform()}"
    if not force and LIBRARY.exists() and _STAMP.exists() and _STAMP.read_text() == stamp:
        return
    with tempfile.TemporaryDirectory() as scratch:
        built = _compile(system_compiler() or _zig_compiler(), Path(scratch))
        draft = FOLDER / f".{os.getpid()}.so"
        draft.write_bytes(built.read_bytes())
    draft.replace(LIBRARY)  # a running process keeps the one that it has loaded
    _STAMP.write_text(stamp)


if __name__ == "__main__":
    build()
