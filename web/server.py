"""Serves a read model over HTTP on a separate thread, so that the pipeline never waits for a client."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from ..streams.views.read_model import ReadModel
from ..transit.errors import ConfigError
from .api.endpoints import ApiHandlers

PAGE_DIRECTORY = Path(__file__).with_name("page")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_application(read_model: ReadModel, with_page: bool) -> web.Application:
    async def get_metrics(_: web.Request) -> web.Response:
        text = await asyncio.to_thread(generate_latest, read_model.registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def get_health(_: web.Request) -> web.Response:
        return web.Response(text="alive\n")

    async def get_readiness(_: web.Request) -> web.Response:
        return web.Response(text="ready\n") if read_model.is_ready else web.Response(text="not ready\n", status=503)

    app = web.Application(middlewares=[_send_json_errors])
    app.add_routes(
        [web.get("/metrics", get_metrics), web.get("/healthz", get_health), web.get("/readyz", get_readiness)]
    )
    if with_page:
        ApiHandlers(read_model).register_routes(app)
        for file in PAGE_DIRECTORY.iterdir():
            app.router.add_get("/" if file.name == "index.html" else f"/{file.name}", _create_file_handler(file))
    app.on_response_prepare.append(_add_headers)
    return app


def _create_file_handler(file: Path) -> Handler:
    async def send_file(_: web.Request) -> web.FileResponse:
        return web.FileResponse(file, headers={"Content-Type": f"{CONTENT_TYPES[file.suffix]}; charset=utf-8"})

    return send_file


@web.middleware
async def _send_json_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPClientError as error:
        message = f"{error.reason.lower()}: {request.method} {request.path}"
        headers = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        return web.json_response({"error": message}, status=error.status, headers=headers)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(RESPONSE_HEADERS)


@contextmanager
def serve_http(read_model: ReadModel, host: str = "127.0.0.1", port: int = 0, with_page: bool = True) -> Iterator[str]:
    """Serve `read_model` and yield the server's URL. Without `with_page`, serve only metrics, health and readiness."""
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(create_application(read_model, with_page), access_log=None, shutdown_timeout=1)
    thread = Thread(target=loop.run_forever, name="http", daemon=True)
    thread.start()
    try:
        port = asyncio.run_coroutine_threadsafe(_start_site(runner, host, port), loop).result()
        is_wildcard = host in ("0.0.0.0", "::")
        read_model.url = _format_url(_get_local_address() if is_wildcard else host, port)
        yield _format_url("localhost" if is_wildcard else host, port)
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _start_site(runner: web.AppRunner, host: str, port: int) -> int:
    """Listen on `host` and `port`, and return the bound port."""
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
        raise ConfigError(f"cannot serve on {host}:{port} ({cause}): give another --host or --port") from None
    return runner.addresses[0][1]


def _get_local_address() -> str:
    """Return an address for peers. A container's name may not resolve elsewhere, and a host's may be loopback."""
    with suppress(OSError):
        if not (address := socket.gethostbyname(socket.gethostname())).startswith("127."):
            return address
    return socket.gethostname()


def _format_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
