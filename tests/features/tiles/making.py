"""Small slides made for the tests, and short ways to read them."""

import imagecodecs
import numpy as np
import pydicom
import tifffile
from pydicom import encaps, uid

from rayimg.formats.codec import CodecSpec
from rayimg.formats.dicom.slide import open_dicom
from rayimg.formats.file import File
from rayimg.formats.slides.regions import read_regions
from rayimg.formats.tiff.slide import open_tiff
from tests.features.volumes.making import item

LIMIT = 1 << 30


class Counted(File):
    """A file with a short head, which notes each fetch."""

    def __init__(self, path):
        self.data, self.fetches = path.read_bytes(), []
        super().__init__(str(path), self.data[:256], len(self.data))

    def _fetch(self, start, stop):
        self.fetches.append(stop - start)
        return self.data[start:stop]


def opened(path, **spec):
    file = Counted(path)
    return file, (open_dicom if path.suffix == ".dcm" else open_tiff)(file, CodecSpec(**spec))


def read(file, level, boxes, **options):
    out = [np.full((*box[2:], level.tiles.shape[2]), 77, level.tiles.dtype) for box in boxes]
    return out, read_regions(file, level, np.array(boxes), out, LIMIT, **options)


def whole(file, level):
    (pixels,), faults = read(file, level, [(0, 0, level.height, level.width)])
    assert not faults
    return pixels


def grid(level, size):
    rows, columns = (range(0, side - size + 1, size) for side in (level.height, level.width))
    return [(top, left, size, size) for top in rows for left in columns]


def picture(height=150, width=200, channels=3, dtype="u1"):
    rows, columns, channel = np.indices((height, width, channels))
    waves = np.sin(rows / 9 + channel) * np.cos(columns / 13 - 2 * channel) * 50 + 60
    return (waves + np.random.default_rng(0).uniform(0, 6, waves.shape)).astype(dtype)


def tiff(path, pixels, **options):
    tifffile.imwrite(path, pixels, **{"metadata": None} | options)
    return path


def set_tag(path, name, change, page=0):
    with tifffile.TiffFile(path, mode="r+") as file:
        tag = file.pages[page].tags[name]
        tag.overwrite(change(tag.value))


def dicom(path, pixels, order=None, syntax=uid.ExplicitVRLittleEndian, table="empty", fragments=1, shift=0):
    """Frames of 32 pixels. With `order`, a sparse slide of just those, moved up and left by `shift`."""
    padded = np.pad(pixels, ((shift, 32), (shift, 32), (0, 0)))
    corners = [
        (y, x) for y in range(0, len(pixels) + shift, 32) for x in range(0, pixels.shape[1] + shift, 32)
    ]
    corners = corners if order is None else [corners[index] for index in order]
    frames = [np.ascontiguousarray(padded[y : y + 32, x : x + 32]) for y, x in corners]
    slide = item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID="1.2.3",
        DimensionOrganizationType="TILED_FULL" if order is None else "TILED_SPARSE",
        **{"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0},
        **{"NumberOfFrames": len(frames), "Rows": 32, "Columns": 32},
        **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0},
        TotalPixelMatrixRows=len(pixels),
        TotalPixelMatrixColumns=pixels.shape[1],
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[0.0005, 0.00025])])],
    )
    if order is not None:
        slide.PerFrameFunctionalGroupsSequence = [
            item(
                PlanePositionSlideSequence=[
                    item(
                        ColumnPositionInTotalImagePixelMatrix=x + 1 - shift,
                        RowPositionInTotalImagePixelMatrix=y + 1 - shift,
                    )
                ]
            )
            for y, x in corners
        ]
    slide.file_meta = pydicom.FileMetaDataset()
    slide.file_meta.TransferSyntaxUID = syntax
    if not syntax.is_compressed:
        slide.PixelData = np.stack(frames).tobytes()
    else:
        if syntax == uid.JPEGBaseline8Bit:
            encoded = [
                bytes(imagecodecs.jpeg8_encode(frame, level=98, subsampling="444")) for frame in frames
            ]
        else:
            encoded = [
                bytes(imagecodecs.jpeg2k_encode(frame, codecformat="j2k", level=0)) for frame in frames
            ]
        if table == "extended":
            slide.PixelData, slide.ExtendedOffsetTable, _ = encaps.encapsulate_extended(encoded)
        else:
            slide.PixelData = encaps.encapsulate(encoded, fragments, has_bot=table == "basic")
    slide.save_as(path, enforce_file_format=True)
    return path
