"""Downsamples dense feeds to a poll every few minutes, and scores the imputed arrivals against the dense ones."""

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.datasets import DATASETS, downsample_pings, iter_batches
from benchmarks.stop_events import match_arrivals, run_tracker
from unbunch.streams.network_source import build_network
from unbunch.transit.pings import ServiceStatus
from unbunch.transit.timestamps import to_seconds

NEAR_STOP_M = 25
STOPPED_MPS = 1.0
SAME_VISIT_S = 1200


def compare_with_dense(pings: pa.Table, timezone: str, minutes: float) -> dict[str, float]:
    """Score the arrivals from one poll every `minutes`.

    The sparse run infers its network from the sparse pings only.
    """
    dense = run_tracker(pings, build_network(lambda: iter_batches(pings), timezone))[1]
    dense = dense[dense.method.isin(["observed", "interpolated"])]
    sparse = downsample_pings(pings, minutes * 60)
    fixes, events = run_tracker(sparse, build_network(lambda: iter_batches(sparse), timezone))

    all_pairs = match_arrivals(dense, events[events.method != "origin"], SAME_VISIT_S)
    bracketed = all_pairs.dropna(subset="our_first_after")
    labels = _compute_published_labels(sparse, pings).merge(
        fixes.merge(events[["journey", "visit", "arrival"]])[["ping", "stop_id", "arrival"]], "left", on="ping"
    )
    # Each ping's label is for the stop that it names, which the bus may have reached a moment ago.
    labelled_visits = labels.assign(stop_id=labels.next_stop, arrival=labels.time)[
        ["vehicle", "stop_id", "arrival", "published"]
    ]
    truth = match_arrivals(labelled_visits, dense, SAME_VISIT_S).dropna(subset=["our_arrival", "published"])
    scored = match_arrivals(
        truth.assign(arrival=truth.our_arrival)[[*labelled_visits.columns]], events, SAME_VISIT_S
    ).dropna(subset="error")
    error_s, published_error_s = scored.error.abs().mean(), (scored.published - scored.arrival).abs().mean()
    all_error_s = bracketed.error.abs().mean()
    all_published_error_s = (bracketed.our_first_after - bracketed.arrival).abs().mean()
    return {
        "labels": len(scored),
        "ours_s": error_s,
        "published_s": published_error_s,
        "ratio": error_s / published_error_s,
        "visits_found": all_pairs.error.notna().mean(),
        "all_ours_s": all_error_s,
        "all_published_s": all_published_error_s,
        "all_ratio": all_error_s / all_published_error_s,
        "kept_ours": labels.arrival.notna().mean(),
        "kept_published": labels.published.notna().mean(),
        "kept_speed_drop": labels.speed_drop.mean(),
    }


def _compute_published_labels(sparse: pa.Table, dense: pa.Table) -> pd.DataFrame:
    """Return, for each ping in service, the published label, and whether the speed-drop heuristic would give one.

    The published label is the time of the vehicle's next ping that day to name another stop. The heuristic
    needs a ping that shows the bus standing at the stop; it is given the speed from the dense feed.
    """
    speeds = _convert_pings(dense)
    step = speeds.groupby(["vehicle", "next_stop"])[["distance", "time"]].diff()
    speeds = speeds.assign(speed=(step.distance / step.time).abs())[["vehicle", "time", "speed"]]
    rows = (
        _convert_pings(sparse)
        .merge(speeds.drop_duplicates(["vehicle", "time"]), "left")
        .sort_values(["vehicle", "time"])
    )
    is_new_day = (rows.vehicle != rows.vehicle.shift()) | (rows.time.diff() > 4 * 3600)
    visit = (is_new_day | (rows.next_stop != rows.next_stop.shift())).cumsum()
    starts = rows.time.where(~is_new_day).groupby(visit).head(1).set_axis(visit.unique())
    is_stopped = (rows.distance <= NEAR_STOP_M) & (rows.speed < STOPPED_MPS)
    rows = rows.assign(published=(visit + 1).map(starts), speed_drop=is_stopped.groupby(visit).transform("any"))
    return rows[rows.status != ServiceStatus.LAYOVER]


def _convert_pings(pings: pa.Table) -> pd.DataFrame:
    columns = pings.select(["vehicle", "next_stop", "status"]).to_pandas()
    distance = pings["distance_to_stop"].to_numpy()
    return columns.assign(ping=np.arange(len(pings)), time=to_seconds(pings["time"]), distance=distance)


if __name__ == "__main__":
    results = {
        (name, minutes): compare_with_dense(DATASETS[name].load_pings(), DATASETS[name].timezone, minutes)
        for name in ("beijing", "m1-full-route", "m1")
        for minutes in (5, 10)
    }
    print(pd.DataFrame(results).T.round(3).to_string())
