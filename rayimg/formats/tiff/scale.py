"""Find the microns of a pixel, wherever a TIFF says it."""

import math
import re
from xml.etree import ElementTree

from tifffile import TiffPage

from rayimg.formats.geometry import microns_in
from rayimg.formats.tiff.scenes import OmeImage

_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 282, 283, 296
_RESOLUTION_MICRONS = {2: 25400.0, 3: 1e4, 4: 1e3, 5: 1.0}
_COARSEST = 100  # beyond this, the resolution tags hold a screen's or a library's default
_APERIO = re.compile(r"\|\s*MPP\s*=\s*([^|;\s]+)")
_IMAGEJ_UNITS = re.compile(r"^(y?unit)=(.+)$", re.MULTILINE)


def microns_per_pixel(first: TiffPage, image: OmeImage | None = None) -> tuple[float, float] | None:
    """Give them down and across, as stored. `first` is a scene's first page, and `image` its OME part."""
    try:
        down, across = _declared(first, image.pixels if image else {})
    except (KeyError, ValueError, TypeError, ZeroDivisionError, ElementTree.ParseError):
        return None
    return (down, across) if 0 < down < math.inf and 0 < across < math.inf else None


def _declared(first: TiffPage, pixels: dict[str, str]) -> list[float]:
    text = first.description
    if text.startswith("Aperio") and (found := _APERIO.search(text)):
        return [float(found[1].replace(",", "."))] * 2
    if first.is_philips and (spacing := _philips(text)):
        return spacing
    if "PhysicalSizeX" in pixels:
        return [
            float(pixels[f"PhysicalSize{axis}"]) * microns_in(pixels.get(f"PhysicalSize{axis}Unit", "µm"))
            for axis in "YX"
        ]
    resolutions = first.tags[_Y_RESOLUTION].value, first.tags[_X_RESOLUTION].value
    steps = [units / count for count, units in resolutions]
    if first.is_imagej and "unit" in (names := dict(_IMAGEJ_UNITS.findall(text))):
        return [
            steps[0] * microns_in(names.get("yunit", names["unit"])),
            steps[1] * microns_in(names["unit"]),
        ]
    microns = [step * _RESOLUTION_MICRONS[first.tags.valueof(_RESOLUTION_UNIT, 2)] for step in steps]
    return microns if max(microns) <= _COARSEST else []


def _philips(description: str) -> list[float]:
    """Give the slide's own spacing, or else its first level's. Its label and macro have others."""
    for image in ElementTree.fromstring(description).iterfind(".//DataObject[@ObjectType='DPScannedImage']"):
        if image.findtext("Attribute[@Name='PIM_DP_IMAGE_TYPE']", "WSI") == "WSI":
            spacing = "Attribute[@Name='DICOM_PIXEL_SPACING']"
            steps = image.findtext(spacing) or image.findtext(f".//{spacing}", "")
            return [1000 * float(step) for step in steps.replace('"', " ").split()]
    return []
