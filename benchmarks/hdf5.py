"""The HDF5 patch store against PyTables and h5py, on 65×65×3 float32 patches of real photographs."""

import itertools
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import rayimg
from benchmarks.harness import in_fresh_process, peak_megabytes
from rayimg import hdf5

SIDE, BATCH = 65, 500
SHAPE = (SIDE, SIDE, 3)


def photo_paths(photos):
    return sorted(path for path in Path(photos).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def cut_patches(photos, count):
    def every_patch():
        for path in itertools.cycle(photo_paths(photos)):
            pixels = np.asarray(Image.open(path).convert("RGB"))
            for y, x in np.ndindex(pixels.shape[0] // SIDE, pixels.shape[1] // SIDE):
                yield pixels[y * SIDE : (y + 1) * SIDE, x * SIDE : (x + 1) * SIDE]

    return np.stack(list(itertools.islice(every_patch(), count))).astype("float32")


def batches(patches):
    for start in range(0, len(patches), BATCH):
        batch = patches[start : start + BATCH]
        yield batch, np.arange(start, start + len(batch), dtype="int32") % 5


def write_rayimg(path, patches, level=6):
    with hdf5.Writer(path, level=level, overwrite=True) as writer:
        for batch, labels in batches(patches):
            writer.append(batch, labels)


def write_pytables(path, patches, chunk=1):
    import tables

    with tables.open_file(path, "w") as file:
        options = {"filters": tables.Filters(6, "zlib", shuffle=True), "chunkshape": (chunk, *SHAPE)}
        data = file.create_earray("/", "data", tables.Float32Atom(), (0, *SHAPE), **options)
        labels = file.create_earray("/", "labels", tables.Int32Atom(), (0,))
        total = np.zeros(SHAPE)
        for batch, numbers in batches(patches):
            data.append(batch)
            labels.append(numbers)
            total += batch.sum(0, "float64")
        file.create_array("/", "mean", total / len(patches))


def write_h5py(path, patches):
    with h5py.File(path, "w") as file:
        options = {"chunks": (1, *SHAPE), "shuffle": True, "compression": 6}
        data = file.create_dataset("data", patches.shape, "float32", maxshape=(None, *SHAPE), **options)
        labels, total = file.create_dataset("labels", len(patches), "int32"), np.zeros(SHAPE)
        for start, (batch, numbers) in zip(itertools.count(0, BATCH), batches(patches)):
            data[start : start + BATCH], labels[start : start + BATCH] = batch, numbers
            total += batch.sum(0, "float64")
        file["mean"] = total / len(patches)


def read_rayimg(path, order):
    with hdf5.PatchDataset(path) as data:
        for index in order:
            patch, label = data[index]
    return patch, label


def read_nodes(data, labels, order):
    """The peers hold their labels in memory, and hand back a transposed view with no copy."""
    for index in order:
        patch, label = data[index].transpose(2, 0, 1), labels[index]
    return patch, label


def read_pytables(path, order):
    import tables

    with tables.open_file(path) as file:
        return read_nodes(file.root.data, file.root.labels[:], order)


def read_h5py(path, order):
    with h5py.File(path, rdcc_nbytes=0) as file:  # the chunk cache only slows random reads
        return read_nodes(file["data"], file["labels"][:], order)


def compare(bench, folder, patches):
    writers = {"rayimg": write_rayimg, "PyTables": write_pytables, "h5py": write_h5py}
    paths = {name: folder / f"{name}.h5" for name in writers}
    seconds = bench.race({n: lambda n=n: writers[n](paths[n], patches) for n in writers}, rounds=3)
    for path in paths.values():
        with h5py.File(path) as file:
            assert np.array_equal(file["data"][:], patches)
            assert np.array_equal(file["mean"][:], patches.mean(0, "float64"))
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    bench.report(
        f"HDF5: writing {len(patches):,} patches in batches of {BATCH}",
        ["", "Patches a second", "rayimg ÷ this", "File (MB)", "Size ÷ PyTables"],
        [
            (
                n,
                len(patches) / s,
                f"{s / seconds['rayimg']:.2f}×",
                sizes[n] / 1e6,
                f"{sizes[n] / sizes['PyTables']:.3f}",
            )
            for n, s in seconds.items()
        ],
    )

    order = np.random.default_rng(0).permutation(len(patches)).tolist()
    readers = {"rayimg": read_rayimg, "PyTables": read_pytables, "h5py": read_h5py}
    for read, index in itertools.product(readers.values(), order[:10]):
        patch, label = read(paths["rayimg"], [index])
        assert np.array_equal(patch, patches[index].transpose(2, 0, 1)) and label == index % 5
    seconds = bench.race({n: lambda n=n: readers[n](paths["rayimg"], order) for n in readers})
    bench.report_rates("HDF5: random reads of one store, in one process", len(order), seconds, "Patches")


def levels_and_chunks(bench, folder, patches):
    path, order = folder / "trial.h5", np.random.default_rng(0).permutation(len(patches)).tolist()[:200]
    trials = [
        ("rayimg", level, 1, lambda n=level: write_rayimg(path, patches, n)) for level in (0, 1, 3, 6, 9)
    ]
    trials += [
        ("PyTables", 6, chunk, lambda n=chunk: write_pytables(path, patches, n)) for chunk in (1, 4, 16, 64)
    ]
    rows = []
    for writer, level, chunk, write in trials:
        writing = bench.race({"": write}, rounds=1)[""]
        reading = bench.race({"": lambda: read_rayimg(path, order)}, rounds=2)[""]
        rows.append((writer, level, chunk, writing, path.stat().st_size / 1e6, len(order) / reading))
    columns = [
        "Writer",
        "Level",
        "Patches a chunk",
        "Writing (s)",
        "File (MB)",
        "PatchDataset reads a second",
    ]
    bench.report(f"HDF5: {len(patches):,} patches by level and chunk size", columns, rows)


def long_run(photos, path, count):
    """From JPEG files to the store. The photographs repeat, and `keep` stops at exactly `count` patches."""
    files, planned, seen = [], 0, itertools.count()
    sizes = {file: Image.open(file).size for file in photo_paths(photos)}
    for file in itertools.cycle(sizes):
        files.append(str(file))
        planned += (sizes[file][0] // SIDE) * (sizes[file][1] // SIDE)
        if planned >= count:
            break
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):  # a photograph may be smaller than a patch
        images = rayimg.stream(files, mode="RGB")
        hdf5.write(images, path, dtype="float32", keep=lambda _: next(seen) < count, overwrite=True)
    seconds = time.perf_counter() - start
    return len(hdf5.PatchDataset(path)), seconds, Path(path).stat().st_size / 1e6, peak_megabytes()


def run(bench):
    folder = bench.folder("hdf5", lambda folder: None)
    patches = cut_patches(bench.photos, 40 if bench.quick else 3000)
    try:
        compare(bench, folder, patches)
        levels_and_chunks(bench, folder, patches[:1000])
        count = 200 if bench.quick else 178_250
        row = in_fresh_process(long_run, bench.photos, folder / "long.h5", count)
        assert row[0] == count
        columns = ["Patches", "Seconds", "File (MB)", "Peak memory (MB)"]
        bench.report("HDF5: one long run, from JPEG files", columns, [row])
    finally:
        for path in folder.iterdir():
            path.unlink()
