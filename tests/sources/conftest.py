import pytest


@pytest.fixture
def quick_retries(monkeypatch):
    # By name, since --without-c needs rayimg not to be imported when this file is.
    monkeypatch.setattr("rayimg.sources.storage.retries.BACKOFF_SECONDS", (0.01,) * 3)
