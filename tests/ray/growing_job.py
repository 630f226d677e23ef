"""Loads pictures on a head with no CPUs and no workers, under Ray's autoscaler and its fake node provider.

This runs as the first process of a PID namespace, so the whole cluster ends with it.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

import rayimg

NODES, STORE = 3, 100 << 20
assert os.getpid() == 1
pictures, seen = map(Path, sys.argv[1:])


def node_id(image):
    """Slow until every node has come, so that the job outlasts their start on a machine of any speed."""
    node = ray.get_runtime_context().get_node_id()
    (seen / node).touch()
    if len(os.listdir(seen)) < NODES:
        time.sleep(0.2)
    return np.frombuffer(node.encode(), np.uint8)


worker = {"resources": {"CPU": 1, "object_store_memory": STORE}, "node_config": {}, "max_workers": NODES}
config = {
    "cluster_name": "growing",
    "max_workers": NODES,
    "idle_timeout_minutes": 10,
    "provider": {
        "type": "external",  # its own name needs a file of defaults that Ray's wheel lacks
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": FAKE_HEAD_NODE_ID,
        **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{kind}_commands": [] for kind in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": worker,
    },
}
(path := seen.with_name("cluster.json")).write_text(json.dumps(config))
# Version 1 of the autoscaler, as in cluster.yaml.
settings = {"RAY_enable_autoscaler_v2": "0", "RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
start = [
    "ray",
    "start",
    "--head",
    "--num-cpus=0",
    "--include-dashboard=false",
    f"--object-store-memory={STORE}",
]
subprocess.run([*start, f"--autoscaling-config={path}"], env=os.environ | settings, check=True)
ray.init(address="auto")
assert not ray.cluster_resources().get("CPU")
paths = sorted(map(str, pictures.rglob("*.*"))) * 500
rows = rayimg.load(paths, transform=node_id, threads=1).take_all()
assert [row["path"] for row in rows] == paths
assert len({row["image"].tobytes() for row in rows}) == NODES
