"""The stream time of a live feed, which follows the fleet's fix times and advances between responses."""

import time
from collections.abc import Callable

import numpy as np

from ...transit.fleet_time import MAX_DELAY_S, MIN_FLEET_RATIO, count_usable_fixes, estimate_fleet_time
from ...transit.settings import TrackingSettings
from ...transit.tracking.validation import MAX_CLOCK_SKEW_S

MAX_ZONE_OFFSET_S = 86_400.0  # a first response may be this far ahead if read in the wrong time zone
MIN_FLEET_SIZE = 3
MAX_CONFIRMATION_COUNT = 16


class FeedClock:
    """Stream time is the response's timestamp, unless that would cause most new fixes to be rejected.

    A change of more than MAX_CLOCK_SKEW_S is a *step*. The fix times must support it, and either the wall clock or the
    next response must confirm it.
    """

    def __init__(
        self,
        stale_s: float = TrackingSettings.stale_s,
        monotonic: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self._stale_s, self._monotonic, self._wall = stale_s, monotonic, wall
        self._last_read_time = self._accepted_time = -np.inf
        self._offset_s = -np.inf  # stream time minus monotonic time
        self._has_response = False
        self._response_time, self._fix_times = np.nan, np.zeros(0)  # of the previous response
        self._fleet_time = np.nan  # the latest that agreed with stream time
        self._max_fleet_size = 0  # the maximum count of usable fixes in one response
        self._pending_steps: list[tuple[float, float]] = []  # (proposed time, monotonic time)
        self._confirmation_count = 2  # consecutive responses that a step requires

    def resume_time(self, stream_time: float) -> None:
        """Continue from the `stream_time` at which an earlier run stopped. Call before the first response."""
        self._last_read_time = self._accepted_time = stream_time
        self._offset_s = stream_time - self._monotonic()

    @property
    def is_set(self) -> bool:
        return self._offset_s > -np.inf

    @property
    def estimated_time(self) -> float:
        """The current stream time, or the wall clock's until a response has set it."""
        return self._offset_s + self._monotonic() if self.is_set else self._wall()

    def read_time(self) -> float:
        """Return stream time, rounded to milliseconds. It increases at every call, except after a step back."""
        # A response is received at exactly its timestamp, so results do not depend on decoding time.
        now = self._accepted_time if self._accepted_time > self._last_read_time else self.estimated_time
        self._last_read_time = round(max(now, self._last_read_time + 0.001), 3)
        return float(self._last_read_time)

    def observe_response(self, response_time: float, fix_times: np.ndarray) -> float:
        """Update stream time from `response_time` (NaN if none). Return the step in seconds, or 0."""
        # Ignore repeated fixes and timestamps: a frozen feed must not stop stream time.
        new_fix_times = fix_times[~np.isin(fix_times, self._fix_times)]
        new_response_time = np.nan if response_time == self._response_time else response_time
        self._response_time, self._fix_times = response_time, fix_times if len(fix_times) else self._fix_times
        fleet_time = estimate_fleet_time(new_fix_times, self._stale_s)
        if np.isnan(new_response_time) and np.isnan(fleet_time):
            return 0.0
        current_time = self._offset_s + self._monotonic()
        if not self._has_response:
            self._has_response = True
            if (first_time := self._choose_first_time(response_time, fleet_time, fix_times)) > current_time:
                self._accept_time(first_time, fleet_time)
                return 0.0
        self._max_fleet_size = max(self._max_fleet_size, self._count_usable_fixes(fix_times, current_time))
        is_minority = self._count_usable_fixes(fix_times, fleet_time) < MIN_FLEET_RATIO * self._max_fleet_size
        if is_minority and self._matches_wall_clock(current_time) and not self._matches_wall_clock(fleet_time):
            fleet_time = np.nan  # at night, the only buses that still report may be those with wrong clocks
        for candidate in self._list_candidates(new_response_time, fleet_time, new_fix_times):
            min_time = max(self._accepted_time - MAX_CLOCK_SKEW_S, current_time - self._stale_s)
            if min_time <= candidate <= current_time + MAX_CLOCK_SKEW_S:
                self._accept_time(candidate, fleet_time)
                return 0.0
            if self._is_step_supported(candidate, current_time, fleet_time, fix_times):
                return self._apply_step_if_confirmed(candidate, current_time, fleet_time)
        return 0.0

    def _count_usable_fixes(self, fix_times: np.ndarray, received_at: float) -> int:
        return count_usable_fixes(fix_times, received_at, self._stale_s)

    def _matches_wall_clock(self, timestamp: float) -> bool:
        return abs(timestamp - self._wall()) <= MAX_CLOCK_SKEW_S

    def _choose_first_time(self, response_time: float, fleet_time: float, fix_times: np.ndarray) -> float:
        if self._matches_wall_clock(response_time) and not fleet_time > response_time + MAX_CLOCK_SKEW_S:
            return response_time  # at night a feed may list nothing but parked buses with old fixes
        response_votes = 2 * self._count_usable_fixes(fix_times, response_time)
        first_time = fleet_time if self._count_usable_fixes(fix_times, fleet_time) > response_votes else response_time
        is_implausible = first_time > self._wall() + MAX_ZONE_OFFSET_S
        if is_implausible and self._count_usable_fixes(fix_times, first_time) < MIN_FLEET_SIZE:
            return self._wall()
        return first_time

    def _list_candidates(self, response_time: float, fleet_time: float, new_fix_times: np.ndarray) -> list[float]:
        """Return candidate stream times, best first. One vehicle does not overrule `response_time`."""
        response_votes = 2 * self._count_usable_fixes(new_fix_times, response_time) + 1
        is_overruled = self._count_usable_fixes(new_fix_times, fleet_time) > response_votes
        # Fixes that lag a correct response time, without stepping back, really are late: advice must stop.
        is_delayed = (
            self._matches_wall_clock(response_time)
            and not fleet_time < self._fleet_time
            and 0 < response_time - fleet_time < MAX_DELAY_S
        )
        candidates = [fleet_time] if is_overruled and not is_delayed else [response_time, fleet_time]
        return [candidate for candidate in candidates if not np.isnan(candidate)]

    def _is_step_supported(
        self, candidate: float, current_time: float, fleet_time: float, fix_times: np.ndarray
    ) -> bool:
        candidate_votes = self._count_usable_fixes(fix_times, candidate)
        current_votes = self._count_usable_fixes(fix_times, current_time)
        if candidate > current_time:
            return candidate_votes > current_votes or current_votes == 0
        # A step back ends every journey, so it requires new fixes that would be rejected as stale or late.
        has_stepped_back = fleet_time < self._fleet_time - MAX_CLOCK_SKEW_S and candidate_votes >= current_votes
        is_near_fleet = abs(candidate - fleet_time) <= self._stale_s
        return is_near_fleet and (candidate_votes > 2 * current_votes or has_stepped_back)

    def _apply_step_if_confirmed(self, candidate: float, current_time: float, fleet_time: float) -> float:
        """Step to `candidate` if the wall clock or enough responses confirm it. Return the step in seconds, or 0."""
        now = self._monotonic()
        if self._pending_steps:
            proposed_time, proposed_at = self._pending_steps[-1]
            if not proposed_time < candidate <= proposed_time + now - proposed_at + self._stale_s:
                self._pending_steps.clear()
        self._pending_steps.append((candidate, now))
        is_catching_up = current_time < candidate <= self._wall()
        is_confirmed = len(self._pending_steps) >= self._confirmation_count
        if not (is_confirmed or is_catching_up or self._matches_wall_clock(candidate)):
            return 0.0
        if candidate < current_time:
            self._last_read_time = self._accepted_time = -np.inf
            # A lagging server behind a load balancer must not end the journeys repeatedly.
            self._confirmation_count = min(2 * self._confirmation_count, MAX_CONFIRMATION_COUNT)
        self._pending_steps.clear()
        self._accept_time(candidate, fleet_time)
        return candidate - current_time

    def _accept_time(self, timestamp: float, fleet_time: float) -> None:
        if timestamp > self._accepted_time:
            self._accepted_time, self._offset_s = timestamp, timestamp - self._monotonic()
        if self._count_usable_fixes(np.array([fleet_time]), timestamp):
            self._fleet_time = fleet_time
            self._pending_steps.clear()
