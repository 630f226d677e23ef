"""Files of every format and kind, each with the pixels that it was made from."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageCms

from tests.formats import writers
from tests.formats.writers import HEIGHT, WIDTH, as_image, exif, picture, save, tiff, upright


@dataclass
class Sample:
    name: str
    data: bytes
    pixels: np.ndarray
    lossy: bool = False
    bits: int | None = None

    @property
    def format(self):
        suffix = self.name.rpartition(".")[2]
        return {"jpg": "jpeg", "tif": "tiff", "jp2": "jpeg2000", "j2k": "jpeg2000", "ras": "sun"}.get(
            suffix, suffix
        )


GREY, GREY_ALPHA, RGB, RGBA = (picture(channels) for channels in (1, 2, 3, 4))
KINDS = {"grey": GREY, "grey_alpha": GREY_ALPHA, "rgb": RGB, "rgba": RGBA}
DEEP = {name: picture(pixels.shape[2], 65535) for name, pixels in KINDS.items()}
BILEVEL = picture(1, 1)
FLOATS = picture(4, 8, "f2").astype("f4")
PALETTED = as_image(RGB).quantize(16)
PALETTE_RGB = np.asarray(PALETTED.convert("RGB"))
PALETTE_RGBA = np.dstack([PALETTE_RGB, np.where(np.asarray(PALETTED) == 3, 0, 255).astype("u1")])
CMYK = Image.frombytes("CMYK", (WIDTH, HEIGHT), (RGBA // 2).tobytes())
LATER_FRAMES = {"save_all": True, "append_images": [as_image(255 - RGB), as_image(RGB // 2)]}
TURNS = range(2, 9)


def flat(pixels):
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def jpegs():
    yield Sample("rgb.jpg", save(RGB, "JPEG", quality=95), RGB, lossy=True)
    yield Sample("grey.jpg", save(GREY, "JPEG", quality=95), GREY, lossy=True)
    yield Sample("progressive.jpg", save(RGB, "JPEG", quality=95, progressive=True), RGB, lossy=True)
    yield Sample("restarts.jpg", save(RGB, "JPEG", quality=95, restart_marker_blocks=1), RGB, lossy=True)
    deep = picture(1, 4095)
    yield Sample("12bit.jpg", imagecodecs.jpeg8_encode(deep, lossless=True, bitspersample=12), deep, bits=12)
    yield Sample("cmyk.jpg", save(CMYK, "JPEG", quality=95), np.asarray(CMYK.convert("RGB")), lossy=True)
    for turn in TURNS:
        yield Sample(f"turned{turn}.jpg", save(RGB, "JPEG", exif=exif(turn)), upright(RGB, turn), lossy=True)


def pngs():
    for name, pixels in KINDS.items():
        yield Sample(f"{name}.png", save(pixels, "PNG"), pixels)
        yield Sample(f"{name}16.png", imagecodecs.png_encode(flat(DEEP[name])), DEEP[name])
        yield Sample(f"{name}_interlaced.png", writers.interlaced_png(pixels), pixels)
        yield Sample(f"{name}16_interlaced.png", writers.interlaced_png(DEEP[name]), DEEP[name])
    yield Sample("bilevel.png", save(as_image(BILEVEL > 0), "PNG"), BILEVEL * 255)
    yield Sample("palette.png", save(PALETTED, "PNG"), PALETTE_RGB)
    yield Sample("palette_alpha.png", save(PALETTED, "PNG", transparency=3), PALETTE_RGBA)
    keyed = np.dstack([GREY, np.where(GREY == 0, 0, 255).astype("u1")])
    yield Sample("colour_key.png", save(GREY, "PNG", transparency=0), keyed)
    yield Sample("animated.png", save(RGB, "PNG", **LATER_FRAMES), RGB)
    surplus = zlib.compress(writers.png_rows(RGB) + bytes(50))
    yield Sample("surplus.png", writers.png(WIDTH, HEIGHT, surplus), RGB)
    for turn in TURNS:
        yield Sample(f"turned{turn}.png", save(RGB, "PNG", exif=exif(turn)), upright(RGB, turn))


def tiffs():
    deep, grey = DEEP["rgb"], {"photometric": "minisblack"}
    planes = np.moveaxis(deep, -1, 0)
    yield Sample("rgba.tif", save(RGBA, "TIFF", compression="tiff_lzw"), RGBA)
    yield Sample("grey_alpha.tif", save(GREY_ALPHA, "TIFF"), GREY_ALPHA)
    yield Sample("big_endian.tif", tiff(deep, byteorder=">", rowsperstrip=5), deep)
    yield Sample(
        "tiled.tif", tiff(deep, bigtiff=True, tile=(16, 16), compression="zlib", predictor=True), deep
    )
    yield Sample("planar.tif", tiff(planes, photometric="rgb", planarconfig="separate"), deep)
    yield Sample("bands.tif", tiff(picture(5), planarconfig="contig", **grey), picture(5))
    yield Sample("signed.tif", tiff(flat(picture(1, -900))), picture(1, -900))
    yield Sample("map.tif", tiff(flat(GREY), extratags=[(42113, "s", 0, "255")]), GREY)
    yield Sample("half.tif", tiff(FLOATS.astype("f2"), photometric="rgb"), FLOATS)
    yield Sample("double.tif", tiff(picture(3, 2, "f8"), photometric="rgb"), picture(3, 2, "f8"))
    twelve = picture(1, 4095)
    yield Sample("12bit.tif", tiff(flat(twelve), compression="jpeg", bitspersample=12), twelve, True, 12)
    yield Sample("fax.tif", save(as_image(BILEVEL > 0), "TIFF", compression="group4"), BILEVEL * 255)
    yield Sample("bilevel_white.tif", tiff(flat(BILEVEL > 0), photometric="miniswhite"), 255 - BILEVEL * 255)
    yield Sample("white.tif", tiff(flat(DEEP["grey"]), photometric="miniswhite"), 65535 - DEEP["grey"])
    yield Sample("palette.tif", save(PALETTED, "TIFF"), PALETTE_RGB)
    yield Sample("cmyk.tif", save(CMYK, "TIFF"), np.asarray(CMYK.convert("RGB")), lossy=True)
    inks = np.dstack([65535 - deep, np.zeros_like(DEEP["grey"])])
    yield Sample("cmyk16.tif", tiff(inks, photometric="separated"), deep)
    yield Sample("jpeg.tif", tiff(RGB, compression="jpeg", rowsperstrip=16), RGB, lossy=True)
    lab = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), "RGB", "LAB")
    greys = GREY.repeat(3, axis=2)
    yield Sample("lab.tif", save(ImageCms.applyTransform(as_image(greys), lab), "TIFF"), greys, lossy=True)
    stack = np.stack([DEEP["grey"] // step for step in range(1, 6)])
    yield Sample("pages.tif", tiff(*flat(stack), metadata=None), stack)
    yield Sample("volume.tif", tiff(flat(stack), volumetric=True, tile=(2, 16, 16), **grey), stack)
    yield Sample("imagej.tif", tiff(flat(stack), imagej=True, metadata={"axes": "ZYX"}), stack)
    yield Sample(
        "imagej_big.tif",
        tiff(flat(stack), imagej=True, metadata={"axes": "ZYX"}, truncate=True, byteorder=">"),
        stack,
    )
    yield Sample("one_header.tif", tiff(flat(stack), truncate=True), stack)
    ycbcr = as_image(RGB).convert("YCbCr")
    yield Sample("ycbcr.tif", save(ycbcr, "TIFF"), RGB, lossy=True)
    for turn in TURNS:
        tag = [(274, "H", 1, turn)]
        yield Sample(f"turned{turn}.tif", tiff(RGB, extratags=tag), upright(RGB, turn))
        data = tiff(np.asarray(ycbcr), photometric="ycbcr", subsampling=(1, 1), extratags=tag)
        yield Sample(f"ycbcr_turned{turn}.tif", data, upright(RGB, turn), lossy=True)


def simple_rasters():
    for name in ("grey", "rgb"):
        yield Sample(f"{name}.bmp", save(KINDS[name], "BMP"), KINDS[name])
    yield Sample("bilevel.bmp", save(as_image(BILEVEL > 0), "BMP"), BILEVEL * 255)
    yield Sample("palette.bmp", save(PALETTED, "BMP"), PALETTE_RGB)
    for name, pixels in KINDS.items():
        yield Sample(f"{name}.tga", save(pixels, "TGA"), pixels)
    yield Sample("packed.tga", save(PALETTED, "TGA", compression="tga_rle"), PALETTE_RGB)
    yield Sample("rgb.ras", writers.sun(RGB), RGB)
    yield Sample("plain.gif", save(PALETTED, "GIF", interlace=False, comment="x" * 300), PALETTE_RGB)
    yield Sample("alpha.gif", save(PALETTED, "GIF", transparency=3), PALETTE_RGBA)
    yield Sample("animated.gif", save(PALETTED, "GIF", **LATER_FRAMES), PALETTE_RGB)


def pnms():
    yield Sample("rgb.pnm", save(RGB, "PPM"), RGB)
    yield Sample("bilevel.pnm", save(as_image(BILEVEL > 0), "PPM"), BILEVEL * 255)
    yield Sample(
        "bilevel_text.pnm", b"P1 3 2\n011\n1 0 0\n", np.uint8([[[255], [0], [0]], [[0], [255], [255]]])
    )
    yield Sample("rgb16.pnm", writers.pnm(6, DEEP["rgb"], 65535), DEEP["rgb"])
    yield Sample("rgb16_text.pnm", writers.pnm(3, DEEP["rgb"], 65535), DEEP["rgb"])
    yield Sample("windows.pnm", writers.pnm(6, RGB, 255, b"\r\n"), RGB)
    yield Sample("10bit.pnm", writers.pnm(5, picture(1, 1023), 1023), picture(1, 1023), bits=10)
    yield Sample("4bit_text.pnm", writers.pnm(2, picture(1, 15), 15), picture(1, 15) * 17)
    yield Sample("percent.pnm", writers.pnm(5, picture(1, 100), 100), GREY, lossy=True)


def webps():
    yield Sample("lossy.webp", save(RGB, "WEBP", quality=95), RGB, lossy=True)
    yield Sample("lossy_alpha.webp", save(RGBA, "WEBP", quality=95), RGBA, lossy=True)
    yield Sample("rgb.webp", save(RGB, "WEBP", lossless=True), RGB)
    yield Sample("rgba.webp", save(RGBA, "WEBP", lossless=True), RGBA)
    yield Sample("animated.webp", save(RGB, "WEBP", lossless=True, **LATER_FRAMES), RGB)
    inset = np.pad(RGBA, ((4, 2), (6, 8), (0, 0)))  # its first frame is smaller than its canvas
    frames = {"save_all": True, "append_images": [as_image(255 - inset)]}
    yield Sample("inset.webp", save(inset, "WEBP", lossless=True, **frames), inset)
    for turn in TURNS:
        yield Sample(
            f"turned{turn}.webp", save(RGB, "WEBP", lossless=True, exif=exif(turn)), upright(RGB, turn)
        )


def jpeg2000s():
    encode = imagecodecs.jpeg2k_encode
    for name, pixels in KINDS.items():
        yield Sample(f"{name}.jp2", save(pixels, "JPEG2000"), pixels)
    yield Sample("tiled.j2k", save(RGB, "JPEG2000", no_jp2=True, tile_size=(16, 16)), RGB)
    yield Sample("offset.jp2", save(RGB, "JPEG2000", offset=(3, 5), tile_size=(64, 64)), RGB)
    yield Sample("cmyk.jp2", save(CMYK, "JPEG2000"), np.asarray(CMYK.convert("RGB")), lossy=True)
    yield Sample("rgb16.jp2", encode(DEEP["rgb"]), DEEP["rgb"])
    yield Sample("12bit.jp2", encode(picture(3, 4095), bitspersample=12), picture(3, 4095), bits=12)
    yield Sample("4bit.jp2", encode(flat(picture(1, 15)), bitspersample=4), picture(1, 15) * 17)
    yield Sample("signed.j2k", encode(flat(picture(1, -900)), codecformat="j2k"), picture(1, -900))
    profile = imagecodecs.cms_profile("adobergb")
    plain = save(RGB, "JPEG2000")
    start, stop = plain.index(b"ihdr") - 4, plain.index(b"jp2c") - 4
    inside = plain[start : start + 22] + writers.box(b"colr", b"\2\0\0" + profile)
    yield Sample("profile.jp2", plain[: start - 8] + writers.box(b"jp2h", inside) + plain[stop:], RGB)


def jxls():
    def encode(pixels, **options):
        return imagecodecs.jpegxl_encode(flat(pixels), lossless=True, effort=2, **options)

    for name, pixels in KINDS.items():
        yield Sample(f"{name}.jxl", encode(pixels), pixels)
        yield Sample(f"{name}16.jxl", encode(DEEP[name], usecontainer=True), DEEP[name])
    yield Sample("lossy.jxl", imagecodecs.jpegxl_encode(RGB, distance=0.5), RGB, lossy=True)
    yield Sample("10bit.jxl", encode(picture(3, 1023), bitspersample=10), picture(3, 1023), bits=10)
    yield Sample("4bit.jxl", encode(picture(3, 15), bitspersample=4), picture(3, 15) * 17)
    yield Sample("half.jxl", encode(FLOATS[..., :3].astype("f2")), FLOATS[..., :3])
    yield Sample("animated.jxl", encode(np.stack([RGB, 255 - RGB])), RGB)
    yield Sample(
        "bands.jxl", encode(np.moveaxis(picture(5), -1, 0), planar=True, photometric="gray"), picture(5)
    )
    yield Sample("by_ratio.jxl", encode(picture(height=24, width=32)), picture(height=24, width=32))
    for turn in TURNS:
        data = imagecodecs.jpegxl_encode_jpeg(save(RGB, "JPEG", quality=95, exif=exif(turn)))
        yield Sample(f"turned{turn}.jxl", data, upright(RGB, turn), lossy=True)


def heifs():
    fast = {"speed": 10, "quality": 90}
    for name in ("grey", "rgb", "rgba"):
        pixels = KINDS[name]  # older Pillow would store grey as RGB
        data = imagecodecs.avif_encode(pixels, speed=10) if name == "grey" else save(pixels, "AVIF", **fast)
        yield Sample(f"{name}.avif", data, pixels, lossy=True)
    for bits, channels in ((10, 3), (12, 4), (10, 2)):
        pixels = picture(channels, 2**bits - 1)
        data = imagecodecs.avif_encode(pixels, bitspersample=bits, speed=10)
        yield Sample(f"{bits}bit{channels}.avif", data, pixels, lossy=True, bits=bits)
    yield Sample("animated.avif", save(RGB, "AVIF", **fast, **LATER_FRAMES), RGB, lossy=True)
    for turn in TURNS:
        yield Sample(
            f"turned{turn}.avif", save(RGB, "AVIF", exif=exif(turn), **fast), upright(RGB, turn), True
        )
    stored = KINDS | {"rgb10": picture(3, 1023), "grey10": picture(1, 1023)}
    for name, pixels in (stored | {f"turned{turn}": upright(RGB, turn) for turn in (6, 7)}).items():
        data = (Path(__file__).parent / "heic" / f"{name}.heic").read_bytes()
        yield Sample(f"{name}.heic", data, pixels, lossy=True, bits=10 if "10" in name else None)


def high_range():
    r, g, b, a = np.moveaxis(FLOATS, -1, 0)
    yield Sample("rgba.exr", writers.exr(R=r, G=g, B=b, A=a), FLOATS)
    yield Sample("half.exr", writers.exr(R=r.astype("f2"), G=g.astype("f2"), B=b), FLOATS[..., :3])
    yield Sample("depth.exr", writers.exr(Z=r), FLOATS[..., :1])
    yield Sample("layer.exr", writers.exr(**{"view.R": r, "view.G": g, "view.B": b}), FLOATS[..., :3])
    yield Sample("ids.exr", writers.exr(id=picture(1, 2**31)[..., 0]), picture(1, 2**31))
    rgb = FLOATS[..., :3].copy()
    data = imagecodecs.rgbe_encode(rgb)
    yield Sample("rgb.hdr", data, rgb, lossy=True)
    yield Sample("bottom_up.hdr", data.replace(b"-Y", b"+Y", 1), rgb[::-1], lossy=True)
    columns = data.replace(b"-Y 26 +X 37", b"+X 26 +Y 37")  # from the left, each from the bottom up
    yield Sample("columns.hdr", columns, rgb.swapaxes(0, 1)[::-1], lossy=True)


_MAKERS = (jpegs, pngs, tiffs, simple_rasters, pnms, webps, jpeg2000s, jxls, heifs, high_range)
SAMPLES = {sample.name: sample for maker in _MAKERS for sample in maker()}
FORMATS = sorted({sample.format for sample in SAMPLES.values()})
