"""A Ray cluster of several nodes on this machine, for the sweep and the tests."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray

_RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def can_hide():
    return not subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode


class Nodes:
    """In a `with`, this process is the driver, on a head that offers `head_cpus`."""

    def __init__(self, head_cpus=0, store_bytes=300 << 20):
        self._head_cpus, self._store_bytes = head_cpus, store_bytes
        self._processes = {}

    def __enter__(self):
        ray.shutdown()
        self._folder = tempfile.mkdtemp(prefix="ray")  # short, as the paths of sockets must be
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._address = f"127.0.0.1:{(port := probe.getsockname()[1])}"
        subprocess.run([*_RAY, "get-auth-token", "--generate"], check=True, capture_output=True)
        flags = ["--head", f"--port={port}", f"--temp-dir={self._folder}", "--include-dashboard=false"]
        self._start("head", self._head_cpus, [*flags, "--disable-usage-stats"])
        try:
            self._wait(Path(self._folder, "ray_current_cluster").exists)
            ray.init(address=self._address, logging_level="warning")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        ray.shutdown()
        for name in reversed(list(self._processes)):
            self._kill(name)
        shutil.rmtree(self._folder, ignore_errors=True)

    def add(self, *names, cpus=1, hide=None, environment=None):
        """Each node's workers have its name in $NODE_NAME. The folder `hide` looks empty to them."""
        script = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
        wrapper = ["unshare", "--mount", "sh", "-c", script, hide] if hide else []
        for name in names:
            self._start(name, cpus, [f"--address={self._address}"], wrapper, environment)
        self._wait(lambda: set(names) <= self.alive())

    def remove(self, *names):
        """As in a power cut: nothing on the node gets to say goodbye."""
        for name in names:
            self._kill(name)
        self._wait(lambda: not set(names) & self.alive())

    def alive(self):
        return {node["Labels"]["name"] for node in ray.nodes() if node["Alive"]}

    def _start(self, name, cpus, flags, wrapper=(), environment=None):
        command = [*wrapper, *_RAY, "start", "--block", *flags, f"--num-cpus={cpus}", f"--labels=name={name}"]
        command += [
            f"--object-store-memory={self._store_bytes}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        ours = {"NODE_NAME": name, "PYTHONPATH": str(Path(__file__).parent.parent)}
        ours |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}
        with open(f"{self._folder}/{name}.log", "w") as log:
            self._processes[name] = subprocess.Popen(
                command, env=os.environ | ours | (environment or {}), stdout=log, stderr=log, process_group=0
            )

    def _kill(self, name):
        process = self._processes.pop(name)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _wait(self, is_done):
        deadline = time.monotonic() + 120
        while not is_done():
            for name, process in self._processes.items():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Node {name}:\n{Path(self._folder, f'{name}.log').read_text()}")
            time.sleep(0.1)


def node_name(image):
    """A `transform` that tells which node decoded each row."""
    import numpy as np

    return np.frombuffer(os.environ["NODE_NAME"].encode(), np.uint8)
