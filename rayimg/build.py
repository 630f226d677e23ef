"""What this copy of rayimg is: its version, its source, and the C modules that were compiled for it."""

from functools import cache
from pathlib import Path

VERSION = "0.1.0"
C_MODULES = {
    "rayimg.formats.jpeg_bulk": "small JPEGs",
    "rayimg.formats.png_rows": "PNG row filters",
    "rayimg.pixels.resize_kernel": "cropping and resizing",
    "rayimg.sources.local_heads": "reading many small files",
    "rayimg.medical.voxel_loops": "resampling volumes",
}


@cache
def checkout() -> str:
    """The version and a digest of the source, which tells apart two checkouts of one version."""
    import hashlib

    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py")))
    return f"{VERSION}+{hashlib.sha256(b''.join(sources.split())).hexdigest()[:12]}"
