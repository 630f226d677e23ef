"""What this copy of rayimg is: its version and its source."""

from functools import cache
from pathlib import Path

VERSION = "0.2.0"


@cache
def checkout() -> str:
    """The version and a digest of the source, which tells apart two checkouts of one version."""
    import hashlib

    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("[!.]*.py")))
    return f"{VERSION}+{hashlib.sha256(b''.join(sources.split())).hexdigest()[:12]}"
