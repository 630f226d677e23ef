"""Microns a pixel, from wherever a TIFF says it."""

import math
import re

from tifffile import TiffPage

_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 282, 283, 296
MICRONS = {
    **dict.fromkeys(["µm", "μm", "um", "micron", "microns", "&#181;m", "&#xB5;m", "\\u00B5m"], 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25400.0},
}
_RESOLUTION_MICRONS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_COARSEST = 100  # beyond this, the resolution tags hold a screen's or a library's default
_APERIO = re.compile(r"\|\s*MPP\s*=\s*([^|;\s]+)")
_OME_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^>]*>")
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*["']([^"']*)["']""")
_IMAGEJ_UNIT = re.compile(r"^unit=(.+)$", re.MULTILINE)


def ome_pixels(first: TiffPage) -> dict[str, str]:
    """The attributes that describe the first image of an OME-TIFF; none for another TIFF."""
    element = _OME_PIXELS.search(first.description) if first.is_ome else None
    return dict(_ATTRIBUTE.findall(element[0])) if element else {}


def microns_per_pixel(first: TiffPage) -> tuple[float, float] | None:
    """Down and across, as stored."""
    try:
        down, across = _declared(first)
    except (KeyError, ValueError, TypeError, ZeroDivisionError):
        return None
    return (down, across) if 0 < down < math.inf and 0 < across < math.inf else None


def _declared(first: TiffPage) -> list[float]:
    if first.description.startswith("Aperio") and (found := _APERIO.search(first.description)):
        return [float(found[1].replace(",", "."))] * 2
    if "PhysicalSizeX" in (pixels := ome_pixels(first)):
        return [
            float(pixels[f"PhysicalSize{axis}"]) * MICRONS[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
            for axis in "YX"
        ]
    resolutions = first.tags[_Y_RESOLUTION].value, first.tags[_X_RESOLUTION].value
    steps = [units / count for count, units in resolutions]
    if first.is_imagej and (found := _IMAGEJ_UNIT.search(first.description)):
        return [step * MICRONS[found[1].strip()] for step in steps]
    microns = [step * _RESOLUTION_MICRONS[first.tags.valueof(_RESOLUTION_UNIT, 2)] for step in steps]
    return microns if max(microns) <= _COARSEST else []
