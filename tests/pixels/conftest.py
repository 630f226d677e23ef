import pytest

from rayimg.pixels import resize, resize_fallback


@pytest.fixture(params=["compiled", "fallback"])
def either_kernel(request, monkeypatch):
    if request.param == "compiled":
        pytest.importorskip("rayimg.pixels.resize_kernel")
    else:
        monkeypatch.setattr(resize, "resize_slice", resize_fallback.resize_slice)
