"""One HTTP request for a range of bytes, on the session of fsspec's filesystem.

fsspec's own `cat_file` hides the file's size, re-encodes signed URLs, and has no bound on what it reads.
"""

from http.client import responses
from typing import Any
from urllib.parse import quote

from rayimg.errors import BadFile
from rayimg.sources.file import HEAD_BYTES
from rayimg.sources.storage import Request

CONNECTIONS = 256
STALL_SECONDS = 15
_PASSING = (408, 425, 429, 500, 502, 503, 504)
_LARGEST_UNSIZED = 2 << 30


def filesystem(options: dict[str, Any]) -> Any:
    import aiohttp
    from fsspec.implementations.http import HTTPFileSystem

    async def get_client(**settings: Any) -> aiohttp.ClientSession:
        settings.setdefault("connector", aiohttp.TCPConnector(limit=CONNECTIONS))
        return aiohttp.ClientSession(**settings)

    stall = options.pop("timeout", STALL_SECONDS)
    if not isinstance(stall, aiohttp.ClientTimeout):
        stall = aiohttp.ClientTimeout(sock_connect=stall, sock_read=stall)
    options["client_kwargs"] = {"timeout": stall} | options.get("client_kwargs", {})
    return HTTPFileSystem(
        **{"get_client": get_client, "encoded": True, "skip_instance_cache": True} | options
    )


def escape(url: str) -> str:
    """Escape only what a URL cannot hold, such as spaces, so that a signature stays as it was made."""
    return quote(url, safe="%/:=&?~#+!$,;'@()*[]|")


async def fetch(fs: Any, request: Request) -> tuple[bytes, int]:
    start, stop = request.start, request.start + request.length
    settings = dict(fs.kwargs)
    settings["headers"] = headers = {"Accept-Encoding": "identity", **settings.get("headers", {})}
    if not wants_whole_file(request):
        headers["Range"] = f"bytes={start}-{stop - 1}"
    session = await fs.set_session()
    async with session.get(fs.encode_url(escape(request.location)), **settings) as reply:
        if reply.status == 206:
            return await _read_range(reply, request)
        if reply.status == 200:
            return await _read_whole(reply, request)
        if reply.status == 416:  # nothing there: the file ends sooner, or is empty
            return b"", request.size or 0
        raise refusal(reply.status)


def wants_whole_file(request: Request) -> bool:
    """A long read from the start usually takes all there is, so it is not sent as a range."""
    return not request.start and request.length > HEAD_BYTES


def refusal(status: int) -> Exception:
    answer = f"the server answered {status} {responses.get(status, '')}".rstrip()
    if status in _PASSING:
        return ConnectionError(answer)
    advice = "pass credentials in storage_options" if status in (401, 403) else "check the URL"
    return BadFile(f"{answer}; {advice}")


async def _read_range(reply: Any, request: Request) -> tuple[bytes, int]:
    span, _, total = reply.headers.get("Content-Range", "").partition("/")
    if not total.isdigit() or not span.startswith(f"bytes {request.start}-"):
        raise BadFile("the server answered with another range than was asked for; download the file")
    return await reply.content.readexactly(min(request.length, int(total) - request.start)), int(total)


async def _read_whole(reply: Any, request: Request) -> tuple[bytes, int]:
    """The wanted part of a reply that holds the whole file."""
    start, stop = request.start, request.start + request.length
    size = None if "Content-Encoding" in reply.headers else reply.content_length
    if size is not None and size <= stop:
        return (await reply.read())[start:], size
    kept, seen = [], 0
    async for chunk in reply.content.iter_any():
        kept.append(chunk[max(0, start - seen) : max(0, stop - seen)])
        seen += len(chunk)
        if size is not None and seen >= stop:
            break
        if size is None and seen > _LARGEST_UNSIZED:
            raise BadFile("the server gives no length and has sent over 2 GiB; download the file")
    return b"".join(kept), seen if size is None else size


def serves_ranges(fs: Any, url: str) -> bool:
    from fsspec.asyn import sync

    async def ask() -> bool:
        settings = fs.kwargs | {"headers": {**fs.kwargs.get("headers", {}), "Range": "bytes=1-1"}}
        async with (await fs.set_session()).get(fs.encode_url(escape(url)), **settings) as reply:
            return bool(reply.status != 200)

    return sync(fs.loop, ask)
