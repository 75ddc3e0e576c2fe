"""Compares the tracker's arrivals with independent references, and with the ground truth of a simulation."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.datasets import DATA_DIRECTORY, DATASETS, downsample_pings, iter_batches
from benchmarks.stop_events import match_arrivals, run_tracker
from unbunch.replay.archive import Archive
from unbunch.replay.options import ReadOptions
from unbunch.sim.archives import write_archives
from unbunch.sim.history import simulate_history
from unbunch.streams.network_source import build_network
from unbunch.transit.inference.batch import infer_network
from unbunch.transit.inference.stop_table import STOP_LIST_SCHEMA
from unbunch.transit.pings import build_ping_table, build_table
from unbunch.transit.timestamps import to_seconds
from unbunch.transit.tracking.records import RUNNING

MATCH_S = 120


def compare_linkoping() -> pd.DataFrame:
    """Compare with the bus's on-board arrival events.

    It reports every second, so each interval is tried at every phase.
    """
    rows = pd.read_csv(DATA_DIRECTORY / "linkoping-203" / "bus203.csv").drop_duplicates(["timestamp", "event"])
    rows = rows.rename(columns={"longitude": "lat", "latitude": "lon"})  # the file has them swapped
    rows["arrival"] = (pd.to_datetime(rows.timestamp) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    rows = rows.assign(route="203", vehicle="5434", direction=rows.journey_number.astype(str))
    calls = rows[rows.event.isin(["ArrivedEvent", "PassedEvent"]) | (rows.event == "JourneyCompletedEvent")]
    calls = calls.drop_duplicates(["direction", "lat", "lon"]).assign(stop_id=lambda frame: frame.index.astype(str))
    calls = calls[(calls.event != "PassedEvent") | (calls.arrival.diff(-1).abs() > 5)]
    stops = build_table(
        STOP_LIST_SCHEMA,
        {"id": calls.stop_id.tolist(), **{c: calls[c].tolist() for c in ("route", "direction", "lat", "lon")}},
    )
    # A journey's first event is the driver signing on at the terminal.
    reference = calls[(calls.event == "ArrivedEvent") & (calls.direction == calls.direction.shift())]
    positions = rows[rows.event == "ObservedPositionEvent"]
    pings = build_ping_table(
        time=(positions.arrival * 1000).astype(int).tolist(),
        **{column: positions[column].tolist() for column in ("route", "vehicle", "direction", "lat", "lon")},
    )
    results = []
    for interval in (1, 6, 30, 60):
        errors = []
        for phase in range(interval):
            polled = downsample_pings(pings, interval, phase)
            events = run_tracker(polled, infer_network(polled, "Europe/Stockholm", stops))[1]
            errors.append(match_arrivals(reference, events, MATCH_S).error)
        error = pd.concat(errors)
        spread = (error - error.median()).abs()
        results.append(
            (interval, len(reference), error.notna().mean(), error.median(), spread.median(), spread.quantile(0.9))
        )
    return pd.DataFrame(results, columns=["interval_s", "arrivals", "found", "offset_s", "spread_s", "spread_p90_s"])


def match_muni_arrivals() -> pd.DataFrame:
    """Return OpenTransit's arrivals, each with the tracker's nearest one and the reason if they do not match."""
    muni = DATASETS["muni"]
    pings = muni.load_pings()
    network = build_network(lambda: iter_batches(pings), muni.timezone, stops=muni.stops)
    fixes, events = run_tracker(pings, network)
    rows = pd.read_csv(DATA_DIRECTORY / "muni-14" / "opentransit_arrivals.csv.gz", dtype={"SID": str, "VID": str})
    pairs = match_arrivals(
        rows.rename(columns={"VID": "vehicle", "SID": "stop_id"}).assign(arrival=rows.TIME / 1000), events
    )
    terminal_ids = {pattern.stops[end].id for pattern in network.patterns[:2] for end in (0, -1)}
    nearest_fixes = pd.merge_asof(
        pairs[["vehicle", "arrival"]],
        fixes.astype({"vehicle": str}),
        left_on="arrival",
        right_on="time",
        by="vehicle",
        direction="nearest",
    )
    reasons = {
        "matched": pairs.error.abs() <= MATCH_S,
        "at a terminal": pairs.stop_id.isin(terminal_ids),
        "the bus stood at the stop, or crept past it": pairs.arrival.between(
            pairs.our_arrival, pairs.our_departure + MATCH_S
        ),
        "the bus was on no run: off the route, resting, or not under way": nearest_fixes.phase != RUNNING,
        "same visit, timed more than 120 s apart": pairs.error.abs() <= 900,
    }
    return pairs.assign(reason=np.select(list(reasons.values()), list(reasons), "on a run, with no arrival there"))


def compare_muni() -> pd.DataFrame:
    pairs = match_muni_arrivals()
    error = pairs.error[pairs.reason == "matched"]
    table = pairs.reason.value_counts().to_frame("arrivals").assign(share=lambda frame: frame.arrivals / len(pairs))
    table.loc["matched", ["offset_s", "spread_s"]] = error.median(), (error - error.median()).abs().median()
    return table.reset_index()


def compare_hohhot(days: int = 2) -> pd.DataFrame:
    """Compare with the ground truth of simulated 6-second GPS with 10 m of noise, read from Hohhot's format."""
    history = simulate_history("hohhot", day_count=days, seed=7)
    truth = _convert_events(history.stop_events)
    results = []
    with tempfile.TemporaryDirectory() as directory:
        files = write_archives(history, Path(directory))
        with Archive([files.gps], ReadOptions(timezone=history.network.timezone)) as archive:
            pings = pa.concat_tables(batch.pings for batch in archive.iter_batches())
        for description, stops in (("stops and junctions", files.stops), ("nothing", None)):
            network = build_network(lambda: iter_batches(pings), history.network.timezone, stops=stops)
            pairs = match_arrivals(truth, run_tracker(pings, network)[1], MATCH_S)
            dwell = (pairs.our_dwell_s - (pairs.departure - pairs.arrival)).abs()
            arrival = pairs.error.abs()
            results.append(
                (
                    description,
                    len(pairs),
                    arrival.notna().mean(),
                    arrival.median(),
                    arrival.quantile(0.9),
                    dwell.notna().mean(),
                    dwell.median(),
                )
            )
    return pd.DataFrame(
        results, columns=["given", "visits", "found", "arrival_s", "arrival_p90_s", "with_dwell", "dwell_s"]
    )


def _convert_events(events: pa.Table) -> pd.DataFrame:
    return events.to_pandas().assign(**{name: to_seconds(events[name]) for name in ("arrival", "departure")})


if __name__ == "__main__":
    for comparison in (compare_linkoping, compare_muni, compare_hohhot):
        print(f"\n{comparison.__name__.removeprefix('compare_')}\n{comparison().round(4).to_string(index=False)}")
