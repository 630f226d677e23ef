"""The geometry of rows that were read with no columns for it.

Their `image` field notes the options, so that `save` can plan each row again from its file's header.
"""

import json
import sys
from dataclasses import asdict

import pyarrow as pa

from rayimg.core.plan import Planner, PlanSpec
from rayimg.crops import CenterCrop, RandomCrop
from rayimg.formats.header import Geometry, Header
from rayimg.options import Options, parse
from rayimg.results.grids import GRID_KEY


def with_note(field: pa.Field, options: Options) -> pa.Field:
    if not (options.resample or options.size or options.tiles):
        return field
    fit = options.fit
    note: dict[str, object] = {"resample": options.resample, "size": options.size, "fit": fit}
    if options.tiles or isinstance(fit, RandomCrop):
        note["fit"] = "region"
    elif isinstance(fit, CenterCrop):
        note["fit"] = asdict(fit)
    return field.with_metadata((field.metadata or {}) | {GRID_KEY: json.dumps(note)})


def planned_geometry(
    note: bytes | None, header: Header, shape: tuple[int, ...], region: tuple | None, is_flipped: bool
) -> Geometry | None:
    """None unless the file, with the noted options, gives a grid of this shape."""
    noted = json.loads(note or "{}")
    fit = noted.pop("fit", "stretch")
    if by_region := fit == "region":
        fit, noted["size"] = "stretch", None
    if bool(region) != (by_region or isinstance(fit, dict)):
        return None
    options = parse(noted | {"fit": CenterCrop(**fit) if isinstance(fit, dict) else fit})
    spec = PlanSpec(sys.maxsize, resample=options.resample, size=options.size, fit=options.fit)
    plan = Planner(spec, lambda function, items: list(map(function, items))).plan(header)
    geometry, grid = plan.result_geometry(), plan.layout[0]
    if _slices(grid) != _slices(shape):
        return None
    if not (geometry and region and by_region):
        return geometry if grid[-3:-1] == shape[-3:-1] else None
    from rayimg.features.volumes.geometry import mirrored, resized

    (left, top, right, bottom), (height, width) = region, shape[-3:-1]
    geometry = resized(geometry, ((bottom - top) / height, (right - left) / width), (top, left))
    return mirrored(geometry, width) if is_flipped else geometry


def _slices(shape: tuple[int, ...]) -> int:
    return shape[-4] if len(shape) > 3 else 1
