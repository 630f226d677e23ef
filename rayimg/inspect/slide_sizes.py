"""Telling DICOM slides from volumes. A slide's row describes its frames, so only its file has its size."""

import pyarrow as pa

from rayimg.errors import NotAnImage, as_bad_file
from rayimg.formats.codec import CodecSpec
from rayimg.formats.file import File
from rayimg.formats.registry import Codecs
from rayimg.results.cells import texts, values
from rayimg.results.source_files import SourceFiles


def dicom_slide_regions(batch: pa.RecordBatch) -> list[tuple[float, ...] | None]:
    """The region that covers each row's whole slide. None for a row that is no DICOM slide."""
    facts = zip(texts(batch, "path"), *(values(batch, name) for name in ("format", "depth")), strict=True)
    paths = [path if format == "dicom" and (depth or 1) > 1 else None for path, format, depth in facts]
    if not any(paths):
        return [None] * len(paths)
    files = map(SourceFiles().open, paths, values(batch, "file_bytes"))
    return [_region(file) if file else None for file in files]


def _region(file: File) -> tuple[float, ...] | None:
    try:
        slide = Codecs(CodecSpec()).identify(file).open_slide(file)
    except NotAnImage:
        return None
    except Exception as error:
        as_bad_file(error)  # raises shortages and our own bugs
        return None
    return (0.0, 0.0, float(slide[0].shape[-2]), float(slide[0].shape[-3])) if slide else None
