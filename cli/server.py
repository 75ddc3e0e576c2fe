"""The HTTP server of `--serve`, `demo`, `worker` and `control`."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..streams.views.read_model import ReadModel
from ..transit.settings import EngineSettings
from ..web.server import serve_http
from .options import ServerAddress
from .process import configure_gil_switching
from .terminal import print_notice


@contextmanager
def serve_read_model(settings: EngineSettings, address: ServerAddress, serve_page: bool = True) -> Iterator[ReadModel]:
    """Yield a new read model, which is served at `address` until the context exits."""
    configure_gil_switching()
    read_model = ReadModel(settings)
    with serve_http(read_model, address.host, address.port, serve_page) as url:
        print_notice(f"Live page at {url}/ and metrics at {url}/metrics" if serve_page else f"Metrics at {url}/metrics")
        yield read_model


def find_free_port(host: str, first_port: int) -> int:
    """Return the first free port of the 100 from `first_port`, or `first_port` if none is free."""
    for port in range(first_port, first_port + 100):
        with suppress(OSError), socket.create_server((host, port)):
            return port
    return first_port
