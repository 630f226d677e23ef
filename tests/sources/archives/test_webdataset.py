"""WebDataset shards, streamed and indexed."""

import re
import tarfile
import time

import pytest

import rayimg
from rayimg.layouts import webdataset
from rayimg.sources import streaming
from rayimg.sources.listing import shards
from rayimg.sources.storage import retries
from tests.shards import grey, greys, ids, samples, tar_of, write_shards

both_ways = pytest.mark.parametrize("indexed", [True, False])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(shards, "_FIRST_SPAN", 3000)
    monkeypatch.setattr(shards, "CHUNK_BYTES", 9000)
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", (0, 0, 0))


def rows_of(table):
    return sorted(map(repr, table.drop_columns("id").to_pylist()))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.bz2", "tar.xz"])
def test_streamed_shards_give_the_indexed_rows(tmp_path, suffix):
    pattern = str(tmp_path / write_shards(tmp_path, rows=9, suffix=suffix))
    streamed = rayimg.read(pattern, indexed=False, sidecars=["txt", "json"])
    assert streamed["id"].to_pylist() == ids(3, 9)
    assert greys(streamed) == list(range(27))
    assert streamed["label_id"].to_pylist() == [number % 3 for number in range(27)]
    assert streamed["txt"].to_pylist() == [f"caption {number}" for number in range(27)]
    assert "cls" not in streamed.column_names
    assert rows_of(streamed) == rows_of(rayimg.read(tmp_path, sidecars=["txt", "json"]))
    assert greys(rayimg.read(streamed["path"].to_pylist()[::7])) == [0, 7, 14, 21]


@pytest.mark.parametrize(
    "source", ["", "*", "*.tar", "shard-{000,001,002}.tar", ["shard-000.tar", "shard-{001..002}.tar"]]
)
def test_any_way_to_name_the_shards(tmp_path, source):
    write_shards(tmp_path)
    (tmp_path / "README.md").write_text("Grey squares")
    assert rayimg.scan(source or tmp_path, root=tmp_path, indexed=False)["id"].to_pylist() == ids(3, 5)


def test_size_and_place_decide_whether_shards_stream(http, monkeypatch):
    pattern = write_shards(http.folder)
    size = (http.folder / "shard-000.tar").stat().st_size

    def streams(source):
        return rayimg.scan(source)["id"][-1].as_py() > 10**9

    monkeypatch.setattr(webdataset, "_STREAMED_REMOTE_BYTES", 3 * size)
    assert not streams(f"{http.url}/{pattern}")
    monkeypatch.setattr(webdataset, "_STREAMED_REMOTE_BYTES", 3 * size - 1)
    assert streams(f"{http.url}/{pattern}") and streams(f"{http.url}/") and not streams(http.folder)
    assert len(rayimg.Loader(f"{http.url}/{pattern}", 5)) == 3
    monkeypatch.setattr(webdataset, "_STREAMED_BYTES", 1)
    assert streams(http.folder) and len(rayimg.ImageDataset(http.folder)) == 15


@pytest.mark.parametrize("ranges", [True, False])
def test_each_shard_is_fetched_once(http, ranges):
    pattern, http.ranges = write_shards(http.folder, 4, noise=20_000), ranges
    assert greys(rayimg.read(f"{http.url}/{pattern}", indexed=False, max_image_bytes=30_000)) == list(
        range(20)
    )
    assert len(http.requests) == 4
    assert http.bytes_sent == sum(path.stat().st_size for path in http.folder.iterdir())


def test_nothing_is_asked_of_shards_far_ahead(http):
    write_shards(http.folder, 20, 300, name="s-00")
    batch = next(iter(rayimg.stream(f"{http.url}/s-{{00..99}}-{{000..999}}.tar", 4, indexed=False)))
    assert greys(batch) == [0, 1, 2, 3]
    assert len(http.requests) < 12


def test_a_bucket_streams(s3, tmp_path):
    pattern = write_shards(tmp_path, noise=300_000)
    s3.upload(tmp_path)
    for source in (s3.url, f"{s3.url}/{pattern}"):
        rows = rayimg.read(source, indexed=False, storage_options=s3.options)
        assert (rows["id"].to_pylist(), greys(rows)) == (ids(3, 5), list(range(15)))
    with pytest.raises(rayimg.Error, match=r"shard-003\.tar is missing"):
        rayimg.read(
            s3.url + "/shard-{000..003}.tar", indexed=False, storage_options=s3.options, on_error="skip"
        )


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_connection_that_keeps_breaking_is_resumed(http, suffix):
    pattern = write_shards(http.folder, noise=200_000, suffix=suffix)
    for number in range(3):
        http.faults[f"shard-00{number}.{suffix}"] += ["cut"] * 7 + [503, "stall"]
    rows = rayimg.read(f"{http.url}/{pattern}", indexed=False, storage_options={"timeout": 0.2})
    assert greys(rows) == list(range(15))


def test_a_reader_may_pause_for_longer_than_the_timeout(http):
    pattern = write_shards(http.folder, 2, 8, noise=1 << 20)
    batches = iter(rayimg.stream(f"{http.url}/{pattern}", 1, indexed=False, storage_options={"timeout": 0.2}))
    next(batches)
    time.sleep(0.4)
    assert len(list(batches)) == 15


def test_a_server_that_states_no_length(scripted, tmp_path):
    pattern = write_shards(tmp_path, noise=200_000)
    url = scripted(
        lambda it: it.send(
            200, (tmp_path / it.path[1:]).read_bytes(), Content_Length=None, Connection="close"
        )
    )
    assert greys(rayimg.read(f"{url}/{pattern}", indexed=False, max_image_bytes=300_000)) == list(range(15))


@pytest.mark.parametrize("ending", ["dies", "changes"])
def test_a_shard_that_fails_midway_gives_its_first_samples_and_a_bad_row(scripted, tmp_path, ending):
    pattern = write_shards(tmp_path, noise=20_000)

    def answer(request):
        data = (tmp_path / request.path[1:]).read_bytes()
        if request.path != "/shard-001.tar":
            return request.send(200, data)
        if "Range" not in request.headers:
            return request.send(200, data[:60_000], Content_Length=len(data), ETag="a", Connection="close")
        request.send(500 if ending == "dies" else 200, data, ETag="b")

    rows = rayimg.read(f"{scripted(answer)}/{pattern}", indexed=False, on_error="record")
    assert greys(rows) == [*range(7), None, *range(10, 15)]
    assert ("tries" if ending == "dies" else "changed") in rows["error"][7].as_py()


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_shard_cut_anywhere_gives_whole_samples_and_one_bad_row(tmp_path, suffix):
    pattern = write_shards(tmp_path, noise=900, suffix=suffix)
    whole, most = (path := tmp_path / f"shard-001.{suffix}").read_bytes(), 0
    for length in range(0, 17_900 if suffix == "tar" else len(whole), 256):
        path.write_bytes(whole[:length])
        rows = rayimg.read(pattern, root=tmp_path, indexed=False, on_error="record", sidecars="txt")
        count = len(rows) - 11
        assert greys(rows) == [*range(5 + count), None, *range(10, 15)]
        assert rows["txt"].null_count == rows["label"].null_count == 1
        assert rows["path"][5 + count].as_py() == str(path)
        assert count >= most
        most = count
    assert most >= 4


def test_a_missing_shard_is_an_error_when_it_is_reached(http):
    write_shards(http.folder, rows=40)
    given = []
    with pytest.raises(rayimg.Error, match=r"shard-003\.tar is missing"):
        for batch in rayimg.stream(http.url + "/shard-{000..003}.tar", 4, indexed=False, on_error="skip"):
            given += greys(batch)
    assert given == list(range(120))


def link(name, target, kind):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


ODD = {
    "a key that comes again": [*samples([1, 2]), ("0001.png", grey(9)), ("0001.txt", b"again")],
    "a key twice in a row": [*samples([1]), ("0001.png", grey(9)), ("0001.txt", b"again")],
    "names paired in order": [("a.png", grey(1)), ("a.png", grey(2)), ("a.txt", b"1"), ("a.txt", b"2")],
    "a huge picture": [
        ("a.png", grey(1, noise=9000)),
        ("a.txt", b"1"),
        ("b.mp4", bytes(9000)),
        *samples([1]),
    ],
    "names that are not UTF-8": [("caf\udce9.png", grey(1)), ("caf\udce9.txt", b"1")],
    "long names": [("é" * 90 + ".png", grey(1)), ("é" * 90 + ".txt", b"1")],
    "two views": [("a.left.png", grey(1)), ("a.left.txt", b"l"), ("a.right.png", grey(2)), ("a.txt", b"a")],
    "dotted keys": [
        (f"v.{at}.{end}", grey(at) if end == "png" else b"%d" % at)
        for at in range(50)
        for end in ("png", "txt")
    ],
    "a Mac's litter": [("./._a.png", b"x"), ("./a.png", grey(1)), ("./._a.txt", b"x"), ("./a.txt", b"1")],
    "bad sidecars": [("a.png", grey(1)), ("a.txt", b"\xff"), ("b.png", grey(2)), ("b.cls", b"cat")],
    "no suffix": [("a", grey(1)), ("a.txt", b"\xef\xbb\xbf1"), ("b.json", b"{}")],
    "links": [
        *samples([1]),
        link("b.png", "0001.png", tarfile.LNKTYPE),
        link("b.txt", "0001.txt", tarfile.SYMTYPE),
    ],
}


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("case", ODD)
def test_odd_members_are_read_as_when_indexed(tmp_path, case, mode):
    (path := tmp_path / "shard.tar").write_bytes(tar_of([*samples(range(100, 104)), *ODD[case]], mode))
    options = {"sidecars": "txt", "on_error": "record", "max_image_bytes": 5000}
    streamed = rayimg.read(path, indexed=False, **options)
    assert len(streamed) > 4
    assert rows_of(streamed) == rows_of(rayimg.read(path, indexed=True, **options))
    again = rayimg.read(streamed["path"].to_pylist(), **options)
    assert again["file_bytes"].equals(streamed["file_bytes"])


@both_ways
def test_a_second_picture_is_a_mask_and_no_row(tmp_path, indexed):
    members = [
        (f"{at}.{end}", grey(at + add)) for at in range(30) for end, add in [("png", 0), ("seg.png", 50)]
    ]
    (tmp_path / "a.tar").write_bytes(tar_of(members[:-1]))
    assert sorted(greys(rayimg.read(tmp_path, indexed=indexed))) == list(range(30))
    rows = rayimg.read(tmp_path, indexed=indexed, masks="seg.png", on_error="record", shuffle=1)
    masks = greys({"image": rows["mask"]})
    assert {(one, mask) for one, mask in zip(greys(rows), masks, strict=True)} == {
        (None, None),
        *((at, at + 50) for at in range(29)),
    }
    assert "seg.png" not in rows.column_names and "no .seg.png" in rows["error"].drop_null()[0].as_py()


@both_ways
def test_labels_come_from_cls_and_never_from_folders(tmp_path, indexed):
    (tmp_path / "a.tar").write_bytes(tar_of((f"cat/{name}", data) for name, data in samples(range(3))))
    assert rayimg.scan(tmp_path, indexed=indexed)["label"].to_pylist() == ["0", "1", "2"]
    assert rayimg.scan(tmp_path, indexed=indexed, classes=["2", "1", "0"])["label_id"].to_pylist() == [
        2,
        1,
        0,
    ]
    (tmp_path / "a.tar").write_bytes(tar_of(one for one in samples(range(3)) if "cls" not in one[0]))
    assert rayimg.scan(tmp_path, indexed=indexed)["label"].null_count == 3
    with pytest.raises(rayimg.Error, match="`classes`"):
        rayimg.scan(tmp_path, indexed=indexed, classes=["a"])


@both_ways
@pytest.mark.parametrize("length", [0, 700, 2000])
def test_a_damaged_first_shard_costs_the_others_no_labels(http, indexed, length):
    pattern = write_shards(http.folder)
    (path := http.folder / "shard-000.tar").write_bytes(path.read_bytes()[:length])
    rows = rayimg.read(f"{http.url}/{pattern}", indexed=indexed, on_error="record")
    assert rows["label_id"].to_pylist()[-10:] == [number % 3 for number in range(5, 15)]


def test_a_tar_of_class_folders_is_no_webdataset(tmp_path):
    (tmp_path / "a.tar").write_bytes(tar_of([("cat/a.png", grey(1)), ("dog/b.png", grey(2))]))
    assert rayimg.scan(tmp_path)["label"].to_pylist() == ["cat", "dog"]
    with pytest.raises(rayimg.Error, match="would lose its labels"):
        rayimg.scan(tmp_path, indexed=False)


@both_ways
def test_our_own_packs_read_back(tmp_path, indexed):
    members = [
        (f"{at}.{end}", data)
        for at in range(4)
        for end, data in [("png", grey(at)), ("m.png", grey(9 - at)), ("cls", b"%d" % at)]
    ]
    (tmp_path / "a.tar").write_bytes(tar_of(members))
    rayimg.save(rayimg.read(tmp_path / "a.tar", masks="m.png"), tmp_path / "out", pack="tar", pack_rows=2)
    rows = rayimg.read(tmp_path / "out", indexed=indexed, masks="mask.png")
    assert (rows["label_id"].to_pylist(), greys({"image": rows["mask"]})) == ([0, 1, 2, 3], [9, 8, 7, 6])


@both_ways
@pytest.mark.parametrize("in_folders", [False, True])
def test_shards_named_after_splits(tmp_path, indexed, in_folders):
    for name, count in (("train", 3), ("validation", 2)):
        (folder := tmp_path / (name * in_folders)).mkdir(exist_ok=True)
        write_shards(folder, count, 2, name="shard" if in_folders else name)
    assert rayimg.scan(tmp_path, indexed=indexed)["split"].to_pylist() == ["train"] * 6 + ["validation"] * 4
    rows = rayimg.scan(tmp_path, indexed=indexed, split="val")
    assert rows["split"].to_pylist() == ["validation"] * 4
    assert rows["id"].to_pylist() == ([1, 4, 7, 10] if indexed else ids(2, 2))
    with pytest.raises(rayimg.Error, match='split="train"'):
        rayimg.Loader(tmp_path, indexed=indexed)
    both = tmp_path / ("{train,validation}/shard-000.tar" if in_folders else "{train,validation}-000.tar")
    assert sum(len(batch["label_id"]) for batch in rayimg.Loader(both, indexed=indexed)) == 4


def test_exclude_leaves_out_streamed_rows(tmp_path):
    (shard_folder := tmp_path / "in").mkdir()
    write_shards(shard_folder)
    done = rayimg.read(shard_folder, indexed=False).take([0, 1, 2, 3, 4, 8])
    rayimg.save(done, tmp_path / "out", pack="parquet")
    for exclude in (done, done["path"].to_pylist(), tmp_path / "out"):
        rest = rayimg.read(shard_folder, indexed=False, exclude=exclude)
        assert greys(rest) == [5, 6, 7, *range(9, 15)]
        assert rest["id"][3].as_py() == 10**9 + 4


def test_shuffle_mixes_sixteen_shards_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_MIXED_BYTES", (1, 1 << 20))
    write_shards(tmp_path, 24, 10)
    rows = rayimg.read(tmp_path, indexed=False, shuffle=5, sidecars="txt")
    order = rows["id"].to_pylist()
    assert sorted(order) == ids(24, 10)
    assert len({one // 10**9 for one in order[:32]}) >= 12
    assert [int(re.sub(r"\D", "", text)) for text in rows["txt"].to_pylist()] == greys(rows)
    assert order == rayimg.scan(tmp_path, indexed=False, shuffle=5)["id"].to_pylist()
    assert order != rayimg.scan(tmp_path, indexed=False, shuffle=6)["id"].to_pylist()


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("stray", [("0020.cls", b"1"), ("0020.seg.png", grey(9))], ids=["label", "mask"])
@pytest.mark.parametrize("order", [1, -1])
def test_members_that_lie_apart_need_an_index(tmp_path, on_error, stray, order):
    first, last = [("0020.png", grey(20)), stray][::order]
    (tmp_path / "a.tar").write_bytes(tar_of([*samples(range(5)), first, *samples(range(5, 15)), last]))
    with pytest.raises(rayimg.Error, match=r"'0020' lie apart in .*a\.tar.*indexed=True"):
        rayimg.read(tmp_path, indexed=False, on_error=on_error)
    assert len(rayimg.read(tmp_path, indexed=True)) == 16


def test_unwanted_sidecars_and_samples_with_no_picture_may_lie_anywhere(tmp_path):
    strays = [("0001.json", b"{}"), ("0030.cls", b"1"), ("0002.cls", b"1")]
    (tmp_path / "a.tar").write_bytes(tar_of([*samples(range(9)), *strays, *samples([9])]))
    assert greys(rayimg.read(tmp_path, indexed=False)) == list(range(10))


@pytest.mark.parametrize("kind", ["folder", "function"])
def test_streamed_shards_take_masks_from_outside(tmp_path, kind):
    source, folder = tmp_path / "shards", tmp_path / "masks"
    source.mkdir()
    write_shards(source, rows=9)
    for number in range(27):
        (path := folder / f"shard-{number // 9:03}/{number:04}.png").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(grey(100 + number))
    masks = folder if kind == "folder" else lambda path: folder / path[-13:-4] / path[6:14]
    table = rayimg.read(source, indexed=False, masks=masks)
    assert [int(mask.flat[0]) for mask in table["mask"].to_pylist()] == list(range(100, 127))
    assert rows_of(table) == rows_of(rayimg.read(source, indexed=True, masks=masks))


def test_a_mask_under_a_key_of_its_own_needs_an_index(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_FIRST_SPAN", 1 << 20)
    members = [*samples([0]), ("0000_mask.png", grey(7))]
    (tmp_path / "a.tar").write_bytes(tar_of([*members, *samples([1]), ("0001_mask.png", grey(8))]))
    with pytest.raises(rayimg.Error, match=r"key of its own.*indexed=True"):
        rayimg.read(tmp_path, indexed=False, masks=lambda path: path.replace(".png", "_mask.png"))


def test_resuming_a_shard_that_is_named_twice_loses_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(webdataset, "_STREAMED_BYTES", 1)
    twice = [tmp_path / "shard-000.tar"] * 2
    write_shards(tmp_path, 1)
    assert greys(rayimg.read(twice, exclude=rayimg.scan(twice)[:7])) == [2, 3, 4]


@both_ways
@pytest.mark.parametrize("is_hole", [True, False])
def test_the_zeros_of_an_unfinished_download_are_damage(tmp_path, indexed, is_hole):
    data = tar_of(samples(range(9)))  # 3,072 bytes a sample
    rest = bytes(3584) + data[4 * 3072 + 512 :] if is_hole else bytes(5 << 20)
    (tmp_path / "a.tar").write_bytes(data[: 3 * 3072] + rest)
    table = rayimg.read(tmp_path, indexed=indexed, on_error="record")
    assert [one for one in greys(table) if one is not None] == [0, 1, 2]
    (error,) = table["error"].drop_null().to_pylist()
    assert "zeros in place of members from byte 9,216" in error


@both_ways
@pytest.mark.parametrize("tail", [bytes(1 << 20), b"signature" * 300], ids=["padding", "signature"])
def test_what_follows_a_whole_shard_is_no_damage(tmp_path, indexed, tail):
    (tmp_path / "a.tar").write_bytes(tar_of(samples(range(3))) + tail)
    assert greys(rayimg.read(tmp_path, indexed=indexed)) == [0, 1, 2]
