import gzip
import socket
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest

from tests.support.feeds import (
    EIGHT_AM,
    build_activity,
    build_siri,
    encode_gtfs_realtime,
    encode_json,
    encode_xml,
    serve_responses,
)
from unbunch.replay.live.endpoint import Endpoint
from unbunch.replay.live.poller import Poller, PollSchedule
from unbunch.replay.live.settings import LiveSettings
from unbunch.storage import limits
from unbunch.transit.errors import InputError
from unbunch.transit.timestamps import to_seconds

KEY = "s3cr/et+K3y-0123456789"


def build_response(seconds=0, vehicles="a", **delivery):
    return build_siri([build_activity(EIGHT_AM + seconds - 5, bus) for bus in vehicles], EIGHT_AM + seconds, **delivery)


def poll_feed(url, poll_count, interval=0.01, headers=(), **settings):
    """Poll `url` `poll_count` times, and return the batches and the notices as one string."""
    notices, live_settings = [], LiveSettings(**settings)
    poller = Poller(
        Endpoint(url, live_settings, headers), None, PollSchedule(interval, poll_count), live_settings, notices.append
    )
    batches = list(poller)
    assert (np.diff([batch.stream_time for batch in batches]) > 0).all()
    return batches, "\n".join(notices)


def list_vehicles(batches):
    return ["".join(batch.pings["vehicle"].to_pylist()) for batch in batches]


def test_each_format_is_timed_by_its_response_timestamp():
    bus = {"trip": {"route_id": "5"}, "position": {"latitude": 1, "longitude": 2}, "vehicle": {"id": "d"}}
    compressed = (200, {"Content-Encoding": "gzip"}, gzip.compress(encode_xml(build_response(30, "c")).encode()))
    with serve_responses(
        [build_response(0, "ba"), compressed, encode_gtfs_realtime([bus], EIGHT_AM + 60), build_response(90, "")]
    ) as (url, _):
        batches, notices = poll_feed(url, 4)
    assert list_vehicles(batches) == ["ab", "c", "d", ""] and not notices
    assert [batch.stream_time - EIGHT_AM for batch in batches] == pytest.approx([0, 30, 60, 90], abs=1)
    assert to_seconds(batches[0].pings["received"]).tolist() == [batches[0].stream_time] * 2


def test_conditional_requests_skip_an_unchanged_feed():
    validators = {"ETag": '"v1"', "Last-Modified": "Thu, 14 Mar 2024 08:00:00 GMT"}
    with serve_responses([(200, validators, build_response()), (304, {}, b"")]) as (url, requests):
        batches, notices = poll_feed(url, 3)
    assert list_vehicles(batches) == ["a", "", ""] and not notices
    assert [request.headers["If-None-Match"] for request in requests] == [None, '"v1"', '"v1"']
    assert requests[2].headers["If-Modified-Since"] == validators["Last-Modified"]


def test_pages_are_followed_under_one_requestor_id():
    pages = [
        build_response(0, "ab", MoreData=True),
        build_response(1, "cd", MoreData="true"),
        build_response(2, "e"),
        build_response(30, "a"),
    ]
    with serve_responses(pages) as (url, requests):
        batches, _ = poll_feed(url + "?datasetId=RUT", 2)
    assert list_vehicles(batches) == ["ab", "cd", "e", "a"]
    queries = [parse_qs(urlsplit(request.path).query) for request in requests[1:]]
    assert queries[0] == queries[1] == queries[2] and set(queries[0]) == {"datasetId", "requestorId"}


def test_paging_stops_when_a_page_repeats():
    with serve_responses([build_response(0, "a", MoreData=True)]) as (url, requests):
        poll_feed(url, 2)
    assert len(requests) == 3


@pytest.mark.parametrize("retry_after", ["1", "date"])
def test_retry_after_is_honoured_while_stream_time_advances(retry_after):
    def build_429_response(_):
        return (
            429,
            {"Retry-After": formatdate(time.time() + 2, usegmt=True) if retry_after == "date" else retry_after},
            b"",
        )

    with serve_responses([build_response(), build_429_response, build_response(30)]) as (url, requests):
        batches, notices = poll_feed(url, 3, interval=0.1)
    assert requests[2].at - requests[1].at >= 1
    assert list_vehicles(batches).count("") >= 3 and batches[-2].stream_time > EIGHT_AM + 0.5
    assert "429 Too Many Requests" in notices


def test_every_failure_type_is_retried_with_backoff():
    payload = encode_json(build_response(10))
    failures = [
        (503, {}, b"busy"),
        None,
        payload[:-20],
        (200, {"Content-Length": 9999}, payload),
        "<html>Maintenance</html>",
        build_siri([], ErrorCondition={"Description": "Database is down"}),
        (403, {}, b""),
        lambda _: time.sleep(4),
    ]
    with serve_responses([build_response(), *failures, build_response(3000, "b")]) as (url, requests):
        batches, notices = poll_feed(url, 10, interval=0.005, longest_backoff_s=0.16, timeout_s=2)
    assert [buses for buses in list_vehicles(batches) if buses] == ["a", "b"]
    assert requests[8].at - requests[0].at >= 0.3  # without backing off, 0.04
    for expected in (
        "503",
        "not valid JSON",
        "truncated",
        "web page",
        "Database is down",
        "no complete response",
        "again",
    ):
        assert expected in notices


@pytest.mark.parametrize(
    ("first_response", "message"),
    [((404, {}, b""), "answers 404 Not Found"), ((401, {}, b""), "UNBUNCH_LIVE__KEY"), ("<html/>", "is a web page")],
)
def test_permanent_error_in_first_response_raises(first_response, message):
    with (
        serve_responses([first_response, build_response()]) as (url, requests),
        pytest.raises(InputError, match=message),
    ):
        poll_feed(url, 5)
    assert len(requests) == 1


def test_initial_outage_is_retried_and_raises_at_the_last_poll():
    with serve_responses([(503, {}, b""), build_response()]) as (url, _):
        assert list_vehicles(poll_feed(url, 2)[0]) == ["a"]
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot be reached: Connection refused"):
            poll_feed(f"http://127.0.0.1:{closed_socket.getsockname()[1]}/", 2)


def test_response_over_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 100)
    with serve_responses([build_response()]) as (url, _), pytest.raises(InputError, match="over the limit"):
        poll_feed(url, 1)


KEY_SOURCES = {
    "in the url": ("?key=" + quote(KEY, ""), {}),
    "in the url, under any name": ("?x=" + quote(KEY, ""), {}),
    "from a variable": ("?q=${FEED_KEY}", {}),
    "as a setting": ("", {"key": KEY}),
    "as a header of the settings": ("", {"key": KEY, "key_header": "X-Api"}),
    "as a header": ("", {"headers": ["Authorization: Bearer ${FEED_KEY}"]}),
}


@pytest.mark.parametrize("key_source", KEY_SOURCES)
def test_key_is_sent_and_redacted_even_if_the_server_quotes_it(key_source, monkeypatch):
    monkeypatch.setenv("FEED_KEY", KEY)
    query, settings = KEY_SOURCES[key_source]
    error_condition = {"ErrorCondition": {"Description": f"{'.' * 280} {KEY} is spent"}}
    responses = [
        build_siri([], **error_condition),
        (403, {}, build_siri([], **error_condition)),
        build_response(30, **error_condition),
        f"{'.' * 45} {quote(KEY, '')}",
    ]
    with serve_responses([build_response(), *responses]) as (url, requests):
        batches, notices = poll_feed(url + query, 5, interval=0.002, **settings)
    assert quote(KEY, "") in requests[0].path or KEY in str(requests[0].headers)
    assert notices.count("***") == 4
    assert KEY[:4] not in notices + repr([(batch.pings.to_pylist(), batch.rejected) for batch in batches])


def test_headers_follow_a_redirect_only_on_the_same_server():
    with serve_responses([build_response()]) as (other_url, other_requests):
        redirects = [(302, {"Location": "/moved"}, b""), (302, {"Location": other_url}, b"")]
        with serve_responses(redirects) as (url, requests):
            batches, _ = poll_feed(url.replace("://", "://me:pw@"), 1, key=KEY, key_header="X-Api")
    assert list_vehicles(batches) == ["a"]
    assert [request.headers["X-Api"] for request in requests + other_requests] == [KEY, KEY, None]
    assert [request.headers["Authorization"] for request in requests + other_requests] == ["Basic bWU6cHc="] * 2 + [
        None
    ]


@pytest.mark.parametrize(
    ("url", "header"),
    [
        (f"feed.example/?key={KEY}", "A: b"),
        (f"http://[{KEY}", "A: b"),
        ("http://feed.example", KEY),
        ("http://feed.example/${UNSET_KEY}", "A: b"),
    ],
)
def test_malformed_url_or_header_is_rejected_without_quoting_it(url, header):
    with pytest.raises(InputError) as error:
        Endpoint(url, headers=[header])
    assert KEY not in str(error.value)


@pytest.mark.parametrize(
    ("template", "first", "second", "is_same_feed"),
    [
        ("?key={}", "1", "2", True),
        ("?api_key={}&line=2", "1", "2", True),
        ("?code={}", "abc", "def", True),
        ("?x={}", "0b1c2d3e-aaaa-4bbb", "9f8e7d6c-cccc-4ddd", True),
        ("?app_id={}", "a", "b", True),
        ("?line={}", "1", "2", False),
        ("?boundingBox={}", "-0.5,51.3,0.2,51.7", "-2.4,53.3,-2.1,53.6", False),
        ("?operatorCode={}", "A", "B", False),
        ("?agencyKey={}", "A", "B", False),
        ("?LineRef={}", "RUT:Line:123456", "RUT:Line:654321", False),
        ("?near={}", "51.5074,-0.1278", "53.4808,-2.2426", False),
    ],
)
def test_a_feed_is_identified_by_its_filters_and_not_its_key(template, first, second, is_same_feed):
    one, other = (Endpoint("http://feed.example/" + template.format(value)) for value in (first, second))
    assert (one.fingerprint == other.fingerprint) == is_same_feed


@pytest.mark.parametrize(
    ("template", "is_same_feed"),
    [("${FEED_KEY}/vm", True), ("?q=${FEED_KEY}", True), ("${AGENCY}/vm", False), ("?a=${AGENCY}", False)],
)
def test_a_variable_is_part_of_the_identity_unless_it_is_a_key(template, is_same_feed, monkeypatch):
    fingerprints = set()
    for value in ("first", "second"):
        monkeypatch.setenv("FEED_KEY", value)
        monkeypatch.setenv("AGENCY", value)
        fingerprints.add(Endpoint("http://feed.example/" + template).fingerprint)
    assert (len(fingerprints) == 1) == is_same_feed


def test_slow_response_headers_count_toward_the_timeout():
    def send_headers_slowly(server):
        with server.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nX-Padding: ")
            for _ in range(100):
                connection.sendall(b"a")
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_headers_slowly, args=(server,), daemon=True).start()
        started_at = time.monotonic()
        with pytest.raises(InputError, match=r"no complete response in 0\.5 s"):
            poll_feed(f"http://127.0.0.1:{server.getsockname()[1]}/", 1, timeout_s=0.5)
    assert time.monotonic() - started_at < 5
