"""Loads pictures that only the head has, and checks that every node decodes some and all come out right."""

import socket
import tempfile
import time
from collections import Counter

import numpy as np
import ray

import rayimg
from rayimg.demo import write_samples

NODES = 3

ray.init(address="auto")
deadline = time.monotonic() + 600  # `ray up` returns before the workers have installed anything
while (alive := sum(node["Alive"] for node in ray.nodes())) < NODES:
    assert time.monotonic() < deadline, f"only {alive} of {NODES} nodes joined"
    time.sleep(2)

paths = sorted(write_samples(tempfile.mkdtemp(), 200).rglob("*.*")) * 20
assert (
    rayimg.load(paths[:200], size=(32, 32))
    .to_pandas()["image"]
    .equals(rayimg.read(paths[:200], size=(32, 32)).to_pandas()["image"])
)


def host_name(image):
    return np.frombuffer(socket.gethostname().encode(), np.uint8)


rows = rayimg.load(paths, transform=host_name).take_all()
assert [row["path"] for row in rows] == list(map(str, paths))
by_host = Counter(row["image"].tobytes().decode() for row in rows)
print("Rows decoded by each host:", dict(by_host))
assert len(by_host) == NODES
