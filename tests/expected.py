"""Holds arrays to the corpus's expected values, which independent readers gave."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest


def expected_lines(prefix):
    """The lines of expected.jsonl under `prefix`, as pytest parameters."""
    corpus = os.environ.get("RAYIMG_CORPUS")
    if not corpus:
        return [pytest.param(None, marks=pytest.mark.skip(reason="RAYIMG_CORPUS is not set"))]
    lines = map(json.loads, (Path(corpus) / "expected.jsonl").read_text().splitlines())
    return [pytest.param(line, id=line["path"]) for line in lines if line["path"].startswith(prefix)]


def assert_matches(array, line):
    frames = array.reshape(-1, *array.shape[-3:])
    assert list(frames.shape) == line["shape"]
    assert frames.dtype == line["dtype"]
    if "sha256" in line:
        assert hashlib.sha256(frames.tobytes()).hexdigest() == line["sha256"]
    tolerance = 0.01 * (float(frames.max()) - float(frames.min())) + 1e-3
    assert frames.mean(dtype="float64") == pytest.approx(line["mean"], abs=tolerance)
    rows, columns = ([i * size // 4 for i in range(5)] for size in frames.shape[1:3])
    for y, x in np.ndindex(4, 4):
        block = frames[0, rows[y] : rows[y + 1], columns[x] : columns[x + 1]]
        if block.size:
            assert block.mean(dtype="float64") == pytest.approx(line["thumb"][y][x], abs=tolerance)
