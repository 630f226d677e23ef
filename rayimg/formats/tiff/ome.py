"""The images that an OME-TIFF's description puts in the file itself. A data set may span several files."""

import posixpath
from typing import NamedTuple
from xml.etree import ElementTree

Attributes = dict[str, str]


class OmeImage(NamedTuple):
    name: str
    pixels: Attributes  # its sizes, their order and its scale
    blocks: list[Attributes]  # the runs of its planes that are in this file

    def size(self, axis: str, samples: int) -> int:
        """Planes along the axis T, Z or C, where a page holds so many `samples`."""
        size = int(self.pixels.get(f"Size{axis}", 1))
        return max(size // samples, 1) if axis == "C" else size


def run_of(block: Attributes) -> tuple[int, int]:
    """A block's first page and its length. A length of 0 stands for all the image's planes."""
    length = block.get("PlaneCount", block.get("NumPlanes", 1 if "IFD" in block else 0))
    return int(block.get("IFD", 0)), int(length)


def own_images(description: str, path: str) -> list[OmeImage]:
    """Raises `ParseError` for damaged XML. There are none if the description is in a companion file."""
    root = ElementTree.fromstring(description)
    found = [
        (image.get("Name", ""), pixels, pixels.findall("{*}TiffData"))
        for image in root.findall("{*}Image")
        if (pixels := image.find("{*}Pixels")) is not None
    ]
    if len(found) == 1 and not found[0][2]:
        return [OmeImage(found[0][0], found[0][1].attrib, [{}])]
    files = {
        _uuid(block): uuid.get("FileName", "")
        for *_, blocks in found
        for block in blocks
        if (uuid := block.find("{*}UUID")) is not None
    }
    own = root.get("UUID")
    if own not in files:  # the attribute is optional, and then only the file's name tells
        name = posixpath.basename(path.replace("\\", "/"))
        named = [uuid for uuid, file in files.items() if file and posixpath.basename(file) == name]
        own = next(iter(named or (files if own is None and len(files) == 1 else ())), own)
    images = [
        OmeImage(name, pixels.attrib, [block.attrib for block in blocks if _uuid(block) in ("", own)])
        for name, pixels, blocks in found
    ]
    return [image for image in images if image.blocks]


def _uuid(block: ElementTree.Element) -> str:
    return block.findtext("{*}UUID", "").strip()
