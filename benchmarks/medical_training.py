"""Making a training set: a CT and its mask on a new grid, and an export as compressed NIfTI.

dcm2niix is also tried with pigz, if that is on the PATH.
"""

import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from benchmarks.medical_inputs import simpleitk_image, write_export, write_mask, write_series
from rayimg.threads import usable_cpus


def our_pair(series, mask):
    return rayimg.read(series, series=True, masks=lambda path: mask, orient="RAS", resample=(1, 1, 1))


def simpleitk_pair(series, mask, in_one_pass):
    import SimpleITK

    image = simpleitk_image(series)
    extent = (np.array(image.GetSize()) - 1) * image.GetSpacing()
    origin = np.array(image.GetOrigin()) + extent * (1, 1, 0)  # the series is LPS
    grid = {
        "size": [int(length + 0.5 - 1e-3) + 1 for length in extent],
        "outputOrigin": origin.tolist(),
        "outputSpacing": (1, 1, 1),
        "outputDirection": (-1, 0, 0, 0, -1, 0, 0, 0, 1),
    }
    turn = (lambda image: image) if in_one_pass else (lambda image: SimpleITK.DICOMOrient(image, "RAS"))
    image = turn(image)
    image = SimpleITK.Resample(image, interpolator=SimpleITK.sitkLinear, **grid)
    labels = turn(SimpleITK.ReadImage(mask))
    return image, SimpleITK.Resample(labels, interpolator=SimpleITK.sitkNearestNeighbor, **grid)


PAIRS = {
    "rayimg.read": our_pair,
    "SimpleITK, DICOMOrient then Resample": partial(simpleitk_pair, in_one_pass=False),
    "SimpleITK, one Resample onto the turned grid": partial(simpleitk_pair, in_one_pass=True),
}


def prepare_pair(bench, series, depth):
    def write_masks(folder):
        write_mask(folder / "mask.nii.gz", series)
        write_series(folder / "small", bench.photos, 0, 2)
        write_mask(folder / "small.nii.gz", folder / "small")

    folder = bench.folder("ct-export-mask", write_masks)
    runners = {name: partial(reader, series, folder / "mask.nii.gz") for name, reader in PAIRS.items()}
    size = check_pairs(*runners.values())
    title = f"A CT of {depth} slices and its NIfTI mask: read, oriented and resampled to 1 mm"
    bench.report_rates(title, depth, bench.race(runners, 3), "Slices")
    used = {name: in_fresh_process(pair_memory, name, series, folder) for name in PAIRS}
    rows = [(name, megabytes, megabytes * 1e6 / size) for name, megabytes in used.items()]
    bench.report("Peak memory for that pair", ["", "MB over the idle process", "÷ the results"], rows)


def check_pairs(ours, *peers):
    """Returns the bytes of the results. SimpleITK truncates where rayimg rounds."""
    import SimpleITK

    (row,) = ours().to_pylist()
    assert row["mask"].max() == 3
    for peer in peers:
        image, mask = peer()
        np.testing.assert_allclose(row["origin"], image.GetOrigin(), atol=1e-3)
        inner = np.s_[:-1, :-1, :-1]  # a last voxel may lie beyond the scan, where SimpleITK gives 0
        assert np.abs(row["image"][..., 0] - SimpleITK.GetArrayViewFromImage(image))[inner].max() <= 1
        assert np.array_equal(row["mask"][..., 0][inner], SimpleITK.GetArrayViewFromImage(mask)[inner])
    return row["image"].nbytes + row["mask"].nbytes


def pair_memory(name, series, folder):
    """Idle is after the same work on two slices."""
    PAIRS[name](f"{folder}/small", f"{folder}/small.nii.gz")
    idle = peak_megabytes()
    PAIRS[name](series, f"{folder}/mask.nii.gz")
    return peak_megabytes() - idle


def our_conversion(export, out):
    volumes = rayimg.stream(export, batch_size=1, series=True)
    rayimg.save(volumes, out, format="nifti", name="{label}")


def dcm2niix_conversion(zipper, by_folder, export, out):
    import dcm2niix

    command = [dcm2niix.bin, "-1", "-z", zipper, "-b", "n", "-g", "i", "-f", "patient%i", "-o", out]
    with ThreadPoolExecutor(usable_cpus()) as pool:
        run = partial(subprocess.run, check=True, capture_output=True)
        list(pool.map(run, [[*command, folder] for folder in (export.iterdir() if by_folder else [export])]))


def convert_series(bench):
    count, depth = (2, 4) if bench.quick else (10, 50)
    export = bench.folder("ct-ten", lambda folder: write_export(folder, bench.photos, count, depth))
    converters = {
        "rayimg.stream and save": our_conversion,
        "dcm2niix -1 -z i": partial(dcm2niix_conversion, "i", False),
        "the same, a process a folder on all cores": partial(dcm2niix_conversion, "i", True),
    }
    if shutil.which("pigz"):
        converters["dcm2niix -1 -z o, with pigz"] = partial(dcm2niix_conversion, "o", False)
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        outs = {}

        def convert(name):
            outs[name] = Path(tempfile.mkdtemp(dir=scratch))
            converters[name](export, outs[name])

        seconds = bench.race({name: partial(convert, name) for name in converters}, 2)
        files = {name: sorted(out.glob("*.nii.gz")) for name, out in outs.items()}
        check_files(count, *files.values())
        sizes = {name: sum(path.stat().st_size for path in paths) / 1e6 for name, paths in files.items()}
    ours = next(iter(seconds.values()))
    rows = [(name, time, f"{time / ours:.2f}×", sizes[name]) for name, time in seconds.items()]
    title = f"{count} CT series of {depth} slices to .nii.gz"
    bench.report(title, ["", "Seconds", "This ÷ rayimg", "MB written"], rows)


def check_files(count, *runs):
    import nibabel

    assert len(runs[0]) == count
    for paths in zip(*runs, strict=True):
        ours, *peers = (nibabel.as_closest_canonical(nibabel.load(path)) for path in paths)
        for peer in peers:
            np.testing.assert_allclose(ours.affine, peer.affine, atol=1e-3)
            assert np.array_equal(ours.dataobj, peer.dataobj)
