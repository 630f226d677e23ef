"""Sort a TIFF's pages into its scenes: each image of an OME-TIFF, and each size and type of page.

Levels of a pyramid, transparency masks, thumbnails and photographs of a slide are in none.
"""

from __future__ import annotations

import posixpath
import re
import zlib
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError

from tifffile import TiffFile, TiffPage

from rayimg.errors import BadFile
from rayimg.formats.file import File
from rayimg.formats.reading import no_such_scene
from rayimg.formats.tiff import file as tiff_file
from rayimg.formats.tiff import page as tiff_page

_PHOTOMETRIC, _PAGE_NAME, _INK_SET = 262, 285, 332
_VENDOR_MARK = re.compile(r"^(?:label|macro)\b|<ImageType>(?:Label|Overview|Thumbnail)<", re.I | re.MULTILINE)
_MARK = re.compile(r"(?:label|macro|thumbnail|overview)(?:[ _]?image)?(?: \d+x\d+)?", re.IGNORECASE)
_MOST_KEPT_PAGES = 4096  # parsed, since they are needed again at once
_MANY_SCENES, _MOST_FILES = 4, 16
Attributes = dict[str, str]


@dataclass(slots=True)
class Scene:
    pages: list[int] = field(default_factory=list)
    lesser: list[int] = field(default_factory=list)  # pages that may be its levels
    ome: OmeImage | None = None
    damage: str | None = None  # why the file's OME description is of no use


# Each scene is opened by itself, which would otherwise take a pass over all the file's pages.
_recent: dict[tuple[object, ...], list[Scene]] = {}


def find_scene(file: File, tiff: TiffFile, number: int, indices: bool) -> tuple[Scene, int]:
    """Give the scene with this number, from 1, and how many the file has."""
    key = (file.name, file.size, file.version, zlib.crc32(file.head[:4096]), indices) if number > 1 else ()
    if not (scenes := _recent.get(key)):
        scenes = _scenes(file, tiff, indices)
        if key and len(scenes) >= _MANY_SCENES and file.shows_changes:
            if len(_recent) >= _MOST_FILES:
                _recent.clear()
            _recent[key] = scenes
    if not 0 < number <= len(scenes):
        raise no_such_scene(number, len(scenes))
    return scenes[number - 1], len(scenes)


def _scenes(file: File, tiff: TiffFile, indices: bool) -> list[Scene]:
    first, count = tiff.pages.first, tiff_file.count_pages(file)
    if count == 1 and not first.is_ome:
        return [Scene([0])]
    tiff.pages.cache = count <= _MOST_KEPT_PAGES
    images, owners, damage = [], {}, None
    try:
        images = own_images(first.description, file.name) if first.is_ome else []
        owners = _owners(tiff, images, count)
    except (ParseError, ValueError) as error:
        damage = str(error)
    is_slide = first.description.startswith("Aperio") or first.is_philips or first.is_qpi
    groups: dict[object, Scene] = {}
    kinds: dict[object, object] = {}  # a stack has thousands of pages, all alike
    scene = opening = None
    for index in range(count):
        page, owner = tiff.pages[index].aspage(), owners.get(index)
        if not all(isinstance(side, int) for side in page.shaped):
            raise BadFile("its header is corrupt: a page has no proper size")
        if index and page.is_mask:
            continue
        image = None if owner is None else images[owner]
        if (layout := _layout(page)) not in kinds:
            kinds[layout] = _kind(page, indices)
        key = owner, kinds[layout]
        is_marked = is_photograph(page, image, is_slide)
        if is_slide:  # these flag photographs, and not always levels or thumbnails
            is_lesser = index > 0 and (key not in groups or page.is_tiled != first.is_tiled)
        else:
            is_lesser = page.is_reduced
        if not (is_lesser or is_marked):
            scene = groups.setdefault(key, Scene(ome=image, damage=damage))
            scene.pages.append(index)
            continue
        opening = opening or (key, Scene(ome=image, damage=damage))
        if scene is None and key == opening[0]:
            opening[1].pages.append(index)
        elif not is_marked and (not is_slide or page.is_tiled or (first.is_qpi and page.is_reduced)):
            (scene or opening[1]).lesser.append(index)
    if opening and not groups:  # the file holds nothing else
        return [opening[1]]
    return list(groups.values())


def _owners(tiff: TiffFile, images: list[OmeImage], count: int) -> dict[int, int]:
    """Give the image that each page belongs to."""
    if len(images) == 1 and images[0].size("C", tiff.pages.first.samplesperpixel) == 1:
        return dict.fromkeys(range(count), 0)  # programs that join pages keep the first one's description
    owners: dict[int, int] = {}
    for number, image in enumerate(images):
        for start, length in map(run_of, image.blocks):
            if 0 <= start < count and start not in owners:
                samples = 1 if length else tiff.pages[start].aspage().samplesperpixel
                length = length or prod(image.size(axis, samples) for axis in "TZC")
                owners.update(dict.fromkeys(range(start, min(start + length, count)), number))
    return owners


def _layout(page: TiffPage) -> object:
    """Gather all that a page's kind depends on."""
    tags = page.tags
    usual = page.shaped, page.dtype, page.bitspersample, page.photometric, page.compression, page.extrasamples
    return usual, tiff_page.orientation_of(page), tags.valueof(_INK_SET), _PHOTOMETRIC in tags


def _kind(page: TiffPage, indices: bool) -> object:
    try:
        return tiff_page.describe(page, indices)
    except BadFile:  # it is refused when its own scene is read
        return page.shaped


def is_photograph(page: TiffPage, image: OmeImage | None, is_slide: bool) -> bool:
    if is_slide:
        return page.index != 0 and bool(_VENDOR_MARK.search(page.description))
    for name in page.description, page.tags.valueof(_PAGE_NAME), image and image.name:
        if name and _MARK.fullmatch(str(name).strip()):
            return True
    return False


class OmeImage(NamedTuple):
    name: str
    pixels: Attributes  # its sizes, their order and its scale
    blocks: list[Attributes]  # the runs of its planes that are in this file

    def size(self, axis: str, samples: int) -> int:
        """Count the planes along the axis T, Z or C, where a page holds so many `samples`."""
        size = int(self.pixels.get(f"Size{axis}", 1))
        return max(size // samples, 1) if axis == "C" else size


def run_of(block: Attributes) -> tuple[int, int]:
    """Give a block's first page and its length. A length of 0 stands for all the image's planes."""
    length = block.get("PlaneCount", block.get("NumPlanes", 1 if "IFD" in block else 0))
    return int(block.get("IFD", 0)), int(length)


def own_images(description: str, path: str) -> list[OmeImage]:
    """List the OME images that lie in this file. Damaged XML raises `ParseError`."""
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
