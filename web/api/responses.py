"""Responses that several requests share, so that the work does not grow with the number of clients."""

import asyncio
import gzip
from collections.abc import Awaitable, Callable, Hashable
from functools import cached_property
from time import monotonic
from typing import Generic, TypeVar

import orjson
from aiohttp import web

from .rows import JsonObject

CACHE_TTL_S = 1.0

ResponseT = TypeVar("ResponseT")


class SharedResponse:
    """A response body and its headers. The body is compressed at most once."""

    def __init__(self, body: bytes, content_type: str = "application/json", status: int = 200) -> None:
        self._body, self._status = body, status
        self.headers = {"Content-Type": content_type, "Vary": "Accept-Encoding"}

    @cached_property
    def _compressed_body(self) -> bytes:
        return gzip.compress(self._body, 1)

    def build_http_response(self, request: web.Request) -> web.Response:
        if "gzip" not in request.headers.get("Accept-Encoding", ""):
            return web.Response(body=self._body, status=self._status, headers=self.headers)
        headers = self.headers | {"Content-Encoding": "gzip"}
        return web.Response(body=self._compressed_body, status=self._status, headers=headers)


def encode_json(content: JsonObject, status: int = 200) -> SharedResponse:
    return SharedResponse(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY), status=status)


class ResponseCache(Generic[ResponseT]):
    """Builds each response at most once in CACHE_TTL_S. Requests that arrive during a build wait for it."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, asyncio.Future[ResponseT]]] = {}

    async def get_response(self, key: Hashable, build: Callable[[], Awaitable[ResponseT]]) -> ResponseT:
        now = monotonic()
        self._entries = {
            cached_key: (expires_at, future)
            for cached_key, (expires_at, future) in self._entries.items()
            if expires_at > now or not future.done()
        }
        if key not in self._entries:
            self._entries[key] = now + CACHE_TTL_S, asyncio.ensure_future(build())
        return await asyncio.shield(self._entries[key][1])
