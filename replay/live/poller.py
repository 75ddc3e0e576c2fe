"""Poll a SIRI or GTFS-Realtime feed, within its rate limits, and yield the responses as batches."""

import asyncio
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pyarrow as pa
from prometheus_client import Counter

from ...transit.errors import ConfigError, DataError, InputError
from ...transit.fleet_time import estimate_fleet_time
from ...transit.network.model import Network
from ...transit.pings import PING_SCHEMA, Batch, build_table
from ...transit.schedule.timezone_check import READ_AS_UTC_NOTICE, are_times_utc
from ...transit.settings import TrackingSettings
from ...transit.timestamps import to_local_seconds, to_seconds, to_timestamps
from ..formats.conversion import PingConverter
from ..formats.errors import CorruptFileError, FeedError
from ..options import ReadOptions
from ..ordering import sort_pings
from ..tables.rows import FeedState
from .client import HttpResponse, UnreachableError, fetch_feed
from .endpoint import Endpoint
from .feed_clock import FeedClock
from .responses import parse_http_response
from .settings import LiveSettings

DEFAULT_INTERVAL_S = 30.0  # MTA may revoke a key that requests the entire fleet more often
TRANSIENT_ERRORS = (UnreachableError, FeedError, CorruptFileError)


@dataclass(frozen=True)
class PollSchedule:
    interval_s: float = DEFAULT_INTERVAL_S
    max_poll_count: int | None = None  # the pages of one response count as one poll

    def __post_init__(self) -> None:
        if not 0 < self.interval_s < np.inf:
            raise ConfigError(f"--interval must be a positive number of seconds, not {self.interval_s}")


class Poller:
    """Iterates over a feed's batches until `stop_event` is set.

    Failures are passed to `notify` and retried with exponential backoff. Before the first valid response, a permanent
    failure or a failed last poll raises instead.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        options: ReadOptions | None = None,
        schedule: PollSchedule | None = None,
        settings: LiveSettings | None = None,
        notify: Callable[[str], None] = lambda _: None,
        timetable: Network | None = None,
        feed_clock: FeedClock | None = None,
    ) -> None:
        self._timetable, self._has_checked_timezone = timetable, False
        self.endpoint, self.options, self.notify = endpoint, options or ReadOptions(), notify
        self.schedule, self.settings = schedule or PollSchedule(), settings or LiveSettings()
        self.feed_clock = feed_clock or FeedClock()
        self.stop_event = threading.Event()
        self.timezone: str | None = None  # set by the user, or implied by a response's format
        self._has_response = False
        self._row_count, self._feed_state = 0, FeedState()
        self.poll_counter = Counter("unbunch_feed_polls", "Requests to the live feed.", ["outcome"], registry=None)
        for outcome in ("answered", "unchanged", "failed"):
            self.poll_counter.labels(outcome)
        self._conditional_headers: dict[str, str] = {}
        self._last_page: object = None
        self._sent_notices: set[str] = set()

    def __iter__(self) -> Iterator[Batch]:
        interval_s, poll_count, failure_count = self.schedule.interval_s, 0, 0
        while not self.stop_event.is_set():
            requested_at, response, has_more = time.monotonic(), None, False
            try:
                if (response := self._fetch_response()) is None:
                    return
                batch, has_more = self._build_batch(response)
            except InputError as error:
                failure = self.endpoint.redact_secrets(str(error))
                can_retry = isinstance(error, TRANSIENT_ERRORS) and poll_count + 1 != self.schedule.max_poll_count
                if not (self._has_response or can_retry):
                    raise DataError(failure) from None
                self.poll_counter.labels("failed").inc()
                failure_count += 1
                max_delay_s = max(self.settings.longest_backoff_s, interval_s)
                delay_s = min(interval_s * 2 ** min(failure_count - 1, 20), max_delay_s) * random.uniform(1, 1.1)
                batch = self._create_empty_batch()
            else:
                self.poll_counter.labels("answered" if response.status == 200 else "unchanged").inc()
                if failure_count:
                    self.notify(f"{self.endpoint.name} is responding again")
                # Half the interval between pages stays within Entur's four requests a minute.
                delay_s, failure_count, failure = interval_s / 2 if has_more else interval_s, 0, None
            due_at = max(requested_at + delay_s, time.monotonic() + (response.retry_after_s if response else 0))
            poll_count += not has_more
            is_last = poll_count == self.schedule.max_poll_count
            if failure:
                self.notify(failure if is_last else f"{failure}; retrying in {max(due_at - time.monotonic(), 0):.0f} s")
            if batch:
                yield batch
            if is_last:
                return
            yield from self._wait_until(due_at)

    def _wait_until(self, due_at: float) -> Iterator[Batch]:
        """Sleep until monotonic time `due_at`, yielding empty batches so that timers fire during an outage."""
        interval_s = self.schedule.interval_s
        while due_at - time.monotonic() > 1.2 * interval_s and not self.stop_event.wait(interval_s):
            if batch := self._create_empty_batch():
                yield batch
        self.stop_event.wait(due_at - time.monotonic())

    def _create_empty_batch(self) -> Batch | None:
        return Batch(PING_SCHEMA.empty_table(), self.feed_clock.read_time()) if self.feed_clock.is_set else None

    def _fetch_response(self) -> HttpResponse | None:
        """Return the next response, or None if `stop_event` is set first.

        The request runs in a daemon thread, so that a hung server cannot delay Ctrl-C.
        """
        future: Future[HttpResponse] = Future()

        async def send_request() -> None:
            try:
                future.set_result(await fetch_feed(self.endpoint, self._conditional_headers, self.settings.timeout_s))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=lambda: asyncio.run(send_request()), daemon=True).start()
        while not wait([future], 0.2).done:
            if self.stop_event.is_set():
                return None
        return future.result()

    def _build_batch(self, response: HttpResponse) -> tuple[Batch | None, bool]:
        """Return the batch for `response` (None until stream time is set), and whether another page follows."""
        if response.status in (204, 304):
            return self._create_empty_batch(), False
        document = parse_http_response(response, self.endpoint, self.options.encoding)
        self._feed_state.time = self.feed_clock.estimated_time
        parse_context = document.create_context(self.endpoint.name, self.options, self._feed_state)
        converter = PingConverter(document.profile)
        parsed = converter(document.build_rows(parse_context, self._row_count + 1))
        if parse_context.has_local_times and len(parsed.pings) and not self._has_checked_timezone:
            self._has_checked_timezone = True
            if self._are_times_utc(parsed.pings):
                self.options = replace(self.options, timezone="UTC")
                self.notify(READ_AS_UTC_NOTICE)
                return self._build_batch(response)
        self._row_count += len(document)
        self._has_response, self.timezone = True, self.timezone or parse_context.timezone
        has_more = document.has_more_data and document.values != self._last_page
        if document.has_more_data:
            self.endpoint.add_parameter("requestorId", str(uuid.uuid4()))
        self._last_page = document.values if document.has_more_data else None
        self._conditional_headers = {} if document.has_more_data else response.conditional_headers
        for notice in converter.iter_notices(parse_context):
            self._send_notice_once(notice)
        if document.error:
            self._send_notice_once(f"{self.endpoint.name} reports an error: {document.error}")

        response_time = document.parse_timestamp(parse_context)
        if step_s := self.feed_clock.observe_response(response_time, to_seconds(parsed.pings["time"])):
            self.notify(_describe_step(self.endpoint.name, step_s))
        if not self.feed_clock.is_set:
            return None, has_more
        stream_time, pings = self.feed_clock.read_time(), parsed.pings
        received = to_timestamps(np.full(len(pings), stream_time))
        pings = sort_pings(pings.drop_columns("received").append_column("received", received))
        columns = dict(zip(pings.column_names, pings.columns, strict=True))
        columns["source"] = pa.repeat(self.endpoint.name, len(pings))
        return Batch(build_table(PING_SCHEMA, columns), stream_time, parsed.rejected), has_more

    def _are_times_utc(self, pings: pa.Table) -> bool:
        """Return whether times read in the timetable's zone are really UTC: by the wall clock, else by the trips."""
        if self.options.timezone or not self._timetable:
            return False
        fleet_time = estimate_fleet_time(to_seconds(pings["time"]), TrackingSettings.stale_s)
        as_utc = to_local_seconds(np.array([fleet_time]), self._timetable.timezone)[0]
        for timestamp, is_utc in ((fleet_time, False), (as_utc, True)):
            if abs(timestamp - time.time()) <= TrackingSettings.stale_s:
                return is_utc
        columns = dict(zip(pings.column_names, pings.columns, strict=True))
        return are_times_utc(self._timetable, [build_table(PING_SCHEMA, columns)])

    def _send_notice_once(self, notice: str) -> None:
        if notice not in self._sent_notices and len(self._sent_notices) < 1000:
            self._sent_notices.add(notice)
            self.notify(notice)


def _describe_step(name: str, step_s: float) -> str:
    duration = timedelta(seconds=round(abs(step_s)))
    if step_s > 0:
        return f"The times from {name} stepped forward by {duration}. Stream time follows them."
    return f"The times from {name} stepped back by {duration}. Stream time follows, and journeys start anew."
