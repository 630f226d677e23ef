import io
import random
import resource
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest

import rayimg
from rayimg.sources.listing import resolve
from tests.pictures import assert_holds, encode, sample_files, write

LARGE = encode(
    np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8), "PNG"
)  # past the first read
FILES = dict(sorted((sample_files() | {"dogs/large.png": LARGE}).items()))
UNORDERED = dict(reversed(FILES.items()))


def zipped(files, method=zipfile.ZIP_STORED, zip64=False):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, data in files.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(data)
    return stream.getvalue()


def tarred(files, compression="", format=tarfile.PAX_FORMAT, links=()):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}", format=format) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, kind, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return stream.getvalue()


ARCHIVES = {
    "stored.zip": zipped(UNORDERED),
    "deflated.ZIP": zipped(UNORDERED, zipfile.ZIP_DEFLATED),
    "zip64.zip": zipped(FILES, zipfile.ZIP_DEFLATED, zip64=True),
    "bzip2.zip": zipped(FILES, zipfile.ZIP_BZIP2),
    "lzma.zip": zipped(FILES, zipfile.ZIP_LZMA),
    "prefixed.zip": b"#!/bin/sh\n" + zipped(FILES),
    "plain.tar": tarred(UNORDERED),
    "gzip.tgz": tarred(UNORDERED, "gz"),
    "bzip2.tar.bz2": tarred(FILES, "bz2"),
    "xz.tar.xz": tarred(FILES, "xz"),
}


@pytest.mark.parametrize("name", ARCHIVES)
@pytest.mark.parametrize("place", ["disk", "http", "http without ranges", "s3"])
def test_an_archive_reads_like_its_folder(request, tmp_path, name, place):
    options = {}
    if place == "s3":
        s3 = request.getfixturevalue("s3")
        s3.put(name, ARCHIVES[name])
        source, options = f"{s3.url}/{name}", {"storage_options": s3.options}
    elif place == "disk":
        source = write(tmp_path, {name: ARCHIVES[name]}) / name
    else:
        http = request.getfixturevalue("http")
        http.ranges = place == "http"
        write(http.folder, {name: ARCHIVES[name]})
        source = f"{http.url}/{name}"
    table = rayimg.read(source, threads=4, **options)
    assert_holds(table, FILES)
    assert (
        table["path"][0].as_py() == f"{'zip' if 'zip' in name[-3:].lower() else 'tar'}://cats/1.jpg::{source}"
    )
    assert table["label"].to_pylist() == ["cats", "cats", "dogs", "dogs", "young"]
    assert rayimg.read(rayimg.scan(source, **options), **options).equals(table)


def test_archives_met_in_a_folder_count_as_folders(tmp_path):
    files = sample_files(["1.jpg", "inner/2.jpg"])
    write(
        tmp_path,
        {"birds.zip": zipped(files), "cats/1.jpg": files["1.jpg"], "dogs.tar.gz": tarred(files, "gz")},
    )
    assert rayimg.scan(tmp_path)["label"].to_pylist() == ["birds", "inner", "cats", "dogs", "inner"]
    assert rayimg.scan(tmp_path / "birds.zip")["label"].to_pylist() == [None, "inner"]
    with pytest.warns(UserWarning, match="2 files"):
        assert len(rayimg.scan(tmp_path, archives=False)) == 1


def test_a_part_of_an_archive_is_a_source(tmp_path):
    write(tmp_path, {"a.zip": zipped(FILES)})
    counts = {"dogs": 3, "dogs/1.jpg": 1, "*/*.png": 2, "**/*.jpg": 3, "": 5}
    assert {part: len(rayimg.scan(f"zip://{part}::a.zip", root=tmp_path)) for part in counts} == counts
    with pytest.raises(rayimg.Error, match="no such member"):
        rayimg.scan(f"zip://birds::{tmp_path}/a.zip")


def test_zips_from_a_mac_and_from_windows(tmp_path):
    data = FILES["cats/1.jpg"]
    archive = zipped(
        {"cafXX/1.jpg": data, "__MACOSX/cafXX/._1.jpg": b"x", ".DS_Store": b"x", "wY\\2.jpg": data}
    )
    write(
        tmp_path,
        {"a.zip": archive.replace(b"cafXX", "café".encode()).replace(b"wY\\", "wü\\".encode("cp437"))},
    )
    assert rayimg.read(tmp_path)["label"].to_pylist() == ["café", "wü"]


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_tar_names_and_links(tmp_path, format):
    long = "é" * 40 + "/" + "n" * 80 + ".jpg"
    files = sample_files(["a.jpg", long])
    links = [("b/hard.jpg", tarfile.LNKTYPE, "./a.jpg"), ("b/soft.jpg", tarfile.SYMTYPE, "../a.jpg")]
    table = rayimg.read(write(tmp_path, {"a.tar": tarred(files, format=format, links=links)}))
    assert_holds(table, [files["a.jpg"]] * 3 + [files[long]])
    assert table["path"][3].as_py().startswith(f"tar://{long}::")


def test_a_small_compressed_tar_is_fetched_once(http):
    write(http.folder, {"a.tgz": ARCHIVES["gzip.tgz"]})
    assert_holds(rayimg.read(f"{http.url}/a.tgz"), FILES)
    assert http.bytes_sent <= len(ARCHIVES["gzip.tgz"]) + 1


def test_a_large_compressed_tar_takes_one_more_pass_in_any_order(http, monkeypatch):
    monkeypatch.setattr(resolve, "_KEPT_TAR_BYTES", 0)
    files = sample_files([f"{index:03d}.png" for index in range(300)])
    archive = tarred(dict(random.Random(0).sample(list(files.items()), 300)), "gz")
    write(http.folder, {"a.tgz": archive})
    table = rayimg.read(
        [f"tar://{name}::{http.url}/a.tgz" for name in [*files, "007.png"]], shuffle=1, threads=4
    )
    assert_holds(table.sort_by("id"), [*files.values(), files["007.png"]])
    assert http.bytes_sent <= 2 * len(archive) + 1


def spoil(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


ONE = {"1.png": FILES["cats/2.png"]}
BROKEN = {
    "cut.zip": (zipped(ONE)[:-30], "damaged or cut short"),
    "empty.zip": (b"", "damaged or cut short"),
    "text.tar": (b"not an archive" * 99, "no archive"),
    "checksum.zip": (spoil(zipped(ONE), 500), "checksum"),
    "large.zip": (spoil(zipped({"1.png": LARGE}), 200_000), "checksum"),
    "deflate.zip": (spoil(zipped(ONE, zipfile.ZIP_DEFLATED), 500), "checksum|damaged"),
    "locked.zip": (zipped(ONE).replace(b"PK\1\2\x14\3\x14\0\0", b"PK\1\2\x14\3\x14\0\1"), "encrypted"),
    "cut.tar": (tarred({"1.png": LARGE})[:100_000], "cut short"),
    "cut.tgz": (tarred({"1.png": LARGE}, "gz")[:100_000], "cut short"),
    "checksum.tgz": (spoil(tarred({"1.png": LARGE}, "gz"), 100_000), "damaged"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_archive_costs_no_other_row(tmp_path, name):
    data, cause = BROKEN[name]
    write(tmp_path, {"a.jpg": FILES["cats/1.jpg"], name: data})
    with pytest.raises(rayimg.Error, match=f"{name}: .*({cause})"):
        rayimg.read(tmp_path)
    table = rayimg.read(tmp_path, on_error="record")
    assert_holds(table.slice(0, 1), [FILES["cats/1.jpg"]])
    assert table["image"].null_count == len(table) - 1 > 0


def test_a_member_that_would_expand_past_the_limit_is_refused_unexpanded(tmp_path):
    archive = bytearray(zipped({"bomb.png": LARGE[:33] + bytes(80 << 20)}, zipfile.ZIP_DEFLATED))
    size_field = archive.rindex(b"PK\1\2") + 24
    archive[size_field : size_field + 4] = (0xFFFFFFF0).to_bytes(4, "little")
    write(tmp_path, {"a.zip": archive})
    child = subprocess.run(
        [sys.executable, "-c", f"import rayimg; rayimg.read({str(tmp_path)!r})"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30)),
        capture_output=True,
        text=True,
    )
    assert "rayimg.Error" in child.stderr and "max_image_bytes" in child.stderr


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_altered_archives_give_true_pixels_or_an_error(tmp_path, name):
    files = sample_files(["1.png", "d/2.png"])
    original = {"a.zip": zipped(files, 8), "a.tar": tarred(files), "a.tgz": tarred(files, "gz")}[name]
    chance = random.Random(name)
    for trial in range(150):
        at = chance.choice(
            [chance.randrange(len(original)), chance.randrange(512), len(original) - chance.randrange(1, 150)]
        )
        write(tmp_path, {f"{trial}/{name}": original[:at] if trial % 4 == 0 else spoil(original, at)})
    write(tmp_path, {name: original})
    table = rayimg.read(tmp_path, on_error="record", pixels="encoded", verify=True)
    assert 0 < table["error"].null_count < len(table)
    assert set(table["bytes"].to_pylist()) == {None, *files.values()}
    assert not [
        error
        for error in table["error"].to_pylist()
        if error and "Error" in error.partition(":")[0].partition(" ")[0]
    ]


def test_a_damaged_archive_is_a_bad_file_and_no_unknown_class(tmp_path):
    write(tmp_path, {"cat/a.png": LARGE, "backup.zip": b"PK\3\4junk"})
    table = rayimg.scan(tmp_path, classes=["cat"], on_error="record")
    assert table["label_id"].to_pylist() == [None, 0]
    assert "damaged" in table["error"][0].as_py()
