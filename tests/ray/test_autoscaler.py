"""Ray's own autoscaler, in namespaces that keep its processes and ports from the rest of the machine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.pictures import sample_files, write

APART = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
APART += ["sh", "-c", 'ip link set lo up && exec "$@"', "apart"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_job_on_an_empty_cluster_grows_it_and_uses_what_joins(tmp_path):
    if sys.platform != "linux" or subprocess.run([*APART, "true"], capture_output=True).returncode:
        pytest.skip("making namespaces needs Linux, root and iproute2")
    (seen := tmp_path / "seen").mkdir()
    job = [sys.executable, "-m", "tests.ray.growing_job", write(tmp_path / "pets", sample_files()), seen]
    with tempfile.TemporaryDirectory() as scratch:  # a short path, for Ray's sockets
        settings = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_MODE": "disabled",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_DATA_MIN_GAP_BETWEEN_AUTOSCALING_REQUESTS": "2",  # for 10 s, only to shorten the test
        }
        subprocess.run([*APART, *job], env=os.environ | settings, check=True, timeout=550)
