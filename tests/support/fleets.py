"""Synthetic fleets on known routes, as input for network inference."""

import numpy as np
import pandas as pd

from tests.support.synthetic import merge_pings
from unbunch.transit.inference.batch import infer_network
from unbunch.transit.inference.stop_table import STOP_LIST_SCHEMA
from unbunch.transit.network.model import METRES_PER_DEGREE
from unbunch.transit.pings import build_table

SPEED_MPS = 8.0
DWELL_S = 20.0


def simulate_buses(stops, count=12, interval_s=20, name="bus", noise=0.0, dwells=None, corners=(), seed=0, **labels):
    """Return the pings of `count` buses that serve `stops`, each (id, x, y).

    An id in `corners` is only a road vertex.
    """
    random = np.random.default_rng(seed)
    ids, points = np.array([stop[0] for stop in stops]), np.array([complex(*stop[1:]) for stop in stops])
    offsets = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])
    is_stop = ~np.isin(ids, list(corners))
    dwell_s = np.array([(dwells or {}).get(stop, DWELL_S) for stop in ids]) * is_stop
    fleet = []
    for index in range(count):
        driving_s = np.diff(offsets, prepend=0) / SPEED_MPS * random.uniform(0.8, 1.2, len(ids))
        event_times = np.cumsum(np.stack([driving_s, dwell_s], axis=1).ravel())
        times = np.arange(random.uniform(0, min(interval_s, event_times[-1])), event_times[-1], interval_s)
        positions = np.interp(times, event_times, np.repeat(offsets, 2))
        next_stops = np.searchsorted(offsets[is_stop], positions - 1e-6)
        ping_points = np.interp(positions, offsets, points) + random.normal(0, noise, (len(times), 2)) @ [1, 1j]
        columns = {"time": times + 600 * index, "route": "1", "vehicle": f"{name}{index}"}
        columns |= {"lat": ping_points.imag / METRES_PER_DEGREE, "lon": ping_points.real / METRES_PER_DEGREE}
        columns |= {"next_stop": ids[is_stop][next_stops], "distance_to_stop": offsets[is_stop][next_stops] - positions}
        fleet.append(pd.DataFrame(columns | labels))
    return pd.concat(fleet)


def make_stop_row(names, spacing=400, x=0, y=0):
    return [(name, x + spacing * index, y) for index, name in enumerate(names)]


def make_stop_circle(names, radius=1500):
    angles = 2 * np.pi * np.arange(len(names)) / len(names)
    return list(zip(names, radius * np.cos(angles), radius * np.sin(angles), strict=True))


def drop_positions(fleet):
    return fleet.drop(columns=["lat", "lon"])


def drop_next_stops(fleet):
    return fleet.drop(columns=["next_stop", "distance_to_stop"])


def make_stop_list(stops, **columns):
    ids, x, y = zip(*stops, strict=True)
    lat, lon = np.array([y, x]) / METRES_PER_DEGREE
    filled = {name: [value] * len(ids) if isinstance(value, str) else value for name, value in columns.items()}
    return build_table(STOP_LIST_SCHEMA, {"id": list(ids), "lat": lat, "lon": lon, **filled})


def infer_patterns(*fleets, stops=None):
    return infer_network(merge_pings(*fleets), "UTC", stops).patterns


def join_stop_ids(patterns):
    return sorted("".join(stop.id for stop in pattern.stops) for pattern in patterns)


def to_points(geometry):
    """Return a path's vertices or a stop's position as complex points in metres."""
    return (geometry.lon + 1j * geometry.lat) * METRES_PER_DEGREE
