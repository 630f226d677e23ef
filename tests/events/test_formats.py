import struct

import numpy as np
import pytest

from rayimg import Error, events
from rayimg.events.readers import prophesee
from tests.events.making import EPOCH, SIZE, as_item, assert_same, events_at, sample, write_bag, write_dat
from tests.expected import assert_matches, expected_lines


def assert_events_match(recording, line):
    found = recording.events
    assert len(found) == line["events"]
    assert (found["t"][[0, -1]] + recording.t0).tolist() == [line["t_first_us"], line["t_last_us"]]
    assert [found[name].sum() for name in "xyp"] == [line["sum_x"], line["sum_y"], line["sum_polarity"]]


@pytest.mark.parametrize("line", expected_lines("events/"))
def test_public_recordings(corpus, line):
    if line["format"] in ("rosbag-evt3", "nmnist"):
        with pytest.raises(Error, match="convert"):
            events.open(corpus / line["path"])
        return
    recording = events.open(corpus / line["path"])
    assert_events_match(recording, line)
    for stream, count in ((recording.imu, line["imu_samples"]), (recording.images, line["frames"])):
        assert len(stream["ts"]) == count if count else stream is None
    if line["frames"]:
        assert_matches(recording.images["frames"], line)
    whole = events.SlicedDataset([corpus / line["path"]], events.SliceByTime(10**8))
    assert_same(whole[0], as_item(recording))


def test_aedat_agrees_with_another_reader(corpus):
    faery = pytest.importorskip("faery")
    path = corpus / "events/davis346.aedat4"
    with faery.aedat.Decoder(path) as decoder:
        packets = [(track.data_type, packet) for track, packet in decoder]
    imu = np.concatenate([packet for kind, packet in packets if kind == "imus"])
    frame_times = [packet.t for kind, packet in packets if kind == "frame"]
    recording = events.open(path)
    assert (recording.t0, recording.sensor_size) == (frame_times[0], (346, 260, 2))
    assert (recording.images["ts"] + recording.t0).tolist() == frame_times
    assert list(recording.imu) == ["ts", "acc", "angV"]
    assert (recording.imu["ts"] + recording.t0).tolist() == imu["t"].tolist()
    assert recording.imu["acc"][:, 1].tolist() == imu["accelerometer_y"].tolist()
    assert recording.imu["angV"][:, 2].tolist() == imu["gyroscope_z"].tolist()


def test_aedat_cut_anywhere_is_refused(corpus, tmp_path):
    data = (corpus / "events/davis346.aedat4").read_bytes()
    first_packet = 18 + struct.unpack_from("<I", data, 14)[0]
    second_packet = first_packet + 8 + struct.unpack_from("<I", data, first_packet + 4)[0]
    for length in (20, 1000, second_packet, 100_000):
        (tmp_path / "cut.aedat4").write_bytes(data[:length])
        with pytest.raises(Error, match="cut short"):
            events.open(tmp_path / "cut.aedat4")


def test_a_bag_gives_every_stream(tmp_path):
    item = sample(500)
    recording = events.open(write_bag(tmp_path / "a.bag", item))
    assert_same(as_item(recording), item)
    assert (recording.t0, recording.sensor_size) == (EPOCH, SIZE)


@pytest.mark.parametrize(("encoding", "channels", "dtype"), [("bgr8", 3, "u1"), ("mono16", 1, "u2")])
def test_a_bag_with_orientation_and_other_frames(tmp_path, encoding, channels, dtype):
    item = sample(50, 200_000)
    frames = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(2, 24, 32, channels), dtype=dtype)
    item[0][2]["frames"] = frames
    recording = events.open(
        write_bag(tmp_path / "a.bag", item, encoding=encoding, orientation=(0, 0.6, 0, 0.8))
    )
    assert_same(recording.images["frames"], frames[..., ::-1])
    assert recording.imu["rotQ"].tolist() == [[0, 0.6, 0, 0.8]] * 40


def test_a_stereo_bag_needs_a_choice(tmp_path):
    item = sample(50, 200_000)
    path = write_bag(tmp_path / "a.bag", item, cameras=("/left", "/right"))
    with pytest.raises(Error, match=r"several events streams.*topics="):
        events.open(path)
    with pytest.raises(Error, match="no events in '/middle'"):
        events.open(path, topics={"events": "/middle"})
    recording = events.open(path, topics={"events": "/right/events", "poses": None})
    assert_same(recording.events["t"], item[0][0]["t"] + 1)
    assert_same((recording.imu, recording.poses), (item[0][1], None))


def test_dat_carries_on_past_its_32_bit_clock(tmp_path):
    written = events_at([0, 10, 20, 3 * 10**9, 3 * 10**9 + 7])
    stored = written.copy()
    stored["t"] += 2**32 - 15
    recording = events.open(write_dat(tmp_path / "a.dat", stored))
    assert_same(recording.events, written)
    assert (recording.t0, recording.sensor_size) == (2**32 - 15, SIZE)


def write_evt3(path, header=b"% evt 3.0\n% format EVT3;height=24;width=32\n% end\n"):
    # Time 1 << 12 | 5; row 7; on at x=3; then 9 µs, and off at bits 0 and 2 from x=10.
    path.write_bytes(header + struct.pack("<7H", 0x8001, 0x6005, 0x0007, 0x2803, 0x6009, 0x300A, 0x5005))
    return path


def test_evt3(tmp_path):
    recording = events.open(write_evt3(tmp_path / "a.raw"))
    assert recording.events.tolist() == [(0, 3, 7, 1), (4, 10, 7, 0), (4, 12, 7, 0)]
    assert (recording.t0, recording.sensor_size) == (4101, SIZE)


def test_evt3_from_a_camera(corpus, tmp_path):
    from rosbags.rosbag1 import Reader

    (line,) = (line.values[0] for line in expected_lines("events/evt3_packets"))
    with Reader(corpus / line["path"]) as bag:
        packets = [bytes(message).partition(b"evt3")[2][5:] for _, _, message in bag.messages()]
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n% end\n" + b"".join(packets))
    assert_events_match(events.open(tmp_path / "a.raw"), line)


@pytest.mark.parametrize("block_bytes", [2, 6, 1000])
def test_evt3_masks_and_clock(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(prophesee, "_BLOCK_BYTES", block_bytes)
    words = [0x2001, 0x4003]  # three events of no time or row
    words += [0x8FFF, 0x6010, 0x0002, 0x3804, 0x4801, 0x8FFF, 0x5F81, 0x4002]  # an 8-bit mask has spare bits
    words += [0xA001, 0xE014, 0xF123, 0x7001]  # a trigger and other things
    words += [0x8000, 0x2006, 0x6003, 0x0003, 0x2807]  # the clock wraps, which clears its low part
    (tmp_path / "a.raw").write_bytes(b"% evt 3.0\n" + np.array(words, "<u2").tobytes())
    expected = [*((0, x, 2, 1) for x in (4, 15, 16, 23, 25)), (4080, 6, 2, 0), (4083, 7, 3, 1)]
    with pytest.warns(UserWarning, match="first 3 events have no time"):
        recording = events.open(tmp_path / "a.raw")
    assert (recording.t0, recording.events.tolist()) == (0xFFF010, expected)
    with pytest.warns(UserWarning, match="first 3 events have no time"):
        assert (
            events.SlicedDataset([tmp_path / "a.raw"], events.SliceByTime(10**6))[0][0][0].tolist()
            == expected
        )


def test_raw_events_out_of_order_keep_their_times(tmp_path):
    words = [0x80000A25, 1 << 28 | 9 << 22 | 3 << 11 | 4, 0xA0000001, 2 << 22 | 5 << 11 | 6]
    (tmp_path / "a.raw").write_bytes(b"% evt 2.0\n" + np.array(words, "<u4").tobytes())  # starts with "%\n"
    with pytest.warns(UserWarning, match="step backwards"):
        recording = events.open(tmp_path / "a.raw")
    assert (recording.t0, recording.events.tolist()) == (0xA25 * 64 + 2, [(0, 5, 6, 0), (7, 3, 4, 1)])


@pytest.mark.parametrize("version", ["evt2", "evt3"])
@pytest.mark.parametrize("from_zero", [False, True])
def test_raw_from_another_writer(tmp_path, version, from_zero):
    faery = pytest.importorskip("faery")
    times = np.sort(np.random.default_rng(0).integers(40_000_000, size=3000)).repeat(40)
    written = events_at(times)
    written["y"], written["p"] = times % 24, times % 2
    written = np.unique(written)  # in runs along a row, which become masks
    stored = written.astype(faery.EVENTS_DTYPE)
    with faery.evt.Encoder(tmp_path / "a.raw", version, from_zero, SIZE[:2], True) as encoder:
        encoder.write({"events": stored})
    recording = events.open(tmp_path / "a.raw")
    recording.events["t"] += recording.t0
    assert_same(recording.events, written)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"% evt 2.1\n", "EVT 2.1"),
        (b"% date 2020\n", "neither"),
        (b"% evt 3.0\n% geometry 3x8\n", "outside"),
    ],
)
def test_raw_refusals(tmp_path, header, message):
    with pytest.raises(Error, match=message):
        events.open(write_evt3(tmp_path / "a.raw", header))


def test_cut_files_are_refused(tmp_path):
    item = sample(50, 200_000)
    written = write_bag(tmp_path / "a.bag", item), write_dat(tmp_path / "a.dat", item[0][0])
    for path in (*written, write_evt3(tmp_path / "a.raw")):
        path.write_bytes(path.read_bytes()[:-3])
        with pytest.raises(Error, match=f"{path.name}.*cut short"):
            events.open(path)
