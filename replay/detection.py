"""Format detection for feed responses: GTFS-Realtime or SIRI, as protocol buffers, JSON or XML."""

import json
import re

import orjson

from ..transit.errors import ConfigError, DataError
from .feeds.response import FeedResponse
from .feeds.siri import decode_siri
from .formats.errors import CorruptFileError, NotPingsError
from .formats.fields import PING_FIELDS
from .sources import Source
from .tables.decoding import get_codec_name
from .tables.headers import format_names, match_headers
from .tables.lines import LEADING_COMMENTS

# A FeedMessage starts with its header, whose first field is the version.
GTFS_REALTIME_PREFIX = re.compile(rb"\n.{1,2}\n[\x01-\x08]\d", re.DOTALL)
FEED_KEYS = re.compile(r'"(Siri|ServiceDelivery|VehicleMonitoringDelivery|VehicleActivity|entity)"\s*:')
HEAD_BYTES = 65_536


def is_feed_response(source: Source, encoding_override: str | None) -> bool:
    """Return whether `source` is a feed response, or a log with one on each line, rather than a table."""
    head = source.read_head(HEAD_BYTES)
    if GTFS_REALTIME_PREFIX.match(head):
        return True
    text = "" if head.startswith(b"PAR1") else _decode_head(head, encoding_override)[0]
    text = re.sub(f"^{LEADING_COMMENTS}", "", text)
    if text.startswith("{") and not FEED_KEYS.search(text):
        text = text.replace("\r", "\n")
        # A row of JSON Lines is a short line that parses alone, and names a time and a vehicle.
        return not _is_ping_row(text.partition("\n")[0]) and not re.search(r"\}\s*\n\{", text)
    return bool(re.match(r"<[?!a-zA-Z]", text) or (text.startswith(("{", "[")) and FEED_KEYS.search(text)))


def _is_ping_row(line: str) -> bool:
    try:
        return {"time", "vehicle"} <= match_headers(list(orjson.loads(line)), PING_FIELDS, {}).keys()
    except orjson.JSONDecodeError:
        return False


def parse_response(source: Source, encoding_override: str | None) -> FeedResponse:
    """Detect the format of `source`, and decode it."""
    name, content = source.name, source.read_document()
    if GTFS_REALTIME_PREFIX.match(content):
        from .feeds.gtfs_realtime import decode_gtfs_realtime  # protobuf is slow to import

        return decode_gtfs_realtime(name, content)
    text, encoding = _decode_head(content[:HEAD_BYTES], encoding_override)
    if re.match(r"<(!doctype html|html)", text, re.IGNORECASE):
        raise NotPingsError(f"{name} is a web page, not a vehicle feed")
    if text.startswith("<"):
        # Editors that save in another encoding leave the usual UTF-8 declaration unchanged.
        declaration = re.match(r"<\?xml[^>]*encoding=.(?!utf-)([\w-]+)", text, re.IGNORECASE)
        if declaration and not encoding_override and not encoding.startswith("utf-16"):
            try:
                encoding = get_codec_name(declaration[1])
            except ConfigError:
                raise DataError(f"{name} declares the unknown encoding {declaration[1]!r}; pass --encoding") from None
        return _decode_xml_response(name, _convert_to_utf8(content, encoding).lstrip())
    if not text.startswith(("{", "[")):
        description = f"starts with {' '.join(text.split())[:60]!r}" if text else "is empty or binary"
        raise CorruptFileError(f"{name} is neither SIRI nor GTFS-Realtime: it {description}")
    try:
        document = orjson.loads(_convert_to_utf8(content, encoding))
    except orjson.JSONDecodeError as error:
        raise CorruptFileError(f"{name} is not valid JSON: {error}") from None
    return _decode_json_response(name, document)


def _decode_xml_response(name: str, content: bytes) -> FeedResponse:
    from .feeds.siri_xml import parse_siri_xml  # lxml is slow to import

    document = parse_siri_xml(name, content)
    if (response := decode_siri(name, document, "XML")) is None:
        raise NotPingsError(f"{name} is XML that starts with <{next(iter(document))}>, not SIRI")
    return response


def _decode_json_response(name: str, document: object) -> FeedResponse:
    keys = list(document) if isinstance(document, dict) else []
    if isinstance(document, dict) and "header" in keys and ("entity" in keys or len(keys) == 1):
        from .feeds.gtfs_realtime import decode_gtfs_realtime

        return decode_gtfs_realtime(name, document)
    if "features" in keys:
        raise NotPingsError(f"{name} is GeoJSON, a map of shapes or stops rather than a vehicle feed")
    if (response := decode_siri(name, document, "JSON")) is None:
        description = f"JSON with the keys {format_names(keys)}" if keys else "JSON"
        raise NotPingsError(f"{name} is {description}, which is laid out as neither SIRI nor GTFS-Realtime")
    return response


def get_document_encoding(head: bytes, encoding_override: str | None) -> str:
    """Return `encoding_override`, or else the Unicode encoding that the first bytes of JSON or XML indicate."""
    return get_codec_name(encoding_override or json.detect_encoding(head))


def _decode_head(head: bytes, encoding_override: str | None) -> tuple[str, str]:
    """Return `head` as text without leading whitespace, and its encoding."""
    encoding = get_document_encoding(head, encoding_override)
    return head.decode(encoding, "replace").lstrip("\ufeff \t\r\n"), encoding


def _convert_to_utf8(content: bytes, encoding: str) -> bytes:
    if encoding != "utf-8":
        content = content.decode(encoding, "replace").encode()
    return content.removeprefix(b"\xef\xbb\xbf")
