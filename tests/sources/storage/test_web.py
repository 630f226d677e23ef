"""The HTTP client against servers that are many, slow, dead or odd."""

import base64
import gzip
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import aiohttp
import pytest

from rayimg import Error
from rayimg.errors import BadFile
from rayimg.sources.storage import retries
from rayimg.sources.storage.http import curl
from rayimg.sources.storage.storage import Request, Storage

DATA = bytes(range(251)) * 800

pytestmark = pytest.mark.usefixtures("quick_retries")


def get(storage, *urls):
    replies = storage.fetch([Request(url, 0, 1 << 20) for url in urls])
    return [str(reply) if isinstance(reply, BadFile) else reply.data for reply in replies]


def echo(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    request.send(200, json.dumps(headers | {"path": request.path}).encode())


def test_requests_to_many_hosts_are_in_flight_together(scripted):
    everyone = threading.Barrier(24, timeout=20)
    hosts = [scripted(lambda request: (everyone.wait(), request.send(200, b"a"))) for _ in range(3)]
    assert get(Storage(), *hosts * 8) == [b"a"] * 24


def test_each_host_has_a_limit_and_a_full_one_holds_no_other_up(scripted, monkeypatch):
    monkeypatch.setattr(curl, "CONNECTIONS", 8)
    waiting, release, seen = [], threading.Event(), []

    def slow(request):
        waiting.append(request)
        release.wait(20)
        request.send(200, b"slow")

    def other(request):
        time.sleep(0.3)
        seen.append(len(waiting))
        release.set()
        request.send(200, b"other")

    assert get(Storage(), *[scripted(slow)] * 40, scripted(other)) == [b"slow"] * 40 + [b"other"]
    assert 1 <= seen[0] <= 8


def test_a_host_that_never_answers_is_given_up_for_that_job_alone():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url, storage = f"http://127.0.0.1:{silent.getsockname()[1]}/a", Storage({"timeout": 0.1})
        first, second, *_, last = (get(storage, f"{url}{number}")[0] for number in range(9))
        assert "4 tries" in first and "answered no request (the server sent nothing" in second
        assert "every request to it has timed out" in last
        assert "4 tries" in get(Storage({"timeout": 0.1}), url)[0]


def test_idle_sockets_leave_descriptors_for_the_caller(scripted):
    hosts = [scripted(lambda request: request.send(200, b"a")) for _ in range(12)]
    code = """if True:
        import os, resource, sys
        from rayimg.sources.storage.storage import Request, Storage, unwrap
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        for host in sys.argv[1:]:
            list(map(unwrap, Storage().fetch([Request(host, 0, 9)] * 20)))
        files = [open(os.devnull) for _ in range(20)]
    """
    subprocess.run([sys.executable, "-c", code, *hosts], check=True, timeout=60)


@pytest.mark.parametrize(("step", "cause"), [(50_000, "max_image_bytes=300,000"), (1, "had not ended")])
def test_an_endless_reply(scripted, step, cause):
    def webcam(request):
        request.send(200, Content_Length=None)
        for _ in range(2000):
            request.wfile.write(bytes(step))
            time.sleep(0.01)

    assert cause in get(Storage({"timeout": 0.4}, max_bytes=300_000), scripted(webcam))[0]


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after(scripted, as_date):
    ready = time.time() + 1

    def busy(request):
        wait = formatdate(ready + 1, usegmt=True) if as_date else 1
        request.send(200, b"a") if time.time() >= ready else request.send(429, Retry_After=wait)

    assert get(Storage(), scripted(busy)) == [b"a"]
    assert "wait 3,600 s" in get(Storage(), scripted(lambda request: request.send(503, Retry_After=3600)))[0]


def test_secrets_follow_a_redirect_only_within_the_origin(scripted):
    elsewhere = scripted(echo)

    def named(request):
        target = {"/near": "/echo", "/far": f"{elsewhere}/echo"}.get(request.path)
        request.send(302, Location=target, Set_Cookie="ticket=1") if target else echo(request)

    url = scripted(named).replace("://", "://ann:p%40ss@")
    storage = Storage({"headers": {"X-Api-Key": "key", "User-Agent": "me"}, "cookies": {"my": "2"}})
    near, far = map(json.loads, get(storage, f"{url}/near", f"{url}/far"))
    assert (near["x-api-key"], near["cookie"]) == ("key", "my=2; ticket=1")
    assert base64.b64decode(near["authorization"][6:]) == b"ann:p@ss"
    assert far["user-agent"] == "me" and not {"x-api-key", "authorization"} & set(far)
    assert "my=" not in far.get("cookie", "")


def test_a_redirect_loop(scripted):
    assert (
        "more than 10 times" in get(Storage(), scripted(lambda request: request.send(301, Location="/")))[0]
    )


def test_the_options_of_fsspec(scripted):
    session = {"auth": aiohttp.BasicAuth("ann", "pw"), "headers": {"A": "1", "B": "1"}}
    given = {"client_kwargs": session, "headers": {"b": "2"}, "params": {"k": "a b"}, "block_size": 0}
    (sent,) = get(Storage(given | {"timeout": aiohttp.ClientTimeout(30)}), scripted(echo) + "/x?y")
    wanted = {"a": "1", "b": "2", "authorization": session["auth"].encode(), "path": "/x?y&k=a+b"}
    assert wanted.items() <= json.loads(sent).items()
    with pytest.raises(Error, match="line break"):
        get(Storage({"headers": {"A": "token\n"}}), scripted(echo))


def test_proxy_variables_and_international_host_names(scripted, monkeypatch):
    proxy, direct = scripted(echo), scripted(lambda request: request.send(200, b"direct"))
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    far, near = get(Storage(), "http://Bücher.invalid/é", direct)
    assert (json.loads(far)["path"], near) == ("http://xn--bcher-kva.invalid/%C3%A9", b"direct")
    assert json.loads(get(Storage({"proxy": proxy}), f"{direct}/a")[0])["path"] == f"{direct}/a"


def test_a_proxy_variable_in_capitals(scripted, monkeypatch):
    asked, direct = [], scripted(lambda request: request.send(200, b"direct"))
    for name in (
        "http_proxy",
        "https_proxy",
        "HTTPS_PROXY",
        "all_proxy",
        "ALL_PROXY",
        "no_proxy",
        "NO_PROXY",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", scripted(lambda request: (asked.append(1), request.send(200, b"proxy"))))
    assert get(storage := Storage(), direct) == [b"proxy"]
    with socket.create_server(("127.0.0.1", 0)) as closed:
        secure = f"https://127.0.0.1:{closed.getsockname()[1]}"
    assert "connect" in get(storage, secure)[0] and len(asked) == 1
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert get(Storage(), direct) == [b"direct"]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_password(scripted, scheme):
    asked = []
    proxy = scripted(lambda request: (asked.append(1), request.send(407)))
    assert "the proxy answered 407" in get(Storage({"proxy": proxy}), f"{scheme}://127.0.0.1/a")[0]
    assert len(asked) == 1


@pytest.mark.parametrize("form", ["no total", "short", "rounded", "capitals", "multipart", "gzip", "charset"])
def test_the_forms_of_a_range(scripted, form):
    def answer(request):
        data = gzip.compress(DATA) if form == "gzip" else DATA
        coding = {"gzip": "gzip", "charset": "UTF-8"}.get(form)
        if "Range" not in request.headers:
            return request.send(200, data, Content_Encoding=coding)
        first, last = map(int, request.headers["Range"][6:].split("-"))
        if form == "multipart":
            return request.send(206, b"--x\r\n...", Content_Type="multipart/byteranges; boundary=x")
        first, last = {"short": (first, first + 29_999), "rounded": (first & ~4095, last | 4095)}.get(
            form, (first, last)
        )
        part = data[first : last + 1]
        span = f"bytes {first}-{first + len(part) - 1}/{'*' if form == 'no total' else len(data)}"
        request.send(
            206, part, Content_Range=span.upper() if form == "capitals" else span, Content_Encoding=coding
        )

    file = Storage().open(scripted(answer))
    assert file.size == len(DATA) and file.read() == DATA
    assert file.read_range(70_001, 500) == DATA[70_001:70_501]


def test_index_pages(scripted):
    links = [
        "./a.png",
        "b&amp;w.png",
        "/top/c d.png",
        "c%20d.png",
        "../",
        "?C=N",
        "/else.png",
        "gone/",
        "sub/",
    ]
    pages = {"/top/": "".join(f'<A HREF="{link}">x</A>' for link in links), "/top/sub/": "<a href=é.png>"}
    url = scripted(lambda r: r.send(200, pages[r.path].encode()) if r.path in pages else r.send(404))
    listed = Storage().list(f"{url}/top/")
    assert [name for name, _, _ in listed] == ["a.png", "b&w.png", "c d.png", "gone", "sub/é.png"]
    assert "404" in get(Storage(), listed[3][1])[0]
    assert Storage().list(f"{url}/none/") == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_connections_of_its_own(scripted):
    url, storage = scripted(lambda request: request.send(200, b"a")), Storage()
    assert get(storage, url) == [b"a"]
    if not (child := os.fork()):
        os._exit(get(storage, url) != [b"a"])
    assert os.waitpid(child, 0)[1] == 0 and get(storage, url) == [b"a"]


def test_netrc_is_used_with_trust_env_and_only_for_its_host(scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(tmp_path / "logins"))
    monkeypatch.setenv("no_proxy", "*")
    url, trusting = scripted(echo), {"client_kwargs": {"trust_env": True}}

    def sent(host, given):
        (tmp_path / "logins").write_text(f"machine {host} login ann password hush\n")
        return json.loads(get(Storage(given), url)[0]).get("authorization")

    assert sent("elsewhere", trusting) is None
    assert sent("127.0.0.1", {}) is None
    assert sent("127.0.0.1", trusting) == "Basic " + base64.b64encode(b"ann:hush").decode()


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "300"}, 300),
        ({"ratelimit": '"day";r=9;t=8000, "api";r=0;t=290'}, 290),
        ({"ratelimit": "limit=10, remaining=0, reset=50"}, 50),
        ({"ratelimit-reset": "7"}, 7),
        ({"x-ratelimit-reset": "1500000000"}, 0),
        ({"retry-after": "soon"}, 0),
    ],
)
def test_the_ways_to_say_how_long_to_wait(headers, seconds):
    assert retries.told_wait(429, lambda name: headers.get(name, "")) == seconds


def test_a_window_of_five_minutes_pauses_the_host(scripted, monkeypatch):
    pauses, replies = [], iter([(429, b""), (200, b"a")])
    monkeypatch.setattr(
        "rayimg.sources.storage.http.hosts.Host.pause", lambda host, seconds: pauses.append(seconds)
    )
    url = scripted(lambda request: request.send(*next(replies), RateLimit='"api";r=0;t=300'))
    assert (get(Storage(), url), pauses) == ([b"a"], [300])


def test_waiting_for_a_turn_uses_up_no_tries(scripted, monkeypatch):
    monkeypatch.setattr(retries, "told_wait", lambda status, field: 0.05)
    lock, opens = threading.Lock(), [0.0]

    def one_a_window(request):
        with lock:
            if is_open := time.monotonic() >= opens[0]:
                opens[0] = time.monotonic() + 0.04
        request.send(200 if is_open else 429, b"a")

    assert get(Storage(), *[scripted(one_a_window)] * 8) == [b"a"] * 8


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}, "ca_bundle"),
        ({"get_client": print}, "has get_client"),
        ({"client_kwargs": {"connector": object()}}, "has connector"),
        ({"ca_bundle": "absent.pem"}, "ca_bundle must be the path"),
    ],
)
def test_an_option_that_libcurl_cannot_use_is_refused_by_name(scripted, options, named):
    with pytest.raises(Error, match=named):
        get(Storage(options), scripted(echo))


def test_a_login_for_the_proxy(scripted):
    url = scripted(echo)
    (sent,) = get(Storage({"proxy": scripted(echo), "proxy_auth": ("ann", "p:w")}), url)
    assert json.loads(sent)["proxy-authorization"] == "Basic YW5uOnA6dw=="


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_ca_bundle_and_a_client_certificate(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, client = f"https://127.0.0.1:{server.server_port}/a", {"client_cert": cert, "client_key": key}
        given = [client | {"ca_bundle": cert}, client | {"ssl": False}, client, {"ca_bundle": cert}]
        replies = [get(Storage(options), url)[0] for options in given]
        server.shutdown()
    assert [reply == b"hi" for reply in replies] == [True, True, False, False]
