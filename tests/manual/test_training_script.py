"""The manual's script for several processes resumes after a kill, and loses and repeats no step."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.inputs import photos

PAGE = Path(__file__).parents[2] / "docs/jobs/classify.md"
_STOPS_AND_COUNTS = """
import os, runpy, sys, torch
step = torch.optim.SGD.step
def counted(self):
    if os.environ["RANK"] == "0":
        if os.path.exists("steps") and os.path.getsize("steps") == int(sys.argv[1]):
            os._exit(9)
        with open("steps", "a") as steps:
            steps.write(".")
    step(self)
torch.optim.SGD.step = counted
runpy.run_path("train.py")
"""


@pytest.mark.slow
def test_two_ranks_resume_within_an_epoch(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(re.search(r'title="train.py"\n(.*?)^```', PAGE.read_text(), re.M | re.S)[1])
    photos("train")
    for stop_after, ending in (("2", 9), ("99", 0)):
        with socket.create_server(("127.0.0.1", 0)) as free:
            group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
        environment = os.environ | group | {"GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, "-c", _STOPS_AND_COUNTS, stop_after]
        first, second = (subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01")
        assert first.wait() == ending
        second.wait()
    assert Path("steps").read_text() == "." * 6  # two epochs of three batches
