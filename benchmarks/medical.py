"""DICOM against SimpleITK and pydicom: volumes, tag scans and compressed series.

The pydicom loops need its decoder plugins: pylibjpeg, pylibjpeg-openjpeg and pyjpegls.
"""

import os
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes

TAGS = ["PatientID", "PatientAge", "StudyDate", "SliceThickness", "Modality"]
CODECS = {
    "JPEG 2000": (
        uid.JPEG2000Lossless,
        lambda pixels: imagecodecs.jpeg2k_encode(
            pixels, reversible=True, codecformat="j2k", bitspersample=12
        ),
    ),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
}
DISTINCT_SLICES = 10


def run(bench):
    depth, studies, copies, compressed = (6, 2, 2, 3) if bench.quick else (300, 4, 100, 100)
    export = bench.folder("ct", lambda folder: write_export(folder, bench.photos, studies, depth))
    series = sorted(export.iterdir())
    read_series(bench, series[0], depth)
    stream_series(bench, export, series, depth)
    scan_tags(bench, export, copies)
    for name, (syntax, encode) in CODECS.items():
        folder = bench.folder(
            f"ct-{syntax.keyword}",
            lambda folder, codec=(syntax, encode): write_series(folder, bench.photos, 0, compressed, codec),
        )
        runners = {
            "rayimg.read": lambda folder=folder: our_volume(folder),
            "pydicom loop": lambda folder=folder: pydicom_volume(folder),
            "SimpleITK": lambda folder=folder: simpleitk_volume(folder),
        }
        race_volumes(bench, f"A {name} series of {compressed} slices", compressed, runners, rounds=3)


def write_export(folder, photos, studies, depth):
    for number in range(studies):
        write_series(folder / f"patient{number}", photos, number, depth)


def write_series(folder, photos, number, depth, codec=None):
    """512×512 CT slices of 12 bits, under a header of about 120 elements, as scanners write."""
    folder.mkdir(exist_ok=True)
    generator = np.random.default_rng(number)
    payloads = []
    for photo in sorted(photos.rglob("*.jpg"))[: min(depth, DISTINCT_SLICES)]:
        grey = np.asarray(Image.open(photo).convert("L").resize((512, 512)), np.uint16)
        pixels = grey * 8 + generator.integers(0, 16, grey.shape, np.uint16)
        payloads.append(encapsulate([bytes(codec[1](pixels))]) if codec else pixels.tobytes())

    image = pydicom.Dataset()
    image.file_meta = pydicom.dataset.FileMetaDataset()
    image.file_meta.TransferSyntaxUID = codec[0] if codec else uid.ExplicitVRLittleEndian
    image.SOPClassUID, image.Modality, image.ImageType = (
        uid.CTImageStorage,
        "CT",
        ["ORIGINAL", "PRIMARY", "AXIAL"],
    )
    image.PatientID, image.PatientAge, image.StudyDate = f"P{number}", "045Y", "20240229"
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.SliceThickness, image.PixelSpacing, image.ImageOrientationPatient = (
        1.25,
        [0.7, 0.7],
        [1, 0, 0, 0, 1, 0],
    )
    image.Rows, image.Columns, image.SamplesPerPixel, image.PhotometricInterpretation = (
        512,
        512,
        1,
        "MONOCHROME2",
    )
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 12, 11, 0
    image.RescaleSlope, image.RescaleIntercept, image.WindowCenter, image.WindowWidth = 1, -1024, 40, 400
    vendor = image.private_block(0x0019, "BENCHMARK", create=True)
    for offset in range(90):
        vendor.add_new(offset, "LO", f"setting {offset}")
    for index, name in enumerate(generator.permutation(depth)):
        image.SOPInstanceUID, image.InstanceNumber = uid.generate_uid(), index + 1
        image.ImagePositionPatient = [-180, -180, index * 1.25]
        image.PixelData = payloads[index % len(payloads)]
        pydicom.dcmwrite(folder / f"IM{name:04}", image, enforce_file_format=True)


def our_volume(folder):
    return rayimg.arrays(rayimg.read(folder, series=True)["image"])[0][..., 0]


def simpleitk_image(folder):
    import SimpleITK

    reader = SimpleITK.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder)))
    return reader.Execute()


def simpleitk_volume(folder):
    """The image and a view of it, which spares SimpleITK the copy into an array."""
    import SimpleITK

    image = simpleitk_image(folder)
    return np.asarray(_View(image, SimpleITK.GetArrayViewFromImage(image)))


class _View:
    def __init__(self, owner, array):
        self.owner, self.array, self.__array_interface__ = owner, array, array.__array_interface__


def pydicom_volume(folder):
    slices = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda image: image.ImagePositionPatient[2])
    volume = np.empty((len(slices), 512, 512), np.int16)
    for plane, image in zip(volume, slices, strict=True):
        np.add(pydicom.pixels.pixel_array(image).view(np.int16), int(image.RescaleIntercept), out=plane)
    return volume


READERS = {"rayimg.read": our_volume, "SimpleITK": simpleitk_volume, "pydicom loop": pydicom_volume}


def race_volumes(bench, title, depth, runners, rounds=5):
    ours, *peers = runners.values()
    volume = ours()
    for peer in peers:
        np.testing.assert_array_equal(volume, peer())
    del volume
    bench.report_rates(title, depth, bench.race(runners, rounds), "Slices")


def read_series(bench, folder, depth):
    runners = {name: lambda reader=reader: reader(folder) for name, reader in READERS.items()}
    race_volumes(bench, f"One CT series of {depth} slices, finding it included", depth, runners)
    rows = [(name, *in_fresh_process(memory_over_idle, name, folder)) for name in READERS]
    bench.report("Peak memory for that series", ["", "MB over the idle process", "÷ the volume"], rows)


def memory_over_idle(name, folder):
    """Idle is with the reader's libraries imported and one slice read."""
    first = min(Path(folder).iterdir())
    if name == "SimpleITK":
        import SimpleITK

        SimpleITK.ReadImage(first)
    elif name == "pydicom loop":
        pydicom.pixels.pixel_array(first)
    else:
        our_volume(first)
    idle = peak_megabytes()
    volume = READERS[name](Path(folder))
    used = peak_megabytes() - idle
    return used, used * 1e6 / volume.nbytes


def stream_series(bench, export, series, depth):
    runners = {
        "rayimg.stream": lambda: sum(map(len, rayimg.stream(export, batch_size=1, series=True))),
        "SimpleITK": lambda: sum(simpleitk_image(folder).GetDepth() == depth for folder in series),
    }
    assert [runner() for runner in runners.values()] == [len(series)] * 2
    bench.report_rates(f"{len(series)} such series", len(series) * depth, bench.race(runners, 3), "Slices")


def pydicom_tags(paths):
    images = (pydicom.dcmread(path, stop_before_pixels=True, specific_tags=TAGS) for path in paths)
    return [[image.get(keyword) for keyword in TAGS] for image in images]


def scan_tags(bench, export, copies):
    paths = sorted(str(path) for path in export.rglob("IM*"))
    runners = {
        "rayimg.scan, one thread": lambda: rayimg.scan(export, tags=TAGS, threads=1),
        "rayimg.scan": lambda: rayimg.scan(export, tags=TAGS),
        "pydicom loop": lambda: pydicom_tags(paths),
    }
    for row, values in zip(rayimg.scan(export, tags=TAGS).to_pylist(), pydicom_tags(paths), strict=True):
        row["StudyDate"] = f"{row['StudyDate']:%Y%m%d}"
        assert [row[keyword] for keyword in TAGS] == values
    seconds = bench.race(runners)
    bench.report_rates("Five tags of each slice", len(paths), seconds, "Files")
    scan_on_ray(bench, paths * copies, seconds["pydicom loop"] * copies)


def scan_on_ray(bench, paths, pydicom_seconds):
    """The same files many times over, so that the work outweighs scheduling it."""
    import ray

    def on_ray():
        table = rayimg.load(paths, pixels="none", tags=TAGS).materialize()
        assert table.count() == len(paths)

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray.init(address="local", include_dashboard=False, object_store_memory=1 << 30)
    try:
        runners = {
            "rayimg.load": on_ray,
            "rayimg.scan, one thread": lambda: rayimg.scan(paths, tags=TAGS, threads=1),
        }
        seconds = bench.race(runners, rounds=1) | {"pydicom loop, at the rate above": pydicom_seconds}
    finally:
        ray.shutdown()
    bench.report_rates(f"Five tags of {len(paths):,} files, on Ray", len(paths), seconds, "Files")
