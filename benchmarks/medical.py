"""DICOM against SimpleITK, dcm2niix and pydicom: volumes, masks, conversion, tag scans and compressed series.

The pydicom loops need its decoder plugins: pylibjpeg, pylibjpeg-openjpeg and pyjpegls.
"""

import os
from pathlib import Path

import numpy as np
import pydicom

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.medical_inputs import CODECS, simpleitk_image, write_export, write_series
from benchmarks.medical_training import convert_series, prepare_pair

TAGS = ["PatientID", "PatientAge", "StudyDate", "SliceThickness", "Modality"]
NESTED = "AnatomicRegionSequence.CodeMeaning"


def run(bench):
    depth, studies, copies, compressed = (6, 2, 2, 3) if bench.quick else (300, 4, 100, 100)
    export = bench.folder("ct-export", lambda folder: write_export(folder, bench.photos, studies, depth))
    series = sorted(export.iterdir())
    read_series(bench, series[0], depth)
    stream_series(bench, export, series, depth)
    prepare_pair(bench, series[0], depth)
    convert_series(bench)
    scan_series(bench, export, series, depth)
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


def our_volume(folder):
    return rayimg.arrays(rayimg.read(folder, series=True)["image"])[0][..., 0]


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


def scan_series(bench, export, series, depth):
    import SimpleITK

    def ours(**options):
        return rayimg.scan(export, series=True, **options)["paths"].to_pylist()

    find = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames
    runners = {
        "rayimg.scan": ours,
        "with five tags": lambda: ours(tags=TAGS),
        "with a nested one too": lambda: ours(tags=[*TAGS, NESTED]),
        "SimpleITK, told each folder": lambda: [list(find(str(folder))) for folder in series],
    }
    first, *others = (runner() for runner in runners.values())
    assert others == [first] * 3
    bench.report_rates(
        "Finding and sorting those series", len(series) * depth, bench.race(runners, 3), "Files"
    )


def pydicom_nested_tags(paths):
    wanted = [*TAGS, "AnatomicRegionSequence"]
    images = (pydicom.dcmread(path, stop_before_pixels=True, specific_tags=wanted) for path in paths)
    return [[*map(image.get, TAGS), image.AnatomicRegionSequence[0].CodeMeaning] for image in images]


def pydicom_tags(paths):
    images = (pydicom.dcmread(path, stop_before_pixels=True, specific_tags=TAGS) for path in paths)
    return [[image.get(keyword) for keyword in TAGS] for image in images]


def scan_tags(bench, export, copies):
    paths, more = sorted(str(path) for path in export.rglob("IM*")), [*TAGS, NESTED]
    runners = {
        "rayimg.scan, one thread": lambda: rayimg.scan(export, tags=TAGS, threads=1),
        "rayimg.scan": lambda: rayimg.scan(export, tags=TAGS),
        "rayimg.scan, one thread, with a nested tag too": lambda: rayimg.scan(export, tags=more, threads=1),
        "pydicom loop": lambda: pydicom_tags(paths),
        "pydicom loop, with a nested tag too": lambda: pydicom_nested_tags(paths),
    }
    for row, values in zip(
        rayimg.scan(export, tags=more).to_pylist(), pydicom_nested_tags(paths), strict=True
    ):
        row["StudyDate"] = f"{row['StudyDate']:%Y%m%d}"
        assert [row[keyword] for keyword in more] == values
    seconds = bench.race(runners, 3)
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
