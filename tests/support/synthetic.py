"""Small synthetic networks and pings on a plane in metres, for tests that need known expected values."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa

from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.sinks.tables import TABLE_BUILDERS
from unbunch.transit.network.model import METRES_PER_DEGREE, PACE_STEP_M, Network, Pattern, PatternPath, Stop
from unbunch.transit.pings import Batch, build_ping_table
from unbunch.transit.timestamps import to_seconds

NOON = 1_700_049_600.0


def _accumulate_lengths(points):
    return np.concatenate(([0], np.cumsum(np.hypot(*np.diff(np.array(points, float), axis=0).T))))


def build_pattern(points, stops, direction="out", id=None, ring=False, route="1", **fields):
    """Return a pattern through `points`, with `stops` as (id, metres along it) and a usual speed of 10 m/s."""
    x, y = np.array(points, float).T / METRES_PER_DEGREE
    offsets = _accumulate_lengths(points)
    return Pattern(
        route=route,
        direction=direction,
        id=id or direction,
        stops=tuple(Stop(name) for name, _ in stops),
        offsets=np.array([offset for _, offset in stops], float),
        lap_m=offsets[-1] if ring else 0.0,
        path=PatternPath(y, x, offsets),
        pace=np.full(int(offsets[-1] / PACE_STEP_M) + 5, PACE_STEP_M / 10),
        **fields,
    )


def build_street(stops="ABCDEFG", spacing=500, **fields):
    """Return the outbound and inbound patterns of a route along the x axis."""
    end = spacing * (len(stops) - 1)
    outbound_stops = [(name, spacing * index) for index, name in enumerate(stops)]
    inbound_stops = [(name.lower(), end - offset) for name, offset in reversed(outbound_stops)]
    return (
        build_pattern([(0, 0), (end, 0)], outbound_stops, "out", **fields),
        build_pattern([(end, 10), (0, 10)], inbound_stops, "back", **fields),
    )


def make_gps_pings(waypoints, interval_s=10, vehicle="bus", **columns):
    """Return a ping every `interval_s` for a bus that passes through `waypoints`: (seconds, x) or (seconds, x, y)."""
    waypoint_times, x, y = np.array([(*waypoint, 0)[:3] for waypoint in waypoints], float).T
    times = np.arange(waypoint_times[0], waypoint_times[-1] + 1e-6, interval_s)
    lon, lat = (np.interp(times, waypoint_times, axis) / METRES_PER_DEGREE for axis in (x, y))
    return pd.DataFrame({"time": times, "route": "1", "vehicle": vehicle, "lat": lat, "lon": lon, **columns})


def make_path_pings(points, start=0, speed=10, **columns):
    """Return the pings of a bus that follows `points` at a constant `speed` in m/s."""
    waypoints = [
        (start + metres / speed, *point) for metres, point in zip(_accumulate_lengths(points), points, strict=True)
    ]
    return make_gps_pings(waypoints, **columns)


def make_siri_pings(calls, vehicle="bus", **columns):
    """Return pings from `calls`, each of which is (seconds, next stop, metres to it)."""
    rows = pd.DataFrame(calls, columns=["time", "next_stop", "distance_to_stop"])
    return rows.assign(**{"route": "1", "vehicle": vehicle, **columns})


def merge_pings(*buses):
    """Merge the ping DataFrames `buses` into one ping table in `received` order, with times counted from NOON."""
    rows = pd.concat(buses, ignore_index=True)
    rows["received"] = rows.get("received", rows.time).fillna(rows.time)
    rows = rows.sort_values("received", kind="stable")
    for name in ("time", "received"):
        rows[name] = np.rint((rows[name] + NOON) * 1000).astype(np.int64)
    return build_ping_table(**{name: pa.array(rows[name]) for name in rows})


def split_batches(pings, ends):
    """Split `pings` into batches that end before each of the rows `ends`, and at the last row."""
    edges = sorted({0, *ends, len(pings)})
    received = to_seconds(pings["received"])
    return [Batch(pings[start:end], received[end - 1]) for start, end in itertools.pairwise(edges)]


def collect_outputs(results, origin=0.0):
    """Return the output tables of `results` as DataFrames, with times in seconds from `origin`."""
    outputs = {}
    for name, build in TABLE_BUILDERS.items():
        rows = pa.concat_tables([build(result) for result in results])
        outputs[name] = pd.DataFrame(
            {
                field.name: to_seconds(rows[field.name]) - origin
                if pa.types.is_timestamp(field.type)
                else rows[field.name].cast(getattr(field.type, "value_type", field.type)).to_pandas()
                for field in rows.schema
            }
        )
    return SimpleNamespace(**outputs, duplicates=sum(result.tracking.duplicate_count for result in results))


def run_engine(patterns, *buses, settings=None):
    """Run the pings of `buses` through an engine on `patterns`, and return the output tables."""
    engine = Engine(Network(tuple(patterns)), settings)
    batches = [*split_batches(merge_pings(*buses), []), END_OF_FEED]
    return collect_outputs([engine.process_batch(batch) for batch in batches], NOON)
