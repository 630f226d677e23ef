"""What rayimg should give, worked out one row at a time with Pillow and NumPy."""

import functools
import hashlib
import io
import itertools
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageOps, ImageSequence

import rayimg

PHOTOMETRIC = {"L": "gray", "LA": "gray+alpha", "RGB": "rgb", "RGBA": "rgb+alpha"}


class Bad(Exception):
    """The row is bad, and `on_error` says what becomes of it."""


@dataclass
class Entry:
    """One file or cell of a source, in the place where it is listed."""

    path: str | None
    data: bytes = field(repr=False)
    label: str | None = None
    is_other: bool = False  # found in a folder, and plainly no picture
    makes_a_class: bool = True  # a folder that holds only files of other suffixes is no class
    mask: bytes | None = field(default=None, repr=False)
    boxes: tuple = ()
    caption: str | None = None
    columns: dict = field(default_factory=dict)


@dataclass
class Picture:
    format: str
    size: tuple  # width and height, upright
    mode: str
    image: Image.Image | None = field(repr=False)  # None if only the header is sound


@dataclass
class Sample:
    """What will become one row: a scene of an entry, or one tile of that."""

    entry: Entry
    columns: dict
    picture: Picture | None
    tile: tuple | None = None
    view: "View | None" = None
    drawn: dict | None = None  # the real row, from which a random crop is taken


@dataclass
class Pixels:
    """Each real value must be within `tolerance` of that of one of the `choices`."""

    choices: list
    tolerance: float = 0


@dataclass
class View:
    """The `region` of a picture is resized to `size`, and laid at `corner` on a `canvas`. x comes first."""

    region: tuple
    size: tuple
    canvas: tuple
    corner: tuple = (0, 0)
    flipped: bool = False


# Which rows there are


@functools.lru_cache(100)
def decode(data):
    """Return a file's scenes, or [None] if not even its header can be read."""
    try:
        file = Image.open(io.BytesIO(data))
    except OSError:
        return [None]
    pictures = []
    for page in ImageSequence.Iterator(file):
        mode = page.mode if page.mode != "P" else "RGBA" if "transparency" in page.info else "RGB"
        try:
            image = ImageOps.exif_transpose(page).convert(mode)
        except OSError:
            image = None
        pictures.append(Picture(file.format.lower(), (image or page).size, mode, image))
    return pictures


def classes_of(entries, options):
    return options.get("classes") or sorted(
        {each.label for each in entries if each.label and each.makes_a_class}
    )


def tiles_of(size, tiles):
    (height, width), (down, across) = tiles.size, tiles.stride or tiles.size

    def starts(side, length, stride):
        if tiles.edge == "drop":
            return range(0, side - length + 1, stride)
        padded = range(0, min(side, max(side - length, 0) + stride), stride)
        return padded if tiles.edge == "pad" else [min(start, max(side - length, 0)) for start in padded]

    corners = itertools.product(starts(size[1], height, down), starts(size[0], width, across))
    return [(left, top, left + width, top + height) for top, left in corners]


def samples(entries, options):
    """List the samples of a source, sound and bad, in their unshuffled order."""
    classes, listed = classes_of(entries, options), []
    for number, entry in enumerate(entries):
        if entry.is_other or entry.path in options.get("exclude", ()):
            continue
        pictures = decode(entry.data)
        for scene, picture in enumerate(pictures, 1):
            path = f"{entry.path}#scene={scene}" if entry.path and len(pictures) > 1 else entry.path
            label_id = classes.index(entry.label) if entry.label in classes else None
            columns = {
                "id": number,
                "path": path,
                "label": entry.label,
                "label_id": label_id,
                **entry.columns,
            }
            tiles = [None]
            # A scene that its mask fits is cut, and then each tile is bad, as it is beside boxes.
            if "tiles" in options and picture and mask_fits(entry, picture, options):
                tiles = tiles_of(picture.size, options["tiles"])
            listed += [Sample(entry, dict(columns), picture, tile) for tile in tiles]
    return listed


def mask_fits(entry, picture, options):
    if "masks" not in options:
        return True
    if entry.mask is None:
        return False
    (across, down), (width, height) = Image.open(io.BytesIO(entry.mask)).size, picture.size
    if "tiles" not in options:
        return (across, down) == (width, height)
    return abs(down * width - across * height) < max(width + height, across + down)  # the aspect, rounded


# What each row holds


def header(sample, options):
    picture = sample.picture
    if picture is None:
        raise Bad("no header")
    if picture.image is None and (options.get("pixels", "decoded") == "decoded" or options.get("verify")):
        raise Bad("damaged pixels")
    if ("boxes" in options or "masks" in options) and len(decode(sample.entry.data)) > 1:
        raise Bad("nothing says which scene the boxes or the mask are of")
    if not mask_fits(sample.entry, picture, options):
        raise Bad("no mask of the picture's size")
    stored = {} if picture.format == "array" else {"file_bytes": len(sample.entry.data)}
    return stored | {
        "format": picture.format,
        "width": picture.size[0],
        "height": picture.size[1],
        "depth": 1,
        "channels": len(picture.mode),
        "dtype": "uint8",
        "photometric": PHOTOMETRIC[options.get("mode", picture.mode)],
        "nodata": None,
        "error": None,
    }


def geometry(sample, options):
    """Choose the view that the picture, its mask and its boxes all go through."""
    left, top, right, bottom = whole = sample.tile or (0, 0, *sample.picture.size)
    width, height = right - left, bottom - top
    size, fit = options.get("size", (height, width))[::-1], options.get("fit", "stretch")
    columns = {"region": list(sample.tile)} if sample.tile else {}
    if isinstance(fit, rayimg.RandomCrop):
        region, flipped = sample.drawn["region"], sample.drawn["flipped"]
        assert 0 <= region[0] < region[2] <= width and 0 <= region[1] < region[3] <= height
        assert fit.flip not in (0, 1) or flipped == fit.flip
        sample.view = View(tuple(region), size, size, flipped=flipped)
    elif fit == "crop" or isinstance(fit, rayimg.CenterCrop):
        scale = min(width / size[0], height / size[1]) * (1 if fit == "crop" else fit.fraction)
        x, y = (width - size[0] * scale) / 2, (height - size[1] * scale) / 2
        sample.view = View((left + x, top + y, right - x, bottom - y), size, size)
        if fit != "crop":
            columns["region"] = Pixels([np.array(sample.view.region)], 1e-3)
    elif fit in ("pad", "inside"):
        scale = min(size[0] / width, size[1] / height, 1 if fit == "inside" else np.inf)
        inner = (max(1, round(width * scale)), max(1, round(height * scale)))
        canvas = size if fit == "pad" else inner
        sample.view = View(whole, inner, canvas, ((canvas[0] - inner[0]) // 2, (canvas[1] - inner[1]) // 2))
    else:
        sample.view = View(whole, size, size)
    return columns


def converted(image, options):
    mode, background = options.get("mode", image.mode), options.get("background", (255, 255, 255))
    if "A" in image.mode and "A" not in mode and background is not False:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image.convert(mode)


def nearest(array, view):
    """Take the pixel under each centre. A centre on the edge between two pixels may take either."""
    left, top, right, bottom = view.region
    xs = left + (np.arange(view.size[0]) + 0.5) * (right - left) / view.size[0]
    ys = top + (np.arange(view.size[1]) + 0.5) * (bottom - top) / view.size[1]
    return [
        array[np.ix_((ys + y).astype(int), (xs + x).astype(int))]
        for y in (1e-4, -1e-4)
        for x in (1e-4, -1e-4)
    ]


def blended(image, view, interpolation):
    """Resize in floating point. Colours count by their opacity, so that hidden ones do not bleed."""
    region, array = tuple(max(0, edge) for edge in view.region), np.atleast_3d(image).astype(np.float32)
    if (region, view.size) == ((0, 0, *image.size), image.size):
        return array
    if "A" in image.mode:
        array[..., :-1] *= array[..., -1:]
    how = Image.Resampling[interpolation.upper()]
    array = np.dstack(
        [Image.fromarray(band).resize(view.size, how, region) for band in array.transpose(2, 0, 1)]
    )
    if "A" in image.mode:
        array[..., :-1] /= array[..., -1:].clip(1e-3)
    return array.clip(0, 255).round()


def viewed(image, sample, interpolation, fill):
    """Return the arrays that the sample's view may make of `image`."""
    view = sample.view
    if sample.tile:  # a tile is cut out first, so its neighbours do not blend into it
        left, top, right, bottom = sample.tile
        tile = Image.new(image.mode, (right - left, bottom - top), fill)
        tile.paste(image, (-left, -top))
        image, region = tile, tuple(np.subtract(view.region, (left, top, left, top)))
        view = View(region, view.size, view.canvas, view.corner)
    if interpolation == "nearest":
        choices = nearest(np.atleast_3d(image), view)
    else:
        choices = [blended(image, view, interpolation)]
    canvases = []
    for choice in choices:
        canvas, (x, y) = np.atleast_3d(np.array(Image.new(image.mode, view.canvas, fill))), view.corner
        canvas[y : y + view.size[1], x : x + view.size[0]] = choice[:, ::-1] if view.flipped else choice
        canvases.append(canvas)
    return canvases


def pixels(sample, options):
    if options.get("pixels") == "encoded":
        return {"bytes": sample.entry.data}
    if options.get("pixels") == "none":
        return {}
    image, fill = converted(sample.picture.image, options), 0
    if options.get("background"):
        fill = Image.new("RGB", (1, 1), options["background"]).convert(image.mode).getpixel((0, 0))
    interpolation = options.get("interpolation", "bicubic")
    tolerance = 0 if image.mode == sample.picture.mode else 1
    if "size" in options and interpolation != "nearest":
        tolerance += 3 if "A" in sample.picture.mode else 1
        (left, top, right, bottom), size = sample.view.region, sample.view.size
        if sample.picture.format == "jpeg" and min((right - left) / size[0], (bottom - top) / size[1]) >= 2:
            tolerance += 6  # it may be shrunk while it is decoded
        if "A" in image.mode and interpolation == "bicubic" and image.getextrema()[-1][1] == 255:
            is_padded = sample.tile and (sample.tile[2] > image.width or sample.tile[3] > image.height)
            if is_padded or image.getextrema()[-1][0] == 0:
                tolerance += 24  # opacity overshoots beside clear padding, and 8 bits cannot hold that
    return {"image": Pixels(viewed(image, sample, interpolation, fill), tolerance)}


def mask(sample, options):
    if "masks" not in options or options.get("pixels", "decoded") != "decoded":
        return {}
    classes = Image.fromarray(np.asarray(Image.open(io.BytesIO(sample.entry.mask))))
    return {"mask": Pixels(viewed(classes, sample, "nearest", options.get("mask_fill", 0)))}


def boxes(sample, options):
    if "boxes" not in options:
        return {}
    view = sample.view
    start, end = np.array(view.region[:2]), np.array(view.region[2:])
    corners = np.array(sample.entry.boxes, float).reshape(-1, 2, 2)
    corners = (corners.clip(start, end) - start) / (end - start) * view.size
    if view.flipped:
        corners[..., 0] = view.size[0] - corners[:, ::-1, 0]
    return {"boxes": Pixels([(corners + view.corner).reshape(-1, 4)], 1e-3)}


def sidecars(sample, options):
    return {"txt": sample.entry.caption} if "sidecars" in options else {}


def hashes(sample, options):
    return {"sha256": hashlib.sha256(sample.entry.data).hexdigest()} if "hashes" in options else {}


STEPS = [header, geometry, pixels, mask, boxes, sidecars, hashes]


def is_bad(sample, options):
    try:
        header(sample, options)
    except Bad:
        return True
    return False


def row(sample, options, drawn=None):
    """Return the columns that a sample's row must have. `drawn` is the real row, for its random crop."""
    sample.drawn, columns = drawn, dict(sample.columns)
    try:
        for step in STEPS:
            columns |= step(sample, options)
    except Bad:
        nulls = {"image": None} if options.get("pixels", "decoded") == "decoded" else {}
        return sample.columns | nulls | {"error": Bad}
    return columns
