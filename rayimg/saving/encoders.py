"""Encode arrays as the bytes of a file. What a format cannot hold is refused, never converted."""

import io
from collections.abc import Callable
from typing import NamedTuple

import imagecodecs
import numpy as np

from rayimg.errors import BadFile
from rayimg.results.meaning import Meaning
from rayimg.saving.nifti import Position, encode_nifti

_INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", ""))
_NUMBERS = (*_INTEGERS, "float32", "float64")
_ANY = range(1, 1 << 15)


class Settings(NamedTuple):
    quality: int | None
    position: Position
    meaning: Meaning


class Encoder(NamedTuple):
    name: str
    suffix: str
    encode: Callable[[np.ndarray, Settings], bytes]
    dtypes: tuple[str, ...]
    channels: range | tuple[int, ...]
    most_axes: int
    most_side: int

    @property
    def is_for_viewing(self) -> bool:
        """Say whether readers take values for brightness, and a second or fourth channel for alpha."""
        return self.most_axes == 3

    def check(self, array: np.ndarray, meaning: Meaning) -> None:
        keep = 'format="nifti"' if array.ndim > 4 else 'format="tiff"'
        if not array.size:
            cause = "an array with no pixels. Drop the row"
        elif array.dtype.name not in _NUMBERS:
            cause = f"{array.dtype} pixels. Cast them in a transform"
        elif array.ndim > 5:
            cause = f"{array.ndim} axes. Split the array"
        elif array.ndim > self.most_axes and not (array.ndim == 4 and len(array) == 1):
            cause = f"a volume of shape {array.shape}. Save with {keep}" + ' or "nifti"' * (array.ndim == 4)
        elif array.dtype.name not in self.dtypes:
            cause = f"{array.dtype} pixels. Keep their values with {keep}"
        elif (channels := array.shape[-1]) not in self.channels:
            is_photo = meaning.kind != "bands" and "uint16" not in self.dtypes
            cause = f"{channels}-channel pixels. Keep them with {keep}" + ' or "png"' * is_photo
            cause += ', or read photos with mode="RGB"' * is_photo
        elif self.is_for_viewing and channels in (2, 4) and not meaning.has_alpha:
            cause = f"{channels} bands, since the last would become transparency. Keep them with {keep}"
        elif max(array.shape[-3:-1]) > self.most_side:
            cause = f"a side of over {self.most_side:,} pixels. Read with a smaller `size`, or use {keep}"
        else:
            return
        raise BadFile(f"{self.name} cannot hold {cause}")


def _picture(array: np.ndarray) -> np.ndarray:
    picture = np.ascontiguousarray(array).reshape(array.shape[-3:])
    return picture[..., 0] if array.shape[-1] == 1 else picture


def _png(array: np.ndarray, settings: Settings) -> bytes:
    return bytes(imagecodecs.png_encode(_picture(array), level=3))  # 6 is far slower, and barely smaller


def _jpeg(array: np.ndarray, settings: Settings) -> bytes:
    import simplejpeg

    picture, quality = np.atleast_3d(_picture(array)), settings.quality or 95
    space, sampling = (
        ("GRAY", "Gray") if picture.shape[-1] == 1 else ("RGB", "444" if quality > 90 else "420")
    )
    return simplejpeg.encode_jpeg(picture, quality, space, sampling, fastdct=False)


def _webp(array: np.ndarray, settings: Settings) -> bytes:
    from PIL import Image

    stream, quality = io.BytesIO(), settings.quality
    # Without `exact`, the colours under transparent pixels are thrown away.
    Image.fromarray(_picture(array)).save(
        stream, "WEBP", lossless=not quality, quality=quality or 50, exact=True
    )
    return stream.getvalue()


def _tiff(array: np.ndarray, settings: Settings) -> bytes:
    import tifffile

    from rayimg.formats.tiff.page import SOFTWARE
    from rayimg.formats.tiff.segments import GDAL_NODATA

    stream, channels = io.BytesIO(), array.shape[-1]
    is_rgb, has_alpha = settings.meaning.kind == "rgb", settings.meaning.has_alpha
    is_inverted, nodata = settings.meaning.is_inverted, settings.meaning.nodata
    extras = ["unspecified"] * (channels - (3 if is_rgb else 1) - has_alpha) + ["unassalpha"] * has_alpha
    tifffile.imwrite(
        stream,
        array[..., 0] if channels == 1 else array,
        bigtiff=array.nbytes > 3 << 30,
        photometric="rgb" if is_rgb else "miniswhite" if is_inverted else "minisblack",
        software=SOFTWARE,
        extratags=[] if nodata is None else [(GDAL_NODATA, "s", 0, repr(nodata).removesuffix(".0"), False)],
        extrasamples=extras or None,
        planarconfig="contig" if channels > 1 else None,
        compression="zlib",
        predictor=array.dtype.kind in "iu" and array.itemsize < 8,
        metadata=None,  # with it, tifffile drops axes of length 1
        maxworkers=1,
    )
    return stream.getvalue()


def _nifti(array: np.ndarray, settings: Settings) -> bytes:
    return encode_nifti(array, settings.position, settings.meaning.kind == "rgb")


ENCODERS = {
    "png": Encoder("PNG", ".png", _png, ("uint8", "uint16"), range(1, 5), 3, 1_000_000),
    "jpeg": Encoder("JPEG", ".jpg", _jpeg, ("uint8",), (1, 3), 3, 65_500),
    "webp": Encoder("WebP", ".webp", _webp, ("uint8",), (3, 4), 3, 16_383),
    "tiff": Encoder("TIFF", ".tif", _tiff, _NUMBERS, _ANY, 4, 1 << 31),
    "nifti": Encoder("NIfTI", ".nii.gz", _nifti, _NUMBERS, _ANY, 5, 1 << 31),
}


def mask_encoder(format: str, mask: np.ndarray) -> Encoder:
    """Give the format that keeps every value of a mask whose picture is saved as `format`."""
    if format in ("nifti", "tiff"):
        return ENCODERS[format]
    png = ENCODERS["png"]
    is_flat = mask.shape[:-3] in ((), (1,)) and mask.shape[-1] in png.channels
    return png if mask.dtype.name in png.dtypes and is_flat else ENCODERS["tiff"]
