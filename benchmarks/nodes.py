"""A Ray cluster of several nodes on this machine, for the sweep and the tests."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import ray
from ray.cluster_utils import Cluster

from rayimg.ray.driver import driver_node

_CLONE_NEWNS = 0x20000


def can_hide():
    return not subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode


def _hide(folder):
    """Cover `folder` for this thread and for the processes that it starts."""
    if ctypes.CDLL(None).unshare(_CLONE_NEWNS):
        raise PermissionError("hiding a folder needs root")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", folder], check=True)


class Nodes:
    """In a `with`, this process is the driver, on a head that offers no CPUs."""

    def __init__(self, store_bytes=300 << 20):
        self._store_bytes = store_bytes
        self.workers = {}

    def __enter__(self):
        ray.shutdown()
        quick_to_mourn = {"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000}
        head = {"num_cpus": 0, "include_dashboard": False, "_system_config": quick_to_mourn}
        self._cluster = Cluster(True, head_node_args=head | self._settings("head"), shutdown_at_exit=False)
        ray.init(address=self._cluster.address, logging_level="warning")
        return self

    def __exit__(self, *failure):
        ray.shutdown()
        self._cluster.shutdown()

    def add(self, *names, cpus=1, hide=None, environment=None):
        """Each node's workers have its name in $NODE_NAME. The folder `hide` looks empty to them."""
        for name in names:
            parent = ThreadPoolExecutor(1)  # kept, since a node dies with the thread that started it
            if hide:
                parent.submit(_hide, hide).result()
            node = parent.submit(self._cluster.add_node, num_cpus=cpus, **self._settings(name, environment))
            self.workers[name] = node.result(), parent

    def remove(self, *names):
        """As in a power cut: nothing on the node gets to say goodbye."""
        for name in names:
            node, parent = self.workers.pop(name)
            self._cluster.remove_node(node, allow_graceful=False)
            parent.shutdown()
        self._cluster.wait_for_nodes(60)

    def _settings(self, name, environment=None):
        ours = {"NODE_NAME": name, "PYTHONPATH": str(Path(__file__).parent.parent)}
        return {"object_store_memory": self._store_bytes, "env_vars": ours | (environment or {})}


def bytes_read_for_workers():
    """So far, from disks, by the actor on the driver's node that fetches for the workers."""
    return driver_node().call(lambda: int(Path("/proc/self/io").read_text().split()[1]))


def node_name(image):
    """A `transform` that tells which node decoded each row."""
    return np.frombuffer(os.environ["NODE_NAME"].encode(), np.uint8)
