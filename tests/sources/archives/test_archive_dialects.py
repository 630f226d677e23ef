"""Archives as other programs and systems write them."""

import gc
import io
import os
import shutil
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile
import zlib

import inflate64
import numpy as np
import pytest

import rayimg
from tests.pictures import assert_holds, encode, sample_files, write
from tests.sources.archives.test_archives import LARGE, spoil, tarred, zipped

A, B, C = sample_files(["a.png", "b.png", "c.png"]).values()


def contents(source, **options):
    """Each member's name and bytes. The paths must load the same again."""
    table = rayimg.read(source, pixels="encoded", **options)
    assert rayimg.read(table, pixels="encoded", **options).equals(table)
    names = [path[6:].rpartition("::")[0] for path in table["path"].to_pylist()]
    return dict(zip(names, table["bytes"].to_pylist(), strict=True))


def zip_with_stored_names(files, extras=None):
    """`files` has names as bytes. zipfile would write them as UTF-8, so they replace stand-ins."""
    stream, stand_ins = io.BytesIO(), {name: chr(81 + n) * len(name) for n, name in enumerate(files)}
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(stand_ins[name])
            member.extra, member.create_system = (extras or {}).get(name, b""), 0
            archive.writestr(member, data)
    archive = stream.getvalue()
    for name, stand_in in stand_ins.items():
        archive = archive.replace(stand_in.encode(), name)
    return archive


@pytest.mark.parametrize(
    ("codec", "separator", "folders"),
    [
        ("cp932", "/", ["表示", "能力", "ソファ"]),
        ("cp932", "\\", ["表示", "機能", "ソファ"]),
        ("big5", "/", ["許可", "功能", "成功"]),
        ("cp437", "\\", ["Malmö", "café", "Åre"]),
        ("cp866", "\\", ["кот", "пёс", "кит"]),
    ],
)
def test_folders_in_an_old_code_page_stay_apart(tmp_path, codec, separator, folders):
    names = [f"{folder}{separator}1.png".encode(codec) for folder in folders]
    write(tmp_path, {"a.zip": zip_with_stored_names(dict(zip(names, (A, B, C), strict=True)))})
    expected = [f"{folder}/1.png".encode(codec).decode("cp437") for folder in folders]
    assert contents(tmp_path) == dict(zip(expected, (A, B, C), strict=True))


def test_a_shift_jis_name_that_ends_in_a_backslash_is_not_hidden(tmp_path):
    files = {"表.png".encode("cp932"): A, "A表.png".encode("cp932"): B}
    assert set(contents(write(tmp_path, {"a.zip": zip_with_stored_names(files)})).values()) == {A, B}


def test_the_unicode_path_field_counts_unless_it_is_stale(tmp_path):
    def field(name, stored):
        body = b"\1" + zlib.crc32(stored).to_bytes(4, "little") + name.encode()
        return b"UT\1\0\0" + struct.pack("<2sH", b"up", len(body)) + body

    greek, lost = "γάτα/1.png".encode("cp737"), b"__/2.png"
    extras = {
        greek: field("γάτα/1.png", greek),
        lost: field("猫咪/2.png", lost),
        b"new.png": field("x.png", b"x"),
    }
    write(tmp_path, {"a.zip": zip_with_stored_names({greek: A, lost: B, b"new.png": C}, extras)})
    assert contents(tmp_path) == {"γάτα/1.png": A, "猫咪/2.png": B, "new.png": C}


def deflated64(data, size=None):
    deflater = inflate64.Deflater()
    archive = bytearray(zipped({"a.bmp": deflater.deflate(data) + deflater.flush()}))
    for method in (8, archive.rindex(b"PK\1\2") + 10):
        struct.pack_into("<H", archive, method, 9)
        struct.pack_into("<I", archive, method + 6, zlib.crc32(data))
        struct.pack_into("<I", archive, method + 14, size or len(data))
    return bytes(archive)


@pytest.mark.parametrize("rows", [1, 130])
def test_deflate64(tmp_path, rows):
    part = np.random.default_rng(0).integers(0, 256, (rows, 120, 3), np.uint8)
    data = encode(np.concatenate([part, part, part[::-1] // 2, 0 * part]), "BMP")
    assert contents(write(tmp_path, {"a.zip": deflated64(data)})) == {"a.bmp": data}
    for damaged in (spoil(deflated64(data), 200), spoil(deflated64(data), 36), deflated64(data, 900)):
        with pytest.raises(rayimg.Error, match=r"a\.bmp"):
            rayimg.read(write(tmp_path, {"a.zip": damaged}))


def test_deflate64_keeps_no_input(tmp_path):
    write(tmp_path, {"a.zip": deflated64(LARGE)})
    rayimg.read(tmp_path, threads=1)
    tracemalloc.start()
    try:
        rayimg.read([tmp_path] * 10, threads=1)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 3 * len(LARGE)
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not shutil.which("zip"), reason="needs zip")
@pytest.mark.parametrize("flags", [[], ["-fz"]])
def test_a_split_zip_says_how_to_join_it(tmp_path, flags):
    write(tmp_path, {"a.png": LARGE, "b.png": A})
    subprocess.run(["zip", "-q", *flags, "-s", "100k", "set.zip", "a.png", "b.png"], cwd=tmp_path, check=True)
    for part in ("set.zip", "set.z01"):
        with pytest.raises(rayimg.Error, match="split ZIP; join"):
            rayimg.read(tmp_path / part)


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tars_joined_by_cat(tmp_path, compression):
    parts = [tarred(files, compression) for files in ({"a.png": A}, {}, {"b.png": B}, {"c.png": C})]
    assert contents(write(tmp_path, {"a.tar": b"".join(parts)})) == {"a.png": A, "b.png": B, "c.png": C}


def test_bytes_after_the_end_of_a_tar_are_ignored(tmp_path):
    assert contents(write(tmp_path, {"a.tar": tarred({"a.png": A}) + b"signature" * 99})) == {"a.png": A}


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
@pytest.mark.parametrize("flag", ["--format=gnu", *(f"--sparse-version={v}" for v in ("0.0", "0.1", "1.0"))])
def test_sparse_members(tmp_path, name, flag):
    if b"GNU" not in subprocess.run(["tar", "--version"], capture_output=True).stdout:
        pytest.skip("needs GNU tar")
    pixels = np.zeros((1400, 512), np.uint8)
    pixels[:900:10] = np.random.default_rng(0).integers(1, 256, (90, 512))
    files = {"a.png": A, "m.pgm": encode(pixels, "PPM"), "z.png": B}
    folder = write(tmp_path / "files", files | {"m.pgm": files["m.pgm"].rstrip(b"\0")})
    os.truncate(folder / "m.pgm", len(files["m.pgm"]))  # tar looks only in files with a hole on disk
    flags = ["--format=pax", flag, "--sparse", "--hole-detection=raw"]
    subprocess.run(["tar", *flags, "-caf", tmp_path / name, *files], cwd=folder, check=True)
    with tarfile.open(tmp_path / name) as archive:
        if not archive.getmember("m.pgm").issparse():
            pytest.skip("this file system has no holes")
    assert contents(tmp_path / name) == files
    assert_holds(rayimg.read(tmp_path / name).take([0, 2]), [A, B])
    assert np.array_equal(rayimg.arrays(rayimg.read(tmp_path / name)["image"])[1].squeeze(), pixels)


@pytest.mark.parametrize("compression", ["", "gz"])
def test_chains_of_links(tmp_path, compression):
    soft, hard = tarfile.SYMTYPE, tarfile.LNKTYPE
    links = [("1.png", soft, "2.png"), ("2.png", soft, "x/3.png"), ("x/3.png", soft, "../v1.0/a.png")]
    links += [("v1.0", soft, "data"), ("4.png", hard, "2.png"), ("5.png", hard, "data/a.png")]
    links += [("loop.png", soft, "loop.png"), ("out.png", soft, "../data/a.png"), ("none.png", hard, "no")]
    write(tmp_path, {"a.tar": tarred({"data/a.png": A}, compression, links=links)})
    sound = dict.fromkeys(["1.png", "2.png", "4.png", "5.png", "data/a.png", "x/3.png"], A)
    assert contents(tmp_path, on_error="record") == sound | dict.fromkeys(["loop.png", "none.png", "out.png"])


def test_a_name_with_a_line_break_or_a_key_in_it(tmp_path):
    files = {"é\n9 size=1\n.png": A}
    assert contents(write(tmp_path, {"a.tar": tarred(files)})) == files


@pytest.mark.parametrize("place", ["folder", "tar", "glob"])
def test_a_literal_escape_and_the_byte_that_it_spells_are_two_names(tmp_path, place):
    files = {"a\\xff/1.png": A, "a\udcff/1.png": B, "a\udcff/\\xfe.png": C}
    write(tmp_path, {"t\udce9.tar": tarred(files, format=tarfile.GNU_FORMAT)} if place == "tar" else files)
    table = rayimg.read(f"{tmp_path}/**/*.png" if place == "glob" else tmp_path, pixels="encoded")
    assert sorted(zip(table["label"].to_pylist(), table["bytes"].to_pylist(), strict=True)) == sorted(
        [("a\\xff", A), ("a\\x0ff", B), ("a\\x0ff", C)]
    )
    paths = table["path"].to_pylist() * 30
    assert rayimg.read(paths, pixels="encoded")["bytes"].to_pylist() == table["bytes"].to_pylist() * 30


def test_a_literal_escape_in_a_zip(tmp_path):
    files = {"cats/a\\xff.png": A}
    assert contents(write(tmp_path, {"a.zip": zipped(files)})) == files
