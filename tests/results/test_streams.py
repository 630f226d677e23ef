import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import rayimg


def test_each_output_gets_the_whole_stream_and_leaves_it_where_it_was(pets, tmp_path):
    stream = rayimg.stream(pets, 1)
    assert len(rayimg.show(stream, 2)) == 2
    assert next(stream)["id"].to_pylist() == [0]
    assert rayimg.summarize(stream).to_dict()["count"] == 4
    assert len(rayimg.save(stream, tmp_path / "out")) == 4
    assert len(rayimg.read(stream, column="image")) == 4
    assert stream.read_all()["id"].to_pylist() == [1, 2, 3]


def test_a_used_stream_of_another_library_is_refused(pets, tmp_path):
    stream = rayimg.read(pets).to_reader(1)
    rayimg.show(stream, 1)
    with pytest.raises(rayimg.Error, match="stream was read before"):
        rayimg.save(stream, tmp_path / "out")


def test_threads_share_the_rows(pets):
    stream = rayimg.stream(pets, 1, transform=lambda image: time.sleep(0.01) or image, threads=1)
    with ThreadPoolExecutor(3) as pool:
        shares = pool.map(lambda _: [batch["id"][0].as_py() for batch in stream], range(3))
    assert sorted(id for share in shares for id in share) == [0, 1, 2, 3]
