"""One HTTP request to a feed, with limits on duration and size."""

import asyncio
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import aiohttp
from yarl import URL

from ...storage import limits
from ...transit.errors import DataError
from .endpoint import Endpoint

# Entur requires every client to identify itself in ET-Client-Name.
DEFAULT_HEADERS = {"User-Agent": "unbunch", "Accept-Encoding": "gzip", "ET-Client-Name": "unbunch"}
CONDITIONAL_HEADERS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}  # request: response
MAX_RETRY_AFTER_S = 86_400.0
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
MAX_REDIRECT_COUNT = 10
MAX_HEADER_BYTES = 65_536


class UnreachableError(DataError):
    """The request failed before a complete response arrived."""


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]  # case-insensitive
    body: bytes

    @property
    def conditional_headers(self) -> dict[str, str]:
        """The request headers that fetch the next response only if it differs from this one."""
        return {name: self.headers[source] for name, source in CONDITIONAL_HEADERS.items() if source in self.headers}

    @property
    def retry_after_s(self) -> float:
        """The Retry-After delay. An HTTP date is relative to the Date header, since the clocks may differ."""
        text = self.headers.get("Retry-After", "0").strip()
        try:
            if text.replace(".", "", 1).isdecimal():
                return min(float(text), MAX_RETRY_AFTER_S)
            now = parsedate_to_datetime(self.headers["Date"]).timestamp() if "Date" in self.headers else time.time()
            return min(max(parsedate_to_datetime(text).timestamp() - now, 0), MAX_RETRY_AFTER_S)
        except (ValueError, OverflowError):
            return 0.0


async def fetch_feed(endpoint: Endpoint, conditional_headers: dict[str, str], timeout_s: float) -> HttpResponse:
    """Request the feed. `timeout_s` covers connecting, redirects, headers and body together."""
    try:
        async with (
            asyncio.timeout(timeout_s),
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(),
                auto_decompress=False,  # the reader decompresses, within its size limits
                trust_env=True,  # for HTTPS_PROXY
                max_field_size=MAX_HEADER_BYTES,
                middlewares=[_send_without_retry],
            ) as session,
        ):
            return await _follow_redirects(session, endpoint, conditional_headers)
    except TimeoutError:
        reason = f"no complete response in {timeout_s:g} s"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        reason = _describe_error(error)
    raise UnreachableError(f"{endpoint.name} cannot be reached: {reason}")


async def _send_without_retry(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Disable aiohttp's immediate retry of a dropped connection, which could exceed a feed's rate limit."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientError from error


async def _follow_redirects(
    session: aiohttp.ClientSession, endpoint: Endpoint, conditional_headers: dict[str, str]
) -> HttpResponse:
    """Follow redirects, dropping the endpoint's headers when the host or port changes.

    aiohttp would forward custom headers, and so a key, to any host.
    """
    url = URL(endpoint.url, encoded=True)
    custom_names = {name.lower() for name in endpoint.headers}
    headers = {name: value for name, value in DEFAULT_HEADERS.items() if name.lower() not in custom_names}
    headers |= conditional_headers | endpoint.headers
    for _ in range(MAX_REDIRECT_COUNT):
        async with session.get(url, headers=headers, allow_redirects=False) as response:
            location = response.headers.get("Location") if response.status in REDIRECT_STATUSES else None
            target = location and url.join(URL(location))
            if not target or target.scheme not in ("https", url.scheme):
                return HttpResponse(response.status, response.headers, await _read_body(endpoint.name, response))
        if (target.host, target.explicit_port) != (url.host, url.explicit_port):
            headers = DEFAULT_HEADERS | conditional_headers
        url = target
    raise UnreachableError(f"{endpoint.name} redirects more than {MAX_REDIRECT_COUNT} times")


async def _read_body(name: str, response: aiohttp.ClientResponse) -> bytes:
    limits.check_document_size(name, response.content_length or 0)
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        limits.check_document_size(name, size := size + len(chunk))
    return b"".join(chunks)


def _describe_error(error: BaseException) -> str:
    """Return the operating system's message for the root cause. aiohttp's messages may quote the URL's key."""
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the response was truncated"
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return getattr(error, "strerror", None) or type(error).__name__
