"""A loopback proxy in front of an S3 server, which records requests, and adds latency and errors."""

import asyncio
import threading
import time
from contextlib import contextmanager
from typing import NamedTuple

_HOP_HEADERS = ("connection", "transfer-encoding", "expect")


class ProxiedRequest(NamedTuple):
    method: str
    path: str  # decoded, with the bucket and without the query
    status: int
    uploaded_bytes: int
    downloaded_bytes: int
    start_time: float
    end_time: float


class S3Proxy:
    """Set `latency_seconds` to delay each request, and `choose_error` to `(method, path) -> status or None`."""

    def __init__(self, upstream_url):
        self.upstream_url = upstream_url
        self.url = None
        self.reset()

    def reset(self):
        self.requests = []
        self.latency_seconds = 0
        self.choose_error = lambda method, path: None

    def select_requests(self, method=None, substring=""):
        return [request for request in self.requests if method in (None, request.method) and substring in request.path]

    def count_downloaded_bytes(self, substring=""):
        return sum(request.downloaded_bytes for request in self.select_requests(substring=substring))

    def count_serial_requests(self):
        """Return the length of the longest chain of requests of which no two overlap in time."""
        chain_length = 0
        chain_end_time = float("-inf")
        for request in sorted(self.requests, key=lambda request: request.end_time):
            if request.start_time >= chain_end_time:
                chain_length += 1
                chain_end_time = request.end_time
        return chain_length

    async def forward_request(self, session, request):
        from aiohttp import web
        from yarl import URL

        start_time = time.monotonic()
        body = await request.content.read()
        await asyncio.sleep(self.latency_seconds)
        if status := self.choose_error(request.method, request.path):
            headers = {}
            content = b"<Error><Code>SlowDown</Code></Error>" if status == 503 else b""
        else:
            url = URL(self.upstream_url + request.raw_path, encoded=True)
            async with session.request(
                request.method, url, headers=_select_end_to_end(request.headers), data=body or None
            ) as response:
                status = response.status
                headers = _select_end_to_end(response.headers)
                content = await response.read()
        self.requests.append(
            ProxiedRequest(request.method, request.path, status, len(body), len(content), start_time, time.monotonic())
        )
        return web.Response(status=status, headers=headers, body=None if request.method == "HEAD" else content)


def _select_end_to_end(headers):
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_HEADERS}


async def _serve(proxy, started, stopped):
    import aiohttp
    from aiohttp import web

    async def handle_request(request):
        if "expect" in request.headers:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        return await proxy.forward_request(session, request)

    skipped_headers = ("Content-Type", "Accept-Encoding")
    async with aiohttp.ClientSession(auto_decompress=False, skip_auto_headers=skipped_headers) as session:
        runner = web.ServerRunner(web.Server(handle_request, auto_decompress=False), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        proxy.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        started.set()
        await asyncio.to_thread(stopped.wait)
        await runner.cleanup()


@contextmanager
def start_s3_proxy(upstream_url):
    proxy = S3Proxy(upstream_url)
    started = threading.Event()
    stopped = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(_serve(proxy, started, stopped)), daemon=True)
    thread.start()
    try:
        assert started.wait(60)
        yield proxy
    finally:
        stopped.set()
        thread.join()
