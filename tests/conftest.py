import os
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.pictures import encode, picture, sample_files, write
from tests.servers import _s3_endpoint, http, s3, scripted  # noqa: F401 - fixtures
from tests.skips import StrictSkips

os.environ["HF_HUB_OFFLINE"] = "1"  # the tests download nothing
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # it would ask a server for its latest version


def pytest_addoption(parser):
    parser.addoption("--strict-skips", action="store_true", help="fail on a skip that is not expected")


def pytest_configure(config):
    if config.getoption("--strict-skips"):
        config.pluginmanager.register(StrictSkips())


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if "local_ray" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def corpus():
    """The folder of public sample files, with their expected values in expected.jsonl."""
    if not os.environ.get("RAYIMG_CORPUS"):
        pytest.skip("RAYIMG_CORPUS is not set")
    return Path(os.environ["RAYIMG_CORPUS"]).resolve()


@pytest.fixture(scope="session")
def _shared_ray():
    import ray

    yield ray
    ray.shutdown()


@pytest.fixture
def local_ray(_shared_ray, request):
    """A 2-CPU Ray, started once. Tests that need another kind of cluster run it in a subprocess."""
    assert request.node.get_closest_marker("slow"), "mark a test that starts Ray as slow"
    ray = _shared_ray
    if not ray.is_initialized():
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)  # workers import the tests' functions
        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=1 << 30)
    return ray


@pytest.fixture
def pets(tmp_path):
    return write(tmp_path / "pets", sample_files())


@pytest.fixture
def mixed(tmp_path):
    """A photo, 16-bit grey, floats, a volume whose middle slice alone is bright, and a cut file."""
    photo = encode(picture())
    deep = np.linspace(1000, 3000, 30 * 20).reshape(30, 20).astype(np.uint16)
    folder = write(
        tmp_path / "mixed", {"a/1.jpg": photo, "a/2.png": encode(deep, "PNG"), "b/5.jpg": photo[:-300]}
    )
    tifffile.imwrite(folder / "b/3.tif", deep.astype(np.float32) / 1e6)
    volume = np.zeros((5, 16, 16), np.uint8)
    volume[2] = 200
    tifffile.imwrite(folder / "b/4.tif", volume, photometric="minisblack")
    return folder


@pytest.fixture
def forget_formats(monkeypatch):
    """Takes back the formats that a test registers."""
    from rayimg.formats import registry

    for name in ("IMAGE_SUFFIXES", "_added", "_signatures"):
        monkeypatch.setattr(registry, name, getattr(registry, name))
    known = set(registry.FORMATS)
    yield
    for name in set(registry.FORMATS) - known:
        del registry.FORMATS[name]
