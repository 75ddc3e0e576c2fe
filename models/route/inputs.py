"""The route model's input: a row for each bus, and a row for each link ahead of it.

Every feature is scaled to about ±1, and is zero if unknown. Stored models depend on the field order. The leading
fields are *signals*: log ratios to history that scale a link's time linearly.
"""

from typing import NamedTuple

import numpy as np

from ...transit.records import Float32, Record


class BusFeatures(Record):
    short_pace: Float32  # the vehicle's pace over its last links
    medium_pace: Float32  # over its last twenty minutes
    long_pace: Float32  # over its last few trips
    route_trend: Float32  # the direction's short-term level, relative to `route_level`
    route_level: Float32
    route_deviation: Float32  # the magnitude of `route_level`
    journey_delay: Float32
    gap_ahead: Float32
    mean_gap: Float32
    gap_behind: Float32
    load: Float32
    is_running: Float32
    position: Float32
    link_delay: Float32
    since_arrival: Float32
    remaining_ratio: Float32
    distance: Float32
    usual_remaining: Float32
    at_stop: Float32
    stationary_time: Float32
    speed: Float32
    progress: Float32  # since the previous fix
    trail_progress: Float32  # since the oldest fix of the trail
    fix_age: Float32
    latency: Float32
    feed_eta: Float32
    has_feed_eta: Float32
    has_load: Float32


class LinkFeatures(Record):
    long_term: Float32
    medium_term: Float32
    short_term: Float32
    last_residual: Float32  # of the latest bus, after those three
    in_progress: Float32  # from the buses that are on the link now
    upstream: Float32
    downstream: Float32
    narrow_offset: Float32
    skew: Float32
    history_trend: Float32  # the typical time when the bus gets there, relative to the previous time slot
    age: Float32
    length: Float32
    slowness: Float32
    congestion: Float32
    position: Float32
    log_stddev: Float32
    persistence: Float32
    bus_count: Float32
    has_no_history: Float32
    is_next: Float32
    horizon: Float32
    nearness: Float32
    is_following: Float32
    gap: Float32
    leader_gap: Float32
    earliness: Float32
    scheduled_excess: Float32
    is_unknown: Float32  # to the model


# The weight of each signal before training.
BUS_SIGNAL_WEIGHTS = (0.0, 0.1, 0.5, 0.2, 1.0)
LINK_SIGNAL_WEIGHTS = (1.0, 0.9, 0.05, 0.0, 0.3, 0.05, 0.05, 0.3, 0.9, 0.0)
FEATURE_COUNT = len(BusFeatures.dtype.names or ())
assert LinkFeatures.dtype.itemsize == BusFeatures.dtype.itemsize


class RouteInputs(NamedTuple):
    buses: np.ndarray  # [bus, field of BusFeatures]
    lag_s: np.ndarray  # from when the bus was at its position to the time of its ping
    link_counts: np.ndarray
    links: np.ndarray  # [link, field of LinkFeatures]
    base_s: np.ndarray  # the historical time of each link, or of its remainder

    @classmethod
    def allocate_rows(cls, link_counts: np.ndarray) -> "RouteInputs":
        buses, links = (np.empty((count, FEATURE_COUNT), "f4") for count in (len(link_counts), link_counts.sum()))
        return cls(buses, np.empty(len(buses), "f4"), link_counts, links, np.empty(len(links), "f4"))
