"""DICOM files for the tests, written by pydicom."""

import numpy as np
import pydicom
from pydicom import config, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

import rayimg

AXIAL = [1, 0, 0, 0, 1, 0]


def noise(shape, dtype="uint16", low=0, high=4096, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def item(**elements):
    data_set = pydicom.Dataset()
    with config.disable_value_validation():
        for keyword, value in elements.items():
            if value is not None:
                setattr(data_set, keyword, value)
    return data_set


def dicom(pixels, syntax=uid.ExplicitVRLittleEndian, codestreams=None, fragments=1, **elements):
    """A data set of `pixels`, which are (H, W), (N, H, W), or either with three samples last."""
    colour = pixels.ndim > 2 and pixels.shape[-1] == 3
    *frames, rows, columns = pixels.shape[:-1] if colour else pixels.shape
    bits = elements.get("BitsStored", pixels.itemsize * 8)
    defaults = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "Modality": "CT",
        "SeriesInstanceUID": "1.2.3",
        "Rows": rows,
        "Columns": columns,
        "NumberOfFrames": frames[0] if frames else None,
        "SamplesPerPixel": 3 if colour else 1,
        "PlanarConfiguration": 0 if colour else None,
        "PhotometricInterpretation": "RGB" if colour else "MONOCHROME2",
        "BitsAllocated": pixels.itemsize * 8,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": pixels.astype(
            pixels.dtype.newbyteorder("<" if syntax.is_little_endian else ">")
        ).tobytes(),
    }
    if codestreams:
        defaults["PixelData"] = encapsulate(codestreams, fragments, has_bot=False)
    data_set = item(**defaults | elements)
    data_set.file_meta = pydicom.dataset.FileMetaDataset()
    data_set.file_meta.TransferSyntaxUID = syntax
    return data_set


def save(data_set, path, **raw_values):
    """Write the file. `raw_values` are bytes that pydicom would refuse as values."""
    if raw_values:  # pydicom leaves raw elements alone only if it thinks that it read them in this encoding
        data_set.set_original_encoding(False, True, data_set._character_set)
        data_set["PixelData"].VR = "OW"
    for keyword, value in raw_values.items():
        tag = Tag(keyword)
        data_set[tag] = RawDataElement(
            tag, pydicom.datadict.dictionary_VR(tag), len(value), value, 0, False, True
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, data_set, enforce_file_format=True)
    return path


def write(path, pixels, **elements):
    return save(dicom(pixels, **elements), path)


def write_slice(path, z, value=0, shape=(6, 8), **elements):
    """An axial slice at height `z`, filled with `value`."""
    place = {
        "ImagePositionPatient": [10, 20, round(z, 6)],
        "ImageOrientationPatient": AXIAL,
        "PixelSpacing": [2, 1],
    }
    return write(path, np.full(shape, value, "uint16"), **{"BitsStored": 12} | place | elements)


def pixels_of(source, **options):
    (array,) = rayimg.arrays(rayimg.read(source, **options)["image"])
    return array


def row_of(source, **options):
    (row,) = rayimg.read(source, **options).to_pylist()
    return row


def slice_values(table):
    """For each volume, the value that each of its slices is filled with."""
    return [array[:, 0, 0, 0].tolist() for array in rayimg.arrays(table["image"])]


def voxel_positions(row):
    """Where the row's geometry puts each voxel: (z, y, x, 3)."""
    index = np.moveaxis(np.indices(row["image"].shape[-4:-1])[::-1], 0, -1)
    return row["origin"] + (index * row["spacing"]) @ np.reshape(row["direction"], (3, 3)).T
