"""Runs the tracker alone, and pairs its stop events with reference arrivals."""

import numpy as np
import pandas as pd
import pyarrow as pa

from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network
from unbunch.transit.pings import Batch
from unbunch.transit.settings import TrackingSettings
from unbunch.transit.tracking.records import METHOD_NAMES
from unbunch.transit.tracking.tracker import Tracker


def run_tracker(pings: pa.Table, network: Network) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the fixes and the stop events, with ids for vehicles and stops. Times are epoch seconds."""
    tracking = Tracker(TrackingSettings()).process_batch(Batch(pings, 1e12), NetworkIndex(network))
    stops = [(pattern.route, pattern.direction, s.id) for pattern in network.patterns for s in pattern.stops]
    names = np.array([*stops, ("", "", "")], object)
    vehicles = np.array(tracking.vehicle_ids.to_pylist(), object)
    fixes, events = (
        pd.DataFrame(rows).assign(
            vehicle=vehicles[rows["vehicle"]],
            **dict(zip(("route", "direction", "stop_id"), names[rows["stop"]].T, strict=True)),
        )
        for rows in (tracking.fixes, tracking.stop_events)
    )
    return fixes, events.assign(method=np.array(METHOD_NAMES)[events.method])


def match_arrivals(reference: pd.DataFrame, events: pd.DataFrame, tolerance_s: float = np.inf) -> pd.DataFrame:
    """Pair each `reference` arrival with the nearest of `events` for its vehicle and stop, in columns named `our_*`."""
    keys = ["vehicle", "stop_id"]
    events = events.rename(columns=lambda name: name if name in keys else f"our_{name}")
    pairs = pd.merge_asof(
        reference.astype(dict.fromkeys(keys, str)).dropna(subset="arrival").sort_values("arrival"),
        events.astype(dict.fromkeys(keys, str)).sort_values("our_arrival"),
        left_on="arrival",
        right_on="our_arrival",
        by=keys,
        direction="nearest",
        tolerance=tolerance_s,
    )
    return pairs.assign(error=pairs.our_arrival - pairs.arrival)
