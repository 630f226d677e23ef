"""Carrying requests by aiohttp, for options that only it can use: an SSLContext, a connector, `get_client`.

It costs more CPU time for each request than libcurl; benchmarks/web.py compares them.
"""

import asyncio
import os
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import aiohttp
from fsspec.asyn import get_loop
from fsspec.implementations.http import HTTPFileSystem

from rayimg.errors import Unusable
from rayimg.sources.storage.http.exchange import Exchange, Result, Task
from rayimg.sources.storage.http.settings import Settings
from rayimg.sources.storage.retries import CONNECTIONS, blame

_filesystems: dict[tuple[int, str], tuple[HTTPFileSystem, asyncio.Semaphore]] = {}


def submit(tasks: Sequence[Task[Result]], settings: Settings) -> Future[list[Result]]:
    async def finish(task: Task[Result]) -> Result:
        while True:
            try:
                step = next(task)
            except StopIteration as end:
                return end.value
            await (_carry(step, settings) if isinstance(step, Exchange) else asyncio.sleep(step))

    async def finish_all() -> list[Result]:
        return await asyncio.gather(*map(finish, tasks))

    return asyncio.run_coroutine_threadsafe(finish_all(), get_loop())


async def _get_client(**keywords: Any) -> aiohttp.ClientSession:
    keywords.setdefault("connector", aiohttp.TCPConnector(limit=CONNECTIONS))
    return aiohttp.ClientSession(**keywords)


async def _carry(exchange: Exchange, settings: Settings) -> None:
    if (key := (os.getpid(), repr(settings.for_aiohttp))) not in _filesystems:
        ours = {"get_client": _get_client, "encoded": True, "skip_instance_cache": True}
        _filesystems[key] = HTTPFileSystem(**ours | settings.for_aiohttp), asyncio.Semaphore(CONNECTIONS)
    fs, turns = _filesystems[key]
    async with turns:
        while (wait := exchange.host.paused_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if exchange.is_hopeless():
            return
        transfer = asyncio.create_task(_transfer(fs, exchange, settings))
        try:
            while not (transfer.done() or exchange.failure):
                exchange.check_clock(settings)
                await asyncio.wait([transfer], timeout=0.1)
        finally:
            is_cut = transfer.cancel()
        if not is_cut:
            transfer.result()


async def _transfer(fs: HTTPFileSystem, exchange: Exchange, settings: Settings) -> None:
    keywords = {"headers": exchange.headers, "allow_redirects": False, "timeout": aiohttp.ClientTimeout()}
    try:
        session = await fs.set_session()
        url = fs.encode_url(exchange.url)
        async with session.request(exchange.method, url, **fs.kwargs | keywords) as reply:
            exchange.lines += [b"HTTP/1.1 %d" % reply.status, *map(b":".join, reply.raw_headers)]
            async for data in reply.content.iter_any():
                if exchange.write(data) == 0:
                    break
    except Exception as error:
        cause = blame(error, settings.for_aiohttp)
        refusal = Unusable(f"it cannot be fetched ({cause}); check the URL and storage_options")
        exchange.failure = refusal if isinstance(error, ValueError | TypeError) else ConnectionError(cause)
