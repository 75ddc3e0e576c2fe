"""The report of `unbunch inspect`: an archive's contents, and how its files are parsed."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from ..transit.arrow import pc
from ..transit.pings import PING_SCHEMA, ServiceStatus
from ..transit.timestamps import to_seconds
from .archive import Archive
from .rejection_check import RejectionCheck
from .tables.cells import encode_values

MAX_INTERVAL_S = 3600  # a longer interval means that the vehicle went off duty
MIN_FEED_GAP_S = 1200.0  # with no ping from any vehicle
VEHICLE_KEY_COLUMNS = ["operator", "route", "vehicle"]
POSITION_COLUMNS = ["lat", "lon", "next_stop", "distance_to_stop"]
INTERVAL_COLUMNS = [*VEHICLE_KEY_COLUMNS, "time", *POSITION_COLUMNS]
NAME_COLUMNS = ["route", "next_stop_name", "next_stop", "vehicle", "direction", "operator"]
MAX_EXAMPLE_COUNT = 3  # of names in each column
OPTIONAL_COLUMNS = [
    name for name in PING_SCHEMA.names if name not in ("time", "received", "route", "vehicle", "source", "row")
]


def inspect_archive(archive: Archive) -> dict[str, Any]:
    """Return the JSON-serializable report on `archive`."""
    contents, intervals, examples = _ContentStatistics(), _IntervalStatistics(), {}
    rejection_check = RejectionCheck()
    for batch in archive.iter_batches(size=1 << 20):
        for reason in pc.unique(batch.rejected["reason"]).to_pylist():
            row = pc.index(batch.rejected["reason"], reason).as_py()
            examples.setdefault(reason, batch.rejected.slice(row, 1).drop_columns("reason").to_pylist()[0])
        if len(batch.pings):
            contents.add_pings(batch.pings)
            intervals.add_pings(batch.pings)
            rejection_check.add_batch(batch)

    def format_local_time(seconds: float) -> str | None:
        zone = ZoneInfo(archive.timezone)
        return datetime.fromtimestamp(seconds, zone).isoformat(" ", "seconds") if np.isfinite(seconds) else None

    poll_count, fix_count = intervals.poll_histogram.sum(), intervals.fix_histogram.sum()
    return {
        "formats": [vars(file_format) for file_format in archive.formats],
        "timezone": archive.timezone,
        "read": archive.row_count,
        "pings": contents.ping_count,
        "duplicate": intervals.duplicate_count,
        "off_duty": contents.off_duty_count,
        "rejected": dict(archive.rejected_counts.most_common()),
        "examples": examples,
        "start": format_local_time(archive.start_time),
        "end": format_local_time(archive.end_time),
        "vehicles": contents.count_vehicles(),
        "routes": contents.list_routes(),
        "filled": {
            name: round(count / contents.ping_count, 4) for name, count in contents.non_null_counts.items() if count
        },
        "poll_interval_s": _compute_median(intervals.poll_histogram),
        "fix_interval_s": _compute_median(intervals.fix_histogram),
        "repeated_share": round(1 - fix_count / poll_count, 3) if poll_count else None,
        "silences": [
            {"start": format_local_time(start), "seconds": round(gap_s)} for start, gap_s in intervals.feed_gaps
        ],
        "non_ascii_names": contents.non_ascii_names,
        "problems": [*rejection_check.list_problems(archive.rejected_counts, format_local_time), *archive.notices],
    }


class _ContentStatistics:
    """Ping, route, vehicle and column counts."""

    def __init__(self) -> None:
        self.ping_count = self.off_duty_count = 0
        self.non_null_counts: Counter[str] = Counter()
        self.route_ping_counts: Counter[tuple[str, str]] = Counter()
        self.route_vehicles: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.non_ascii_names: dict[str, list[str]] = {}  # by column: they show whether the encoding is right

    def add_pings(self, pings: pa.Table) -> None:
        self.ping_count += len(pings)
        self.off_duty_count += pc.sum(pc.equal(pings["status"], int(ServiceStatus.OFF_DUTY))).as_py() or 0
        self.non_null_counts.update({name: len(pings) - pings[name].null_count for name in OPTIONAL_COLUMNS})
        for column in NAME_COLUMNS:
            names = pc.unique(pings[column])
            if examples := names.filter(pc.invert(pc.string_is_ascii(names))).to_pylist():
                examples += self.non_ascii_names.get(column, [])
                self.non_ascii_names[column] = sorted(set(examples))[:MAX_EXAMPLE_COUNT]
        for group in pings.group_by(VEHICLE_KEY_COLUMNS).aggregate([([], "count_all")]).to_pylist():
            route = group["operator"] or "", group["route"]
            self.route_ping_counts[route] += group["count_all"]
            self.route_vehicles[route].add(group["vehicle"])

    def count_vehicles(self) -> int:
        return len({(operator, name) for (operator, _), names in self.route_vehicles.items() for name in names})

    def list_routes(self) -> list[dict[str, str | int]]:
        """Return each route's ping and vehicle counts, in descending order of pings."""
        return [
            {"operator": key[0], "route": key[1], "pings": ping_count, "vehicles": len(self.route_vehicles[key])}
            for key, ping_count in sorted(self.route_ping_counts.items(), key=lambda item: (-item[1], item[0]))
        ]


class _IntervalStatistics:
    """Intervals between a vehicle's pings (polls) and between its changes of position (fixes), in 1 s bins."""

    def __init__(self) -> None:
        self.duplicate_count = 0
        self.poll_histogram, self.fix_histogram = np.zeros(MAX_INTERVAL_S, int), np.zeros(MAX_INTERVAL_S, int)
        self.feed_gaps: list[tuple[float, float]] = []
        self._last_received_at = np.inf
        self._last_pings = PING_SCHEMA.empty_table().select(INTERVAL_COLUMNS)  # of each vehicle, from earlier batches

    def add_pings(self, pings: pa.Table) -> None:
        received_at = np.r_[self._last_received_at, to_seconds(pings["received"])]
        self.feed_gaps += [
            (received_at[index], received_at[index + 1] - received_at[index])
            for index in np.flatnonzero(np.diff(received_at) > MIN_FEED_GAP_S)
        ]
        self._last_received_at = received_at[-1]

        pings = pa.concat_tables([self._last_pings, pings.select(INTERVAL_COLUMNS)]).combine_chunks()
        names = [pings[name].fill_null("") for name in VEHICLE_KEY_COLUMNS]
        vehicle, time = encode_values(pc.binary_join_element_wise(*names, "\n")), to_seconds(pings["time"])
        order = np.lexsort((time, vehicle))
        is_same_vehicle, intervals_s = np.diff(vehicle[order]) == 0, np.diff(time[order])
        self._last_pings = pings.take(order[np.r_[~is_same_vehicle, True]])
        self.duplicate_count += int((is_same_vehicle & (intervals_s == 0)).sum())
        self.poll_histogram += _compute_histogram(intervals_s[is_same_vehicle & (intervals_s > 0)])

        has_moved = np.logical_or.reduce([np.diff(encode_values(pings[name])[order]) != 0 for name in POSITION_COLUMNS])
        fix_rows = order[np.r_[True, ~is_same_vehicle | (has_moved & (intervals_s > 0))]]
        self.fix_histogram += _compute_histogram(np.diff(time[fix_rows])[np.diff(vehicle[fix_rows]) == 0])


def _compute_histogram(seconds: np.ndarray) -> np.ndarray:
    return np.bincount(np.rint(seconds[seconds < MAX_INTERVAL_S - 1]).astype(int), minlength=MAX_INTERVAL_S)


def _compute_median(histogram: np.ndarray) -> int | None:
    return int(np.searchsorted(histogram.cumsum(), histogram.sum() / 2)) if histogram.any() else None
