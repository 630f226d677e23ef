"""Loads pictures that only the head has, and checks that every node decodes some and all come out right.

It starts as soon as `ray up` returns, which is before the workers have installed anything.
"""

import socket
import tempfile
import time
from collections import Counter

import numpy as np
import ray

import rayimg
from rayimg.demo import write_samples

NODES = 3


@ray.remote(num_cpus=0)
class Hosts:
    def __init__(self):
        self.names = set()

    def count_with(self, name):
        self.names.add(name)
        return len(self.names)


def host_name(image):
    """Slow until every host has come, so that this small job lasts as a real one would."""
    if ray.get(hosts.count_with.remote(socket.gethostname())) < NODES:
        time.sleep(1)
    return np.frombuffer(socket.gethostname().encode(), np.uint8)


ray.init(address="auto")
print("Nodes when the job was planned:", sum(node["Alive"] for node in ray.nodes()))
hosts = Hosts.remote()
paths = sorted(write_samples(tempfile.mkdtemp(), 200).rglob("*.*")) * 12

rows = rayimg.load(paths, transform=host_name).take_all()
assert [row["path"] for row in rows] == list(map(str, paths))
by_host = Counter(row["image"].tobytes().decode() for row in rows)
print("Rows decoded by each host:", dict(by_host))
assert len(by_host) == NODES

loaded, read = (verb(paths[:200], size=(32, 32)).to_pandas() for verb in (rayimg.load, rayimg.read))
assert loaded["image"].equals(read["image"])
