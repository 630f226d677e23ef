"""hf:// through the real huggingface_hub, against a small server that speaks the Hub's API."""

import json
import time
import zipfile
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import numpy as np
import pytest

import rayimg
from rayimg.sources.storage.storage import Storage
from tests.pictures import assert_holds, encode, sample_files

FILES = sample_files()
LARGE = encode(np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8))
ROOT, TOKEN = "hf://datasets/ann/pets", "hf_very_secret"
PAGE = 20


@pytest.fixture
def hub(scripted, monkeypatch, quick_retries):
    """Like the real one, it redirects to another host for a file's bytes."""
    pytest.importorskip("huggingface_hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    site = SimpleNamespace(files=dict(FILES), sent=0, stalls=0, listed=[], fault=None)

    def download(request):
        assert "Authorization" not in request.headers
        data = site.files[unquote(request.path[1:])]
        first, last = map(int, request.headers.get("Range", f"bytes=0-{len(data)}")[6:].split("-"))
        site.sent += len(part := data[first : last + 1])
        request.send(206, part, Content_Range=f"bytes {first}-{first + len(part) - 1}/{len(data)}")

    def tree(folder, recursive):
        for name, data in site.files.items():
            steps = name.split("/")
            for depth in range(1, len(steps) + 1):
                path, entry = "/".join(steps[:depth]), {"type": "directory", "oid": "0"}
                if path.startswith(folder) and (recursive or "/" not in path[len(folder) :]):
                    yield path, entry | ({"type": "file", "size": len(data)} if path == name else {})

    def api(request):
        path = unquote(request.path.partition("?")[0])
        if request.headers["Authorization"] != f"Bearer {TOKEN}" or "locked" in path:
            return request.send(403)
        if path.endswith("stalled.jpg"):
            site.stalls += 1
            return time.sleep(2)
        if (name := path.partition("/resolve/main/")[2]) in site.files:
            return request.send(302, Location=f"{downloads}/{name}")
        if path == "/api/datasets/ann/pets":
            return request.send(200, b'{"id": "ann/pets"}')
        _, is_tree, folder = path.partition("/tree/main")
        query = {name: values[0] for name, values in parse_qs(urlsplit(request.path).query).items()}
        recursive, start = query.get("recursive", "").lower() == "true", int(query.get("cursor", 0))
        found = [
            {"path": name} | one for name, one in dict(tree(f"{folder}/".lstrip("/"), recursive)).items()
        ]
        if is_tree and found:
            site.listed.append(folder)
            if site.fault and site.fault(request, start):
                return None
            here = site.options["endpoint"] + urlsplit(request.path).path
            link = f'<{here}?recursive={recursive}&cursor={start + PAGE}>; rel="next"'
            page = json.dumps(found[start : start + PAGE]).encode()
            return request.send(200, page, Link=link if start + PAGE < len(found) else None)
        request.send(404, X_Error_Code="EntryNotFound")

    downloads = scripted(download)
    site.options = {"endpoint": scripted(api), "token": TOKEN}
    return site


def test_a_repository_is_read_as_it_is_now(hub):
    assert_holds(rayimg.read(ROOT, storage_options=hub.options), FILES)
    hub.files |= {"cats/1.jpg": LARGE, "cats/new.jpg": FILES["cats/1.jpg"]}
    assert_holds(rayimg.read(ROOT, storage_options=hub.options), dict(sorted(hub.files.items())))


def test_a_listing_of_many_pages_agrees_with_the_library(hub):
    folders = ["", "flat/", "a/b/", "a b/é#/", *(f"many/{number}/" for number in range(40))]
    hub.files = {
        f"{folder}{number}.jpg": bytes(number)
        for folder in folders
        for number in range(45 if folder in ("flat/", "a/b/") else 2)
    }
    for top, depth in (("", None), ("", 2), ("/many", None), ("/flat", 1)):
        fs = fsspec.filesystem("hf", **hub.options, skip_instance_cache=True)
        theirs = sorted(fs.find(ROOT + top, maxdepth=depth, detail=True).items())
        ours = Storage(hub.options).list(ROOT + top, depth)
        assert [(url, size) for _, url, size in ours] == [(f"hf://{at}", one["size"]) for at, one in theirs]
    hub.listed.clear()
    Storage(hub.options).list(ROOT)
    assert {"/flat", "/many"} <= set(hub.listed) and "/many/0" not in hub.listed


@pytest.mark.parametrize("fault", ["stall", 503])
def test_a_listing_keeps_our_time_outs_and_tries(hub, fault):
    hub.fault = lambda request, start: [time.sleep(3) if fault == "stall" else request.send(fault)]
    with pytest.raises(rayimg.Error, match="cannot be listed: 4 tries"):
        rayimg.scan(ROOT, storage_options=hub.options | {"timeout": 1})
    assert len(hub.listed) == 4


def test_a_page_that_is_missing_does_not_shorten_a_listing(hub):
    hub.files = {f"{number}.jpg": b"" for number in range(2 * PAGE)}
    hub.fault = lambda request, start: start and [request.send(404)]
    with pytest.raises(rayimg.Error, match=r"cannot be listed.*404"):
        Storage(hub.options).list(ROOT + "/")


def test_a_listing_waits_out_the_rate_limit(hub):
    ready = []

    def limit(request, start):
        ready.append(time.time() + 1)
        return time.time() < ready[0] and [request.send(429, RateLimit='"api";r=0;t=1')]

    hub.fault = limit
    assert len(rayimg.scan(ROOT, storage_options=hub.options)) == len(FILES)


def test_only_what_is_asked_for_is_fetched(hub):
    with zipfile.ZipFile(packed := BytesIO(), "w") as archive:
        for number in range(8):
            archive.writestr(f"{number}.jpg", LARGE)
    hub.files = {"large.jpg": LARGE, "all.zip": packed.getvalue()}
    assert rayimg.scan(f"{ROOT}/large.jpg", storage_options=hub.options)["width"].to_pylist() == [1000]
    assert hub.sent <= 2 << 16 < len(LARGE) / 4
    assert_holds(rayimg.read(f"{ROOT}/all.zip", storage_options=hub.options), [LARGE] * 8)
    assert hub.sent < 1.3 * len(packed.getvalue())


def test_an_unreadable_folder_is_reported(hub):
    hub.files["locked/1.jpg"] = LARGE
    with pytest.raises(rayimg.Error, match=r"locked/1.jpg: .*403"):  # one request lists all that is below
        rayimg.read(ROOT, storage_options=hub.options)
    with pytest.raises(rayimg.Error, match=r"(?s)cannot be listed.*locked") as caught:
        Storage(hub.options).list(ROOT, depth=3)
    assert TOKEN not in str(caught.value)


def test_our_time_outs_and_tries_hold(hub):
    urls, options = [f"{ROOT}/stalled.jpg", f"{ROOT}/gone.jpg"], hub.options | {"timeout": 0.5}
    stalled, gone = rayimg.read(urls, storage_options=options, on_error="record")["error"].to_pylist()
    assert "4 tries" in stalled and hub.stalls == 4 and "404" in gone
