"""Parse the feed document in an HTTP response. Error messages never contain a key."""

from contextlib import closing, suppress
from dataclasses import replace
from http.client import responses

from ...transit.errors import ConfigError, InputError
from ..detection import parse_response
from ..feeds.response import FeedResponse
from ..formats.errors import CorruptFileError, FeedError
from ..sources import Source, unpack_source
from .client import HttpResponse
from .endpoint import Endpoint

TRANSIENT_STATUSES = (408, 425, 429)


def parse_http_response(response: HttpResponse, endpoint: Endpoint, encoding: str | None) -> FeedResponse:
    """Return the feed document in `response`.

    Raise FeedError or CorruptFileError for a transient failure, and any other InputError for a permanent one.
    """
    name, status = endpoint.name, response.status

    def parse_body(redact: bool) -> FeedResponse:
        body = _decompress_body(name, response.body)
        if redact:  # before parsing, because truncating an error message could split a key
            body = endpoint.redact_secrets(body.decode("latin-1")).encode("latin-1")
        return parse_response(Source.from_bytes(name, body), encoding)

    if status == 200:
        try:
            document = parse_body(redact=False)
        except InputError:
            document = None
        if document is None:  # outside the handler, so that the unredacted error is not chained
            return parse_body(redact=True)
        if document.error:
            return replace(document, error=endpoint.redact_secrets(parse_body(redact=True).error or ""))
        return document
    message = f"{name} answers {status} {responses.get(status, '')}".rstrip()
    with suppress(InputError):
        try:
            parse_body(redact=True)
        except FeedError as error:
            message += str(error).removeprefix(f"{name} reports an error")
    if status in (401, 403):
        message += " (a key goes in UNBUNCH_LIVE__KEY)"
    raise (FeedError if status >= 500 or status in TRANSIENT_STATUSES else ConfigError)(message)


def _decompress_body(name: str, body: bytes) -> bytes:
    with closing(unpack_source(Source.from_bytes(name, body))) as sources:
        source = next(sources, None)
        if source is None or source.truncation_error:
            raise CorruptFileError(f"{name} sent a compressed response that is damaged")
        return source.read_document()
