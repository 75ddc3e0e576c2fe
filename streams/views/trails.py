"""Each bus's positions in the last hour, for time-distance charts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...transit.jit import compile_kernel
from ...transit.records import Float32, Float64, Int32, Int64, Record, Rows
from ...transit.state import State
from ...transit.tracking.records import STARTING, Fix
from ..engine import BatchResult
from .buses import compute_gap_ratios

RETENTION_S = 3600.0
SAMPLE_INTERVAL_S = 20.0  # at most one point per bus in each interval
PAGE_SIZE = 16_384  # points; expired pages are dropped as a unit, so no point is ever copied


class TrailPoint(Record):
    """One sampled position of a bus."""

    time: Float64
    journey: Int64
    pattern: Int32
    position: Float32
    gap_ratio: Float32


class TrailPage(NamedTuple):
    """Points are only appended, so a slice of the used rows never changes."""

    points: Rows[TrailPoint]
    routes: np.ndarray  # separate from `points` for a fast search by route


@compile_kernel
def _append_points(
    page: TrailPage,
    count: int,
    last_intervals: np.ndarray,
    fixes: Rows[Fix],
    gap_ratios: np.ndarray,
    start: int,
    min_time: float,
) -> tuple[int, int]:
    """Append points to `page` until it is full. Return its new point count and the index of the next fix."""
    for index in range(start, len(fixes)):
        fix = fixes[index]
        interval = fix.located_at // SAMPLE_INTERVAL_S
        if fix.phase < STARTING or fix.located_at <= min_time or last_intervals[fix.vehicle] == interval:
            continue
        if count == len(page.points):
            return count, index
        page.routes[count], last_intervals[fix.vehicle] = fix.route, interval
        point = page.points[count]
        point.time, point.journey = fix.located_at, fix.journey
        point.pattern, point.position = fix.pattern, fix.position
        point.gap_ratio = gap_ratios[index]
        count += 1
    return count, len(fixes)


def _create_empty_page() -> TrailPage:
    return TrailPage(TrailPoint.create_rows(PAGE_SIZE), np.zeros(PAGE_SIZE, np.int32))


class Trails:
    def __init__(self) -> None:
        self._pages, self._point_count = [_create_empty_page()], 0
        self._state = State(last_intervals=np.zeros(1))  # the sample interval of each vehicle slot's latest point

    def add_result(self, result: BatchResult, stream_time: float) -> None:
        fixes, situations, fix_index = result.tracking.fixes, result.control.situations, 0
        gap_ratios = compute_gap_ratios(situations["gap_ahead_s"], situations["nominal_s"])
        last_intervals = self._state.get_rows("last_intervals", len(result.tracking.vehicle_ids))
        min_time = stream_time - RETENTION_S
        while True:
            self._point_count, fix_index = _append_points(
                self._pages[-1], self._point_count, last_intervals, fixes, gap_ratios, fix_index, min_time
            )
            if fix_index == len(fixes):
                return
            while self._pages and self._pages[0].points["time"].max() <= min_time:
                del self._pages[0]
            self._pages, self._point_count = [*self._pages, _create_empty_page()], 0

    def get_pages(self) -> list[TrailPage]:
        """Return views of the points so far, which later results do not change."""
        points, routes = self._pages[-1]
        return [*self._pages[:-1], TrailPage(points[: self._point_count], routes[: self._point_count])]


def get_route_points(pages: Sequence[TrailPage], route: int, stream_time: float) -> np.ndarray:
    """Return the points of `route` in the hour before `stream_time`, sorted by journey and then by time."""
    page_points = [page.points.take(np.flatnonzero(page.routes == route)) for page in pages]
    points = np.concatenate(page_points, dtype=TrailPoint.dtype)
    points = points[points["time"] > stream_time - RETENTION_S]
    return points[np.lexsort((points["time"], points["journey"]))]
