import io
import json
import os
import shutil
import tarfile
import warnings

import pyarrow as pa
import pytest

import rayimg
from rayimg.sources.archives import sidecars
from tests.pictures import by_pillow, encode, picture, write

JPEGS = [encode(picture(seed=seed)) for seed in range(12)]
LONG = "é" * 3000
FILES = {
    "cat/a.jpg": JPEGS[0],
    "cat/a.txt": "\ufeffa cat\r\n".encode(),
    "cat/a.cls": b"10\n",
    "cat/b.left.jpg": JPEGS[1],
    "cat/b.right.jpg": JPEGS[2],
    "cat/b.right.txt": LONG.encode(),
    "cat/b.txt": b"both",
    "cat/b.cls": b"2",
    "dog.v1/c.jpg": JPEGS[3],
    "dog.v1/c.cls": b"-1",
    "dog.v1/d.jpg": JPEGS[4],
    "dog.v1/d.txt": b"",
}
EXPECTED = {
    "txt": ["a cat\r\n", "both", LONG, None, ""],
    "cls": ["10\n", "2", "2", "-1", None],
    "label": ["10", "2", "2", None, None],
    "label_id": [10, 2, 2, None, None],
}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def columns_of(source, **options):
    return rayimg.read(source, sidecars=["txt", "cls"], **options).select(list(EXPECTED)).to_pydict()


def write_shards(folder, count=3):
    webdataset = pytest.importorskip("webdataset")
    folder.mkdir(exist_ok=True)
    with webdataset.ShardWriter(f"{folder}/shard-%03d.tar", maxcount=4, verbose=0) as sink:
        for n in range(4 * count):
            sink.write(
                {"__key__": f"{n:04}", "jpg": JPEGS[n], "cls": n % 3, "txt": f"№ {n}", "json": {"n": n}}
            )
    return folder


def assert_is_the_shards(rows):
    rows = rows.sort_by("id")
    assert rows["txt"].to_pylist() == [f"№ {n}" for n in range(12)]
    assert list(map(json.loads, rows["json"].to_pylist())) == [{"n": n} for n in range(12)]
    assert rows["label_id"].to_pylist() == [n % 3 for n in range(12)]
    assert rows["id"].to_pylist() == list(range(1, 48, 4))  # as without sidecars


ALL = {"sidecars": ["cls", "txt", "json"]}


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "gztar"])
def test_however_the_picture_is_stored_and_listed(tmp_path, kind):
    write(source := tmp_path / "pets", FILES)
    if kind != "folder":
        source = shutil.make_archive(source, kind, source)
    assert columns_of(source) == EXPECTED
    paths = rayimg.scan(source, sidecars=["txt", "cls"])["path"].to_pylist()
    assert columns_of(paths) == columns_of(pa.table({"path": paths})) == EXPECTED
    pattern = source / "*/*.jpg" if kind == "folder" else f"tar://*/*.jpg::{source}"
    assert columns_of(pattern) == EXPECTED
    shuffled = rayimg.read(source, sidecars=["txt", "cls"], shuffle=3).sort_by("id")
    assert shuffled.select(list(EXPECTED)).to_pydict() == EXPECTED


def test_in_a_bucket_and_on_a_server(s3, http):
    write(http.folder, FILES)
    s3.upload(http.folder)
    assert columns_of(s3.url, storage_options=s3.options) == EXPECTED
    urls = [f"{http.url}/{name}?v=1.2" for name in FILES if name.endswith(".jpg")]
    assert columns_of(urls) == EXPECTED


def test_sidecars_make_no_class(tmp_path):
    write(tmp_path, {"a/orphan.caption": b"x", "b/1.jpg": JPEGS[0], "b/1.caption": b"one"})
    (row,) = rayimg.scan(tmp_path, sidecars="caption").to_pylist()
    assert (row["label"], row["label_id"], row["caption"]) == ("b", 0, "one")


@pytest.mark.parametrize("kind", ["folder", "tar"])
def test_a_bad_sidecar_makes_its_row_bad(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sidecars, "MOST_BYTES", 1000)
    bad = {
        "0.txt": "é".encode("cp1252"),
        "1.txt": "a".encode("utf-16-le"),
        "2.txt": b"a" * 1001,
        "3.cls": b"x",
    }
    write(source := tmp_path / "pets", bad | {f"{n}.jpg": JPEGS[n] for n in range(5)} | {"4.txt": b"fine"})
    if kind == "tar":
        source = shutil.make_archive(source, kind, source)
    errors = rayimg.read(source, sidecars=["txt", "cls"], on_error="record")["error"].to_pylist()
    for error, cause in zip(
        errors, ["not UTF-8", "not UTF-8", "limit of 1,000", "whole number"], strict=False
    ):
        assert "sidecar" in error and cause in error
    assert rayimg.read(source, sidecars=["txt", "cls"], on_error="record")["txt"][4].as_py() == "fine"
    with pytest.raises(rayimg.Error, match=r"0\.jpg.*\.txt sidecar"):
        rayimg.scan(source, sidecars=["txt", "cls"])


def test_classes_outrank_cls(tmp_path):
    write(tmp_path, FILES)
    assert columns_of(tmp_path, classes=["10", "7", "2"])["label_id"] == [0, 2, 2, None, None]
    with pytest.raises(rayimg.Error, match="not in `classes`: '10'"):
        columns_of(tmp_path, classes=["2"])


def test_a_picture_is_no_sidecar(tmp_path):
    write(tmp_path, FILES)
    with pytest.raises(rayimg.Error, match="masks"):
        rayimg.read(tmp_path, sidecars=["seg.png"])


def test_webdataset_shards_through_every_verb(tmp_path, local_ray):
    pattern = f"{write_shards(tmp_path)}/shard-{{000..002}}.tar"
    assert_is_the_shards(rows := rayimg.read(pattern, **ALL))
    for array, data in zip(rayimg.arrays(rows["image"]), JPEGS, strict=True):
        assert (array == by_pillow(data)).all()
    assert_is_the_shards(rayimg.scan(tmp_path, **ALL))
    assert_is_the_shards(rayimg.stream(tmp_path / "*.tar", batch_size=5, shuffle=0, **ALL).read_all())
    loaded = rayimg.load(pattern, **ALL).select_columns(["id", "label_id", "txt", "json"])
    assert_is_the_shards(pa.Table.from_pylist(loaded.take_all()))
    loader = rayimg.Loader(pattern, batch_size=12, size=(8, 8), columns=["txt"], **ALL)
    (batch,) = loader
    assert list(loader.classes) == ["0", "1", "2"]
    assert (batch["txt"], list(batch["label_id"])) == (rows["txt"].to_pylist(), rows["label_id"].to_pylist())


def test_shards_by_ranges(s3, http):
    s3.upload(write_shards(http.folder))
    assert_is_the_shards(rayimg.read(f"{s3.url}/shard-{{000..002}}.tar", storage_options=s3.options, **ALL))
    assert_is_the_shards(rayimg.read(f"{http.url}/shard-{{000..002}}.tar", **ALL))
    for top, options in ((s3.url, s3.options), (http.url, None), (http.folder, None)):
        with pytest.raises(rayimg.Error, match=r"shard-003\.tar is missing"):
            rayimg.read(f"{top}/shard-{{000..003}}.tar", storage_options=options, on_error="record")


def test_the_warning_points_to_cls(tmp_path):
    with pytest.warns(UserWarning, match=r'36 files.*sidecars=\["cls"\]'):
        assert rayimg.scan(write_shards(tmp_path), layout="files")["id"].to_pylist() == list(range(1, 48, 4))
    assert rayimg.scan(tmp_path)["id"].to_pylist() == list(range(1, 48, 4))


def test_a_cut_shard_costs_no_other(tmp_path):
    with tarfile.open(cut := write_shards(tmp_path) / "shard-001.tar") as tar:
        end = tar.getmember("0005.txt").offset
    os.truncate(cut, end)
    rows = rayimg.read(tmp_path, on_error="record", **ALL).to_pylist()
    assert [row["txt"] for row in rows if not row["error"]] == [f"№ {n}" for n in (*range(5), *range(8, 12))]
    assert ["cut short" in row["error"] for row in rows if row["error"]] == [True, True]


def test_our_own_tars_read_back(tmp_path):
    write(tmp_path / "pets", {"cat/a.jpg": JPEGS[0], "dog/b.jpg": JPEGS[1], "dog/b.txt": b"a dog"})
    write(tmp_path / "masks", {name: encode(picture()[..., 0], "PNG") for name in ("cat/a.png", "dog/b.png")})
    rows = rayimg.read(tmp_path / "pets", sidecars="txt", masks=tmp_path / "masks")
    rayimg.save(rows, tmp_path / "packed", pack="tar", pack_rows=1)
    back = rayimg.read(tmp_path / "packed", masks=lambda path: path.replace(".png::", ".mask.png::"), **ALL)
    assert back.select(["label_id", "image", "mask"]).equals(rows.select(["label_id", "image", "mask"]))
    assert [json.loads(text)["label"] for text in back["json"].to_pylist()] == ["cat", "dog"]
    assert rayimg.scan(tmp_path / "packed", **ALL)["txt"].to_pylist() == ["", "a dog"]


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_of_any_size_across_the_reading_windows(tmp_path, dialect):
    sizes = [0, 1, 255, 256, 511, 512, 513, 70_000, 600_000, *[200] * 400]
    with tarfile.open(tmp_path / "a.tar", "w", format=dialect) as tar:
        for n, size in enumerate(sizes):
            for name, data in ((f"./{n:03}.txt", b"x" * size), (f"./{n:03}.jpg", JPEGS[n % 12])):
                member = tarfile.TarInfo(name)
                member.size, member.mtime = len(data), 1.5
                tar.addfile(member, io.BytesIO(data))
    rows = rayimg.read(tmp_path / "a.tar", sidecars="txt", pixels="encoded")
    assert rows["txt"].to_pylist() == ["x" * size for size in sizes]
    assert rows["bytes"].to_pylist() == [JPEGS[n % 12] for n in range(len(sizes))]


def test_braces(tmp_path):
    names = ["train/cat/8.jpg", "train/cat/9.jpg", "train/cat/10.jpg", "val/dog/9.jpg", "odd/{a,b}.jpg"]
    write(tmp_path, dict.fromkeys(names, JPEGS[0]))

    def found(pattern):
        rows = rayimg.scan(pattern, root=tmp_path, label_levels=2).to_pylist()
        return [(os.path.relpath(row["path"], tmp_path), row["label"]) for row in rows]

    assert [path for path, _ in found("train/cat/{8..10}.jpg")] == names[:3]
    assert sorted(found("{train,val}")) == found("[tv]*")
    assert found("{train,val}/*/9.jpg") == [(names[1], "train/cat"), (names[3], "val/dog")]
    assert found("odd/{a,b}.jpg") == [(names[4], "odd")]
    with pytest.raises(rayimg.Error, match=r"11\.jpg: there is no such file"):
        found("train/cat/{9..11}.jpg")
    with pytest.raises(rayimg.Error, match="more than 100,000 names"):
        found("{0..999999999999}-{0..9}.tar")


def test_a_listed_url_that_answers_with_a_page_is_bad(http):
    page = b"\n<!DOCTYPE html><p>This picture has gone."
    write(http.folder, {"1": JPEGS[0], "2": page, "about.html": page})
    urls = [f"{http.url}/{name}" for name in ("1", "2", "about.html")]
    with warnings.catch_warnings(action="ignore"):
        errors = rayimg.read(urls, on_error="record")["error"].to_pylist()
        assert errors[0] is None and ["web page" in error for error in errors[1:]] == [True, True]
        assert len(rayimg.read(http.url + "/")) == len(rayimg.read(http.folder)) == 1


@pytest.mark.parametrize("suffixes", [["json", "cls"], ["json", "cls", "txt"]])
def test_sidecars_leave_the_ids_of_shards_with_masks_alone(tmp_path, suffixes):
    names = [f"{label}/{number}" for label in ("cat", "dog") for number in range(3)]
    write(tmp_path / "pets", {f"{name}.jpg": JPEGS[0] for name in names})
    write(tmp_path / "masks", {f"{name}.png": encode(picture()[..., 0], "PNG") for name in names})
    rows = rayimg.read(tmp_path / "pets", masks=tmp_path / "masks")
    if "txt" in suffixes:  # it sorts after the mask, and the others before
        rows = rows.append_column("txt", pa.array(names))
    rayimg.save(rows, tmp_path / "packed", "jpeg", pack="tar", pack_rows=2)
    plain = rayimg.scan(tmp_path / "packed")
    assert plain["id"].to_pylist() == list(range(1, 6 * (len(suffixes) + 1), len(suffixes) + 1))
    assert rayimg.scan(tmp_path / "packed", sidecars=suffixes)["id"] == plain["id"]
    named = rayimg.scan(plain["path"].to_pylist(), sidecars=suffixes)
    assert named["id"].to_pylist() == list(range(6))


@pytest.mark.parametrize(
    ("members", "ids"),
    [
        (["*.jpg"], [0, 1, 2, 3]),
        (["**/*.jpg"], [0, 1, 2, 3]),
        (["000[12].*"], [1, 5]),
        (["*"], [1, 5, 9, 13]),
        (["0001.txt", "0002.jpg"], [1]),
        (["0000.jpg", "0001.*", "0003.jpg"], [0, 2, 5]),
    ],
)
def test_sidecars_leave_the_ids_of_chosen_members_alone(tmp_path, members, ids):
    shard = write_shards(tmp_path, count=1) / "shard-000.tar"
    source = [f"tar://{member}::{shard}" for member in members]
    with warnings.catch_warnings(action="ignore"):  # of the files that it passes over
        assert rayimg.scan(source, on_error="skip")["id"].to_pylist() == ids
    rows = rayimg.scan(source, **ALL)
    assert rows["id"].to_pylist() == ids
    assert rows["txt"].to_pylist() == [f"№ {int(path[6:10])}" for path in rows["path"].to_pylist()]
