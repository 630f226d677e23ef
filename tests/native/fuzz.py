"""Fuzz the JPEG decoder against libjpeg-turbo, under AddressSanitizer and UBSan.

    python -m tests.native.fuzz FOLDER [LIBFUZZER OPTION ...]

FOLDER keeps the program, its corpus and any failing input. On Debian this needs clang, libclang-rt-dev and
libjpeg-dev.
"""

import subprocess
import sys
from pathlib import Path

from tests.native import jpegs

NATIVE = Path(__file__).parents[2] / "rayimg" / "_native"
_SANITIZED = ("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all")


def build(program, flags=_SANITIZED):
    sources = [NATIVE / "processor.c", NATIVE / "targets.c", *NATIVE.glob("jpeg/*.c")]
    sources += [path for path in NATIVE.glob("resize/*.c") if path.name != "fuzz.c"]
    # Tracing each comparison of the inner loops would take most of the time.
    options = ["-O1", "-g", *flags, "-fno-sanitize-coverage=trace-cmp"]
    subprocess.run(["clang", *options, *sources, "-ljpeg", "-lm", "-o", program], check=True)


def write_seeds(folder):
    folder.mkdir(parents=True, exist_ok=True)
    long = jpegs.encode(jpegs.picture(72, 200, noise=60), "444", 98)  # it fills a lane's stream twice
    for index, data in enumerate(
        [*jpegs.assorted(120), long, jpegs.turned(jpegs.encode(jpegs.picture(9, 9)), 6)]
    ):
        (folder / f"seed-{index}").write_bytes(b"".join(jpegs.split_tables(data)) if index % 7 == 3 else data)


def fuzz(folder, *options):
    write_seeds(folder / "corpus")
    build(folder / "fuzz")
    return subprocess.run([folder / "fuzz", "corpus", *options], cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(fuzz(Path(sys.argv[1]).resolve(), *sys.argv[2:]))
