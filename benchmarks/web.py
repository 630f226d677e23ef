"""URLs over many hosts, some of them dead; the HTTP clients that rayimg could use; and listing a bucket."""

import asyncio
import os
import random
import socket
import threading
import time
from pathlib import Path

import rayimg
from benchmarks import peers
from benchmarks.harness import in_fresh_process
from benchmarks.inputs import files_of, jpegs
from benchmarks.peers import drain
from benchmarks.servers import bucket_server, web_servers
from rayimg.sources.storage.retries import CONNECTIONS
from rayimg.sources.storage.storage import Request, Storage

DELAY_SECONDS = 0.05
TIMEOUT_SECONDS = 1


def run(bench):
    os.environ.update(no_proxy="*", NO_PROXY="*")
    paths = files_of(jpegs(bench, 200 if bench.quick else 20_000))[:10_000]
    with web_servers(paths, DELAY_SECONDS, hosts=30 if bench.quick else 500) as origins:
        _hosts(bench, origins, len(paths))
        _clients(bench, origins[0], len(paths) // 2)
    _listing(bench)


def scattered(origins, count):
    """URLs over all hosts, and how many are sound. A tenth of the hosts refuse, stall or answer 404."""
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    bases = list(origins)
    for turn, host in enumerate(range(0, len(bases), 10)):
        faults = [f"{bases[host].rpartition(':')[0]}:{port}", f"{bases[host]}/stalled", f"{bases[host]}/gone"]
        bases[host] = faults[turn % 3]
    hosts = [index % len(bases) for index in range(count)]
    random.Random(0).shuffle(hosts)
    return [f"{bases[host]}/{index}.jpg" for index, host in enumerate(hosts)], sum(
        host % 10 > 0 for host in hosts
    )


def _stream(urls, sound):
    batches = rayimg.stream(urls, on_error="record", storage_options={"timeout": TIMEOUT_SECONDS})
    assert sum(batch["error"].null_count for batch in batches) == sound


def daft_run(listed, connections, patience):
    """The seconds taken and the pictures made. Daft cannot be interrupted, so a late run ends its process."""
    from daft.io import HTTPConfig, IOConfig

    # The fewest tries that Daft can be told to make. It still makes five, with waits that cannot be set.
    wait = TIMEOUT_SECONDS * 1000
    config = IOConfig(http=HTTPConfig(connect_timeout_ms=wait, read_timeout_ms=wait, num_tries=1))
    urls = Path(listed).read_text().split()
    frame = peers.daft_frame(urls, max_connections=connections, on_error="null", io_config=config)
    limit = threading.Timer(patience, lambda: (print("\nRESULT null", flush=True), os._exit(0)))
    limit.daemon = True
    limit.start()
    start = time.perf_counter()
    made = frame.count("image").to_pydict()
    return time.perf_counter() - start, *made.popitem()[1]


def _hosts(bench, origins, count):
    urls, sound = scattered(origins, count)
    tidy = [f"{origins[0]}/{index}.jpg" for index in range(count)]
    rows = _against_one_host(bench, tidy, urls, sound, rounds=3)
    one = count / rows[0][3]
    (listed := bench.work / "urls.txt").write_text("\n".join(urls))
    patience = 1 if bench.quick else 20  # seconds, after which Daft is stopped
    for connections in (256,) if bench.quick else (256, 1024):
        name = f"Daft, many hosts, max_connections={connections}"
        if result := in_fresh_process(daft_run, listed, connections, patience):
            rows.append((name, count, result[1], count / result[0], f"{one / result[0]:.2f}×"))
        else:
            rows.append(
                (name, count, "stopped", f"under {count / patience:,.0f}", f"under {one / patience:.2f}×")
            )
    if not bench.quick:  # a job waits once for dead hosts to be given up, which a longer list spreads out
        rows += _against_one_host(bench, tidy * 4, urls * 4, sound * 4, rounds=1)
    title = (
        f"{len(origins)} hosts, a tenth of them dead, stalled or 404; "
        f"50 ms a reply; a time-out of {TIMEOUT_SECONDS} s"
    )
    bench.report(title, ["", "URLs", "Pictures", "URLs a second", "This ÷ one sound host"], rows)


def _against_one_host(bench, tidy, urls, sound, rounds):
    runners = {
        "stream, one sound host": lambda: _stream(tidy, len(tidy)),
        "stream, many hosts": lambda: _stream(urls, sound),
    }
    seconds = bench.race(runners, rounds)
    return [
        (name, len(urls), made, len(urls) / taken, f"{seconds['stream, one sound host'] / taken:.2f}×")
        for (name, taken), made in zip(seconds.items(), (len(tidy), sound), strict=True)
    ]


def _by_obstore(origin, count):
    from obstore.store import HTTPStore

    store = HTTPStore.from_url(origin, client_options={"allow_http": True})
    numbers = iter(range(count))

    async def work():
        return sum([len(await (await store.get_async(f"{number}.jpg")).bytes_async()) for number in numbers])

    async def fetch_all():
        return sum(await asyncio.gather(*(work() for _ in range(CONNECTIONS))))

    return asyncio.run(fetch_all())


def _clients(bench, origin, count):
    urls = [f"{origin}/{index}.jpg" for index in range(count)]
    requests = [Request(url, 0, 1 << 20) for url in urls]
    runners = {"Fetching alone, libcurl": lambda: sum(len(part.data) for part in Storage().fetch(requests))}
    runners["Fetching alone, obstore, without rayimg's checks"] = lambda: _by_obstore(origin, count)
    assert len({fetch() for fetch in runners.values()}) == 1
    for verb, pixels in (("scan", {"pixels": "none"}), ("stream", {})):
        runners[f"{verb}, libcurl"] = lambda pixels=pixels: drain(rayimg.stream(urls, **pixels))
    rows = []
    for name, runner in runners.items():
        start, cpu = time.perf_counter(), time.process_time()
        runner()
        cpu, seconds = time.process_time() - cpu, time.perf_counter() - start
        rows.append((name, count / seconds, cpu / count * 1e6))
    bench.report("HTTP clients", ["", "Files a second", "CPU µs a file"], rows)


def _listing(bench):
    import s3fs

    prefixes, keys_each = (4, 1000) if bench.quick else (100, 1000)
    with bucket_server(prefixes, keys_each, DELAY_SECONDS) as (origin,):
        options, found = {"anon": True, "endpoint_url": origin}, {}
        fs = s3fs.S3FileSystem(**options, use_listings_cache=False)
        runners = {
            "rayimg": lambda: found.update(ours=Storage(options).list("s3://bucket")),
            "One request at a time (s3fs)": lambda: found.update(theirs=fs.find("bucket", detail=True)),
        }
        seconds = bench.race(runners, rounds=2)
    assert [url.removeprefix("s3://") for _, url, _ in found["ours"]] == list(found["theirs"])
    bench.report_rates(
        f"Listing {prefixes} prefixes at 50 ms a request", prefixes * keys_each, seconds, "Keys"
    )
