"""Pascal VOC: JPEGImages, with an XML file of boxes or a mask of classes for each picture."""

import math
import re
from collections import deque
from dataclasses import replace
from functools import cache
from itertools import chain
from unicodedata import normalize
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from rayimg.core.headers import HeaderReader
from rayimg.core.pictures import Picture
from rayimg.core.plan import Planner
from rayimg.core.samples import Files, Sample, SampleTable
from rayimg.core.spec import Spec
from rayimg.core.steps import Context, Step
from rayimg.errors import Error, Unusable
from rayimg.features.annotations.masks import Mask
from rayimg.features.annotations.objects import AddObjects, LabelFiles, Objects
from rayimg.formats.codec import CodecSpec
from rayimg.formats.header import Header
from rayimg.layouts import splits
from rayimg.layouts.detection import dataset_of, listing_of, spellings
from rayimg.layouts.reading import read_names
from rayimg.layouts.registry import Candidate, Dataset, Layout, register
from rayimg.sources.entries import Entries, Failure
from rayimg.sources.listing.places import Place
from rayimg.sources.listing.stems import ambiguity, by_stem
from rayimg.threads import Pool

_NAME = re.compile(rb"<name>([^<]*)</name>")
_DIFFICULT = pa.field("box_difficult", pa.list_(pa.bool_()))


class Voc(Layout):
    name = "voc"
    known_by = "a folder JPEGImages, with Annotations or SegmentationClass"

    def find(self, candidate: Candidate) -> Dataset | None:
        top, options = candidate.top, candidate.options
        folders = top.folders() if top else []
        has_boxes, has_masks = "Annotations" in folders, options.masks is True
        if top is None or "JPEGImages" not in folders or not (has_boxes or "SegmentationClass" in folders):
            return None
        others = (top / "Annotations").below() if has_boxes else []
        label_files = [name for name in others if name.lower().endswith(".xml")]
        if others and not (label_files or "SegmentationClass" in folders):  # DAVIS keeps masks there
            return None
        if has_masks and "SegmentationClass" not in folders:
            raise Error(f"masks=True: {top} has no folder SegmentationClass. Drop that option.")
        pictures, lists = by_stem((top / "JPEGImages").below()), _lists(top, has_masks)
        stems = {split: _stems(lists[split], pictures) for split in _chosen(list(lists), candidate)}
        for split, own in stems.items():
            if (own or options.split) and not any(stem in pictures for stem in own):
                raise splits.no_pictures(split, f"{top / 'JPEGImages'} has none that {lists[split]} lists")
        stems = stems or {"": list(pictures)}
        files = {
            split: _entries(top / "JPEGImages", own, pictures).as_named() for split, own in stems.items()
        }
        listing, rows = listing_of(files, candidate, top.location), list(chain(*stems.values()))
        steps: list[Step] = []
        if has_boxes:
            spelt = spellings(label_files, ".xml")
            wanted = [spelt.get(stem) or f"{stem}.xml" for stem in rows]
            labels = LabelFiles((top / "Annotations").entries(wanted), _parse)
            classes = options.classes or _classes(top / "Annotations", label_files, candidate)
            steps.append(AddObjects(labels, classes, options.classes, str(top), _DIFFICULT))
        if has_masks:
            folder = top / "SegmentationClass"
            steps.append(_AddMasks(_entries(folder, rows, by_stem(folder.below())), _ClassMask(options)))
        return dataset_of(listing, candidate, steps, has_boxes, has_masks)


def _lists(top: Place, has_masks: bool) -> dict[str, Place]:
    """Find each split's list. A list such as cat_train.txt says which pictures show one class."""
    for kind in ("Segmentation", "Main") if has_masks else ("Main", "Segmentation"):
        folder = top / "ImageSets" / kind
        stems = [name[:-4] for name in folder.files() if name.endswith(".txt")]
        ends = {stem: stem.rpartition("_")[2] for stem in stems if "_" in stem and not splits.kind_of(stem)}
        of_classes = [
            stem for stem, end in ends.items() if splits.kind_of(end) or end in ("trainval", *stems)
        ]
        if found := {stem: folder / f"{stem}.txt" for stem in stems if stem not in of_classes}:
            return found
    return {}


def _chosen(present: list[str], candidate: Candidate) -> list[str]:
    unions = [name for name in present if name.lower().startswith("trainval")]
    if unions and not candidate.options.split and "train" not in map(splits.kind_of, present):
        raise Error(
            f"{candidate.top} has the splits {', '.join(present)}, and {unions[0]} is read only if it is "
            f'named. Pass split="{unions[0]}", or a list of those that you want.'
        )
    return splits.chosen(present, candidate, only_if_named=unions)


def _stems(file: Place, pictures: dict[str, list[str]]) -> list[str]:
    """Some lists give the suffix too."""
    return [line if line in pictures else next(iter(by_stem([line])), line) for line in read_names(file)]


def _entries(folder: Place, stems: list[str], files: dict[str, list[str]]) -> Entries:
    usual = ".jpg" if folder.name == "JPEGImages" else ".png"
    found = folder.entries([files[stem][0] if stem in files else stem + usual for stem in stems])
    if all(len(files.get(stem, ())) < 2 for stem in stems):
        return found
    pairs = zip(found, (files.get(stem, []) for stem in stems), strict=True)
    return Entries.of(
        [Failure(one.path, fault=ambiguity(own)) if len(own) > 1 else one for one, own in pairs]
    )


def _classes(folder: Place, label_files: list[str], candidate: Candidate) -> list[str]:
    """Only all the files together tell the classes. One that cannot be used makes a bad row later."""
    found: set[str] = set()
    plain: set[bytes] = set()  # those that any encoding spells alike

    def note(data: bytes) -> Objects:
        spelt = _NAME.findall(data)
        # A file is parsed only if it may have a new name, since parsing takes far longer than this search.
        if not (spelt and plain.issuperset(spelt) and len(spelt) == data.count(b"<name")):
            found.update(classes := _parse(data).classes)
            plain.update(name.encode() for name in classes if name.isascii() and "&" not in name)
        return Objects()

    with Pool(candidate.options.threads) as pool:
        reader = HeaderReader(CodecSpec(), candidate.lister.storage, pool, whole=True)
        deque(LabelFiles(folder.entries(label_files), note).open(reader), maxlen=0)
    return sorted(found)


def _parse(data: bytes) -> Objects:
    # Entities are all that makes XML unsafe to parse, and VOC has no use for them. UTF-16 has zeros.
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise Unusable("it declares an XML entity; remove that")
    try:
        root = ElementTree.fromstring(
            data if b"\0" in data else re.sub(rb"\A(?:\xef\xbb\xbf)?(\s*)(<\?xml.*?\?>)", rb"\2\1", data)
        )
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise Unusable(f"it is not valid XML: {error}; mend it, or save it as UTF-8") from None
    if not root.tag.lower().startswith("annotation"):
        raise Unusable(f"line 1 begins <{root.tag[:40]}>, not VOC's <annotation>; export it again")
    corners: list[float] = []
    classes, difficult = [], []
    for number, one in enumerate(root.findall("object")):
        try:
            name, box = (one.findtext("name") or "").strip(), one.find("bndbox")
            if not name or box is None:
                raise ValueError("it needs a <name> and a <bndbox>")
            left, top, right, bottom = [_number(box, edge) for edge in ("xmin", "ymin", "xmax", "ymax")]
            if not (left <= right + 1 and top <= bottom + 1):
                raise ValueError("its box ends before it begins")
        except ValueError as error:
            starts = [match.start() for match in re.finditer(rb"<object[\s>/]", data)]
            line = data.count(b"\n", 0, starts[number]) + 1 if number < len(starts) else 1
            raise Unusable(f"the <object> at line {line} is wrong: {error}; mend it") from None
        corners += left - 1, top - 1, right, bottom  # they count from 1, and include the last pixel
        classes.append(normalize("NFC", name))
        difficult.append((one.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true", "yes"))
    return Objects(corners, classes, _size(root.find("size")), difficult)


def _number(parent: ElementTree.Element, tag: str) -> float:
    try:
        if math.isfinite(number := float(parent.findtext(tag) or "")):
            return number
    except ValueError:
        pass
    raise ValueError(f"its <{tag}> is not a number")


def _size(size: ElementTree.Element | None) -> tuple[float, float] | None:
    """LabelImg writes zeros where it could not read the picture."""
    try:
        sides = (0.0, 0.0) if size is None else (_number(size, "width"), _number(size, "height"))
    except ValueError:
        return None
    return sides if min(sides) > 0 else None


class _AddMasks(Step):
    def __init__(self, files: Entries, kind: Mask) -> None:
        self._files, self._kind = files, kind

    def extend(self, spec: Spec) -> Spec:
        return self._kind.added_to(spec, spec.plan.has_pixels)

    def apply(self, table: SampleTable, context: Context) -> SampleTable:
        return replace(table, inputs={**table.inputs, "mask": Files(self._files)})


class _ClassMask(Mask):
    def join(self, sample: Sample, mask: Picture | None, planner: Planner) -> Sample | None:
        is_coloured = mask and not mask.fault and mask.header.shape[-1] >= 3
        return super().join(sample, _LookedUp(mask) if mask and is_coloured else mask, planner)


class _LookedUp(Picture):
    """A mask in VOC's colours, as its class numbers."""

    def __init__(self, colours: Picture) -> None:
        self._colours, self.file_bytes, self.held_bytes = colours, colours.file_bytes, colours.held_bytes
        self.header = Header(colours.header.format, (*colours.header.shape[:-1], 1), np.dtype(np.uint8))

    @property
    def name(self) -> str:
        return self._colours.name

    def decode(self) -> np.ndarray:
        pixels = self._colours.decode()[..., :3]
        codes, (palette, order) = pixels @ np.array([1 << 16, 1 << 8, 1]), _palette()
        places = palette.searchsorted(codes).clip(0, 255)
        if (is_unknown := palette[places] != codes).any():
            colour = tuple(pixels[is_unknown][0].tolist())
            raise Unusable(f"its colour {colour} is not in VOC's palette; save it with a palette, or in grey")
        return order[places][..., None]


@cache
def _palette() -> tuple[np.ndarray, np.ndarray]:
    """Give the colours in order, and their classes. A class deals its bits to red, green and blue in turn."""
    numbers = np.arange(256)
    colours = sum((numbers >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))
    return np.sort(colours), np.argsort(colours).astype(np.uint8)


register(Voc())
