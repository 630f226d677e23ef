import shutil
import zipfile
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest

from rayimg import Error, events
from rayimg.events.readers import columns
from tests.events.making import EPOCH, SIZE, as_item, assert_same

CLEAN = "0.5 3 4 1\n0.500779999 5 6 0\n0.75 7 2 1\n"


def read(tmp_path, text, **options):
    path = tmp_path / "events.txt"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return events.open(path, **options)


def test_a_folder_gives_every_stream_on_one_clock(folder, item):
    recording = events.open(folder)
    assert_same(as_item(recording), item)
    assert (recording.t0, recording.sensor_size) == (EPOCH, SIZE)


@pytest.mark.parametrize("nested", [False, True])
def test_a_zip_equals_its_folder(folder, item, tmp_path, nested):
    place = (folder.parent, folder.name) if nested else (folder,)
    path = shutil.make_archive(tmp_path.parent / f"{tmp_path.name}[1]", "zip", *place)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._events.txt", b"\0\5\26\7")
    assert_same(as_item(events.open(path)), item)


def test_a_lone_file_has_only_events(tmp_path):
    recording = read(tmp_path, CLEAN)
    assert (recording.imu, recording.images, recording.poses) == (None, None, None)
    assert (recording.t0, recording.sensor_size) == (500_000, (8, 7, 2))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n  \n"),
        CLEAN.replace("\n", " # note\n% another\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", ", "),
        CLEAN.replace(" 0\n", " -1\n"),
        "\ufeff# timestamp x y polarity\n" + CLEAN,
        "t,x,y,p\n" + CLEAN.replace(" ", ","),
        "240 180\n" + CLEAN,
        "".join(
            " ".join(f"{float(word):.18e}" for word in line.split()) + "\n" for line in CLEAN.splitlines()
        ),
        b"# caf\xe9\n" + CLEAN.encode(),
    ],
)
@pytest.mark.parametrize("block", [5, 1 << 22])
def test_files_as_people_save_them(tmp_path, monkeypatch, text, block):
    monkeypatch.setattr(columns, "_BLOCK_CHARACTERS", block)
    assert read(tmp_path, text).events.tolist() == [(0, 3, 4, 1), (780, 5, 6, 0), (250_000, 7, 2, 1)]


def test_unix_times_round_exactly(tmp_path):
    nanoseconds = np.sort(np.random.default_rng(0).integers(10**9, size=3000))
    texts = [f"1468939993.{part:09d}" for part in nanoseconds]
    recording = read(tmp_path, "".join(f"{text} 1 1 1\n" for text in texts))
    exact = [int((Decimal(text) * 10**6).to_integral(ROUND_HALF_UP)) for text in texts]
    assert (recording.events["t"] + recording.t0).tolist() == exact


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "0.8 1", "line 4 .* cut short"),
        (CLEAN + "0.8 1 2 ", "line 4 .* cut short"),
        ("# a\n\n" + CLEAN + "oops 1 2 1\n" + CLEAN, "line 6 .*'oops 1 2 1'"),
        (CLEAN.replace(".", ","), "line 1 .* point for decimals"),
        (CLEAN + "nan 1 2 1\n", "line 4"),
        (CLEAN + "0.9,,2,1\n", "line 4"),
        ("1589163147368868 1 2 1\n", "t in seconds"),
        ("0 1 2 1\n779 1 2 1\n1706 1 2 1\n", "hardly seconds"),
        ("3 4 0.5 1\n", "y=0.5"),
        (CLEAN + "0.8 1 2 7\n", "p=7"),
        (CLEAN + "0.8 -1 2 1\n", "x=-1 is outside"),
        (CLEAN + "0.8 1 65537 1\n", "y=65537 is outside"),
        ("4 4\n" + CLEAN, "x=7 is outside the sensor"),
        ("t y x p\n" + CLEAN, "reorder"),
        ("p,y,x,t\n" + CLEAN, "reorder"),
        ("#DIV/0!,1,2,1\n" + CLEAN, "line 1"),
        (CLEAN + "#N/A 1 2 1\n", "line 4"),
        ("# t y x p\n" + CLEAN, "reorder"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("# nothing\n", "no events"),
        ("", "empty"),
    ],
)
def test_bad_text_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(Error, match=message) as refusal:
        read(tmp_path, text)
    assert "events.txt" in str(refusal.value)


def test_times_that_step_backwards_are_sorted_and_reported(tmp_path):
    with pytest.warns(UserWarning, match="step backwards"):
        recording = read(tmp_path, "0.3 1 1 1\n0.1 2 2 1\n0.3 0 3 1\n")
    assert recording.events.tolist() == [(0, 2, 2, 1), (200_000, 1, 1, 1), (200_000, 0, 3, 1)]


def test_the_frames_bound_the_sensor_unless_it_is_given(folder):
    with (folder / "events.txt").open("a") as file:
        file.write("1468939999.0 32 0 1\n")
    with pytest.raises(Error, match="x=32 is outside the sensor"):
        events.open(folder)
    assert events.open(folder, sensor_size=(40, 30, 2)).sensor_size == (40, 30, 2)


def test_bad_frames_are_named_and_can_be_left_out(folder):
    frame = folder / "images/frame_00000002.png"
    frame.write_bytes(frame.read_bytes()[:200])
    with pytest.raises(Error, match="frame_00000002"):
        events.open(folder)
    frame.unlink()
    with pytest.raises(Error, match=r"frame_00000002.* missing"):
        events.open(folder)
    (folder / "images.txt").write_text("0.1 ../elsewhere.png\n")
    with pytest.raises(Error, match="not beside or below"):
        events.open(folder)
    assert events.open(folder, topics={"images": None}).images is None


def test_what_is_no_recording_is_refused(folder, tmp_path):
    archive = tmp_path.parent / f"{tmp_path.name}.zip"
    shutil.make_archive(archive.with_suffix(""), "zip", folder)
    archive.write_bytes(archive.read_bytes()[:-500])
    for path, message in [
        (tmp_path / "absent", "no such file"),
        (folder / "images", "no events.txt"),
        (folder / "images/frame_00000000.png", "not DAVIS text"),
        (archive, "cut short"),
    ]:
        with pytest.raises(Error, match=message):
            events.open(path)
