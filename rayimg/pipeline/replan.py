"""The geometry of rows that were resampled with no columns for it.

Their `image` field notes the options, so that `save` can plan each row again from its file's header.
"""

import json
import sys

import pyarrow as pa

from rayimg.formats.codec import CodecSpec
from rayimg.formats.header import Geometry
from rayimg.formats.signatures import Codecs
from rayimg.options import Options, parse
from rayimg.pipeline.plan import Planner, PlanSpec
from rayimg.sources.file import File

_KEY = b"rayimg.grid"


def with_note(field: pa.Field, options: Options) -> pa.Field:
    if options.geometry or not options.resample or not isinstance(options.fit, str):
        return field
    note = {"resample": options.resample, "size": options.size, "fit": options.fit}
    return field.with_metadata({_KEY: json.dumps(note)})


def note_of(schema: pa.Schema) -> bytes | None:
    return (schema.field("image").metadata or {}).get(_KEY) if "image" in schema.names else None


def planned_geometry(note: bytes, file: File, shape: tuple[int, ...]) -> Geometry | None:
    """None unless the file, with the noted options, gives a grid of this shape."""
    options = parse(json.loads(note))
    header = Codecs(CodecSpec(geometry=True)).identify(file).read_header(file)
    spec = PlanSpec(sys.maxsize, resample=options.resample, size=options.size, fit=options.fit)
    plan = Planner(spec, lambda function, items: list(map(function, items))).plan(header)
    return plan.result_geometry() if plan.layout[0][:-1] == shape[:-1] else None
