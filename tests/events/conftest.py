import pytest

from tests.events.making import sample, write_text


@pytest.fixture
def item():
    return sample()


@pytest.fixture
def folder(tmp_path, item):
    """`item`, in the DAVIS text layout."""
    return write_text(tmp_path / "recording", item)
