import hashlib
import inspect
import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

import rayimg
from rayimg.job import known_options
from rayimg.keywords import Keywords
from tests.expected import assert_matches, expected_lines
from tests.pictures import PETS, assert_holds, encode, picture, sample_files, write


@pytest.fixture
def pets(tmp_path):
    return write(tmp_path / "pets", sample_files())


def many(folder, count):
    return write(folder, {f"{index:04d}.png": encode(picture(8, 8, index), "PNG") for index in range(count)})


def test_read_gives_the_table(pets):
    table = rayimg.read(pets)
    table.validate(full=True)
    assert_holds(table, sample_files())
    assert table.drop_columns(["image", "file_bytes"]).to_pylist()[1] == {
        "id": 1,
        "path": str(pets / "cats/2.png"),
        "label": "cats",
        "label_id": 0,
        "format": "png",
        "width": 56,
        "height": 40,
        "depth": 1,
        "channels": 3,
        "dtype": "uint8",
        "error": None,
        "photometric": "rgb",
        "nodata": None,
    }
    assert table.schema.field("image").type.extension_name == "rayimg.image"


def test_the_verbs_agree(pets):
    table = rayimg.read(pets)
    assert rayimg.stream(pets, batch_size=3, threads=3).read_all().equals(table)
    assert rayimg.scan(pets).equals(table.drop_columns("image"))
    encoded = rayimg.read(pets, pixels="encoded")
    assert encoded.schema.field("bytes").type == pa.large_binary()
    assert encoded["bytes"].to_pylist() == list(sample_files().values())


def test_real_photographs(corpus):
    table = rayimg.read(corpus / "photos")
    lines = [line.values[0] for line in expected_lines("photos/")]
    assert table["path"].to_pylist() == sorted(str(corpus / line["path"]) for line in lines)
    images = dict(zip(table["path"].to_pylist(), rayimg.arrays(table["image"]), strict=True))
    for line in lines:
        assert_matches(images[str(corpus / line["path"])], line)


@pytest.mark.filterwarnings("ignore:Passed over|Skipped")
def test_batches_stay_full_when_rows_vanish(tmp_path):
    cut = encode(picture(200, 200))[:-900]
    write(many(tmp_path, 50), {"0003.txt": b"note", "0010.jpg": b"", "0021.jpg": cut, "0022.jpg": cut})
    batches = list(rayimg.stream(tmp_path, batch_size=8, on_error="skip"))
    assert [len(batch) for batch in batches] == [8] * 6 + [2]
    assert_holds(
        pa.Table.from_batches(batches), [path.read_bytes() for path in sorted(tmp_path.glob("*.png"))]
    )


def test_a_batch_that_grows_large_is_cut(tmp_path):
    write(tmp_path, {"big.jpg": encode(np.zeros((3000, 4000, 3), np.uint8))})
    sizes = [len(batch) for batch in rayimg.stream([tmp_path / "big.jpg"] * 7)]
    assert sum(sizes) == 7 and max(sizes) <= 4


def test_shuffle_true_gives_a_new_order_each_time_and_false_none(tmp_path):
    first, second, plain = (
        rayimg.scan(many(tmp_path, 40), shuffle=one)["id"].to_pylist() for one in (True, True, False)
    )
    assert sorted(first) == sorted(second) == plain != first != second


def test_shuffle_is_the_same_everywhere_and_keeps_ids(tmp_path):
    table = rayimg.scan(many(tmp_path, 8), shuffle=1)
    ids = table["id"].to_pylist()
    assert ids == [5, 0, 1, 4, 2, 6, 3, 7]
    assert table["path"].to_pylist() == [str(tmp_path / f"{index:04d}.png") for index in ids]
    assert rayimg.scan(tmp_path, shuffle=0)["id"].to_pylist() not in (ids, sorted(ids))


def test_transform_runs_last_and_may_change_shape_and_write(pets):
    def transform(image):
        image[0, 0] = 0
        return image[..., 0] / 2

    table = rayimg.read(pets, size=(8, 9), transform=transform)
    expected = rayimg.to_numpy(rayimg.read(pets, size=(8, 9))["image"])[..., 0] / 2
    expected[:, 0, 0] = 0
    np.testing.assert_array_equal(rayimg.to_numpy(table["image"]), expected, strict=True)
    assert table["width"].to_pylist() == [56] * 4


@pytest.mark.parametrize("transform", [lambda image: 1 / 0, lambda image: None])
def test_a_failing_transform_names_the_file(pets, transform):
    with pytest.raises(rayimg.Error, match=r"cats/1\.jpg: `transform`"):
        rayimg.read(pets, transform=transform)


def test_hashes(tmp_path):
    original = picture(300, 400)
    files = {
        "a.png": encode(original, "PNG"),
        "b.jpg": encode(original[::2, ::2]),
        "c.jpg": encode(picture(seed=5)),
    }
    table = rayimg.scan(write(tmp_path, files), hashes=["sha256", "phash"])
    assert table["sha256"].to_pylist() == [hashlib.sha256(data).hexdigest() for data in files.values()]
    first, copy, other = table["phash"].to_pylist()
    assert (first ^ copy).bit_count() <= 4 and (first ^ other).bit_count() >= 16
    resized = rayimg.read(tmp_path, hashes="phash", size=(16, 16))
    assert resized["phash"].equals(table["phash"])
    assert resized["image"].equals(rayimg.read(tmp_path, size=(16, 16))["image"])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("size", 0),
        ("size", (0, 5)),
        ("size", (2.5, 5)),
        ("mode", "rgb"),
        ("fit", None),
        ("threads", 0),
        ("shuffle", 1.5),
        ("on_error", "ignore"),
        ("classes", "cat"),
        ("classes", ["a", "a"]),
        ("hashes", "md5"),
        ("recurse", "no"),
        ("transform", 3),
        ("label_levels", 1.5),
        ("resample", (1, 1)),
        ("sizes", (2, 2)),
    ],
)
@pytest.mark.parametrize("verb", [rayimg.read, rayimg.stream, rayimg.scan, rayimg.load])
def test_a_wrong_option_is_refused_before_the_source_is_touched(verb, name, value):
    with pytest.raises(rayimg.Error, match=name):
        verb("/no/such/folder", **{name: value})


def test_options_are_named_in_signatures():
    assert set(Keywords.__annotations__) == set(known_options())
    assert inspect.signature(rayimg.read).parameters["fit"].default == "stretch"
    assert {"actors", "size"} <= set(inspect.signature(rayimg.load).parameters)


def test_reading_imports_nothing_heavy(pets):
    code = f"import rayimg, sys; rayimg.read({str(pets)!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"ray", "pandas", "fsspec", "pydicom", "h5py"} & set(loaded.split())


def test_progress_is_shown_only_when_asked_or_watched(pets, capsys):
    rayimg.read(pets)
    assert capsys.readouterr().err == ""
    rayimg.read(pets, progress=True)
    assert f"/{len(PETS)}" in capsys.readouterr().err


def _count(source):
    return len(rayimg.read(source, size=(8, 8))) + len(rayimg.stream(source).read_all())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_read(pets, http):
    write(http.folder, sample_files())
    source = [str(pets), f"{http.url}/cats/1.jpg"]
    assert _count(source) == 10
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_count, [source]).get(60) == 10


def test_an_abandoned_stream_stops_its_threads(tmp_path):
    calls = []
    batches = rayimg.stream(
        many(tmp_path, 400), batch_size=4, transform=lambda image: calls.append(1) or image
    )
    batches.read_next_batch()
    del batches
    for thread in threading.enumerate():
        if thread.name.startswith("rayimg"):
            thread.join(30)
            assert not thread.is_alive()
    assert len(calls) < 200


def test_ctrl_c_stops_a_read(tmp_path):
    code = f"""
import rayimg, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
def slow(image):
    print("row", flush=True)
    time.sleep(0.2)
    return image
rayimg.read({str(many(tmp_path, 300))!r}, transform=slow, threads=2)
"""
    child = subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    child.stdout.readline()
    time.sleep(0.1)
    child.send_signal(signal.SIGINT)
    out, err = child.communicate(timeout=60)
    assert "KeyboardInterrupt" in err and out.count("row") < 50
