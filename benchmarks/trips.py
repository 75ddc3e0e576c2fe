"""Trip assignment and published predictions, untrained: `python -m benchmarks.trips vilnius wmata muni kingston`."""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.datasets import DATA_DIRECTORY, DATASETS, iter_batches
from benchmarks.etas import create_passes, load_test_split
from unbunch.cli.score_tables import print_rider_view
from unbunch.models.evaluation.rider_queries import MAX_FIX_AGE_S
from unbunch.models.evaluation.rider_scores import RiderScorer
from unbunch.models.evaluation.scores import FALLBACK_NAME
from unbunch.models.names import get_node_names
from unbunch.streams.training.passes import ArchivePasses
from unbunch.transit.forecast.records import TripEtas
from unbunch.transit.forecast.stops import HORIZON_S
from unbunch.transit.prediction.etas import Etas
from unbunch.transit.schedule.trips import TRIP_INDEX_MASK, get_trip_index
from unbunch.transit.timestamps import to_seconds
from unbunch.transit.tracking.records import EXTRAPOLATED, ORIGIN
from unbunch.transit.tracking.tracker import TrackingResult

JOURNEY_ONLY_NAME = "current journey only"


def convert_to_trip_etas(etas: Etas, fix_count: int) -> TripEtas:
    trips_ahead = np.zeros(len(etas.stop), np.int8)
    return TripEtas.create_empty(fix_count, len(etas.stop))._replace(**etas._asdict(), trips_ahead=trips_ahead)


def print_rider_scores(passes: ArchivePasses, start: float) -> None:
    """Print the rider's view, and compare the published ETAs with the current journey's, which they extend."""
    names = [FALLBACK_NAME, JOURNEY_ONLY_NAME]
    published, paired = (RiderScorer(passes.network_index, passes.settings, names[:count], start) for count in (1, 2))
    for tracking, etas, trip_etas in passes.iter_trip_etas("", {}, start):
        published.observe_batch(tracking, trip_etas)
        journey_etas = convert_to_trip_etas(etas[FALLBACK_NAME], len(tracking.fixes))
        paired.observe_batch(tracking, {**trip_etas, JOURNEY_ONLY_NAME: journey_etas})
    print_rider_view(published.build_report())
    extended, plain = paired.build_report()["predictors"][:2]
    print(
        f"The current journey's ETAs alone answer {plain['all_stops']['availability']:.1%} of the queries, and"
        f" {plain['first_stops']['availability']:.1%} on the first ten stops;"
        f" {plain['all_trips']['never_happened']:.1%} never happen.\n"
        f"Current trip, on the same {plain['all_stops']['common_queries']:,} queries:"
        f" MAE {extended['all_stops']['common_mae_s']:.1f} s published,"
        f" {plain['all_stops']['common_mae_s']:.1f} s plain"
    )


def build_event_frame(tracking: TrackingResult) -> pd.DataFrame:
    events = tracking.stop_events
    return pd.DataFrame(
        {
            "vehicle": tracking.vehicle_ids.take(events["vehicle"]).to_pandas(),
            "node": tracking.network_index.arrays.stops["node"][events["stop"]],
            **{name: events[name] for name in ("arrival", "journey", "trip", "method")},
        }
    )


def add_agency_trips(events: pd.DataFrame, pings: pa.Table) -> pd.DataFrame:
    """Add `ping_trip`, the id on the bus's ping nearest to each event, and `agency_trip`, its journey's most frequent.

    The second ignores an id that is stale for a journey's first stops, or that changes before its last.
    """
    named = pings.select(["vehicle", "trip"]).to_pandas().assign(arrival=to_seconds(pings["time"])).dropna()
    events = pd.merge_asof(
        events.astype({"vehicle": named.vehicle.dtype}).sort_values("arrival"),
        named.rename(columns={"trip": "ping_trip"}).sort_values("arrival"),
        on="arrival",
        by="vehicle",
        direction="nearest",
        tolerance=MAX_FIX_AGE_S,
    ).dropna(subset="ping_trip")
    return events.assign(agency_trip=events.groupby("journey").ping_trip.transform(lambda ids: ids.mode()[0]))


def get_trip_ids(passes: ArchivePasses, dated_trips: np.ndarray) -> np.ndarray:
    trip_ids = np.array(get_trip_index(passes.network_index).trip_ids, object)
    return np.where(dated_trips >= 0, trip_ids[dated_trips.clip(0) & TRIP_INDEX_MASK], "")


def print_assignment_scores(passes: ArchivePasses, pings: pa.Table, start: float) -> None:
    """Remove the trip ids from `pings`, and compare the assigned trips with them."""
    unnamed = pings.filter(to_seconds(pings["received"]) >= start)
    unnamed = unnamed.set_column(pings.column_names.index("trip"), "trip", pa.nulls(len(unnamed), pa.string()))
    results = replace(passes, batches=lambda: iter_batches(unnamed)).iter_predictions("")
    events = add_agency_trips(pd.concat(build_event_frame(tracking) for tracking, _ in results), pings)
    assigned_ids = get_trip_ids(passes, events.trip.to_numpy())
    trip_counts = events[events.trip >= 0].groupby("journey").trip.nunique()
    print(
        f"With trip ids removed, of {len(events):,} stop events {(assigned_ids == events.agency_trip).mean():.1%} get"
        f" the agency's trip of their journey, {(assigned_ids == events.ping_trip).mean():.1%} that of the nearest"
        f" ping, and {(events.trip < 0).mean():.1%} none."
        f" {(trip_counts > 1).mean():.1%} of {len(trip_counts):,} journeys change trip."
    )


def collect_predictions(passes: ArchivePasses) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return all fixes, all published predictions and all stop events."""
    fixes, predictions, events, fix_count = [], [], [], 0
    for tracking, _, trip_etas in passes.iter_trip_etas("", {}, -np.inf):
        etas, numbers = trip_etas[FALLBACK_NAME], fix_count + np.arange(len(tracking.fixes))
        vehicles, fix = tracking.vehicle_ids.take(tracking.fixes["vehicle"]).to_pandas(), etas.get_fix_indexes()
        fixes.append(pd.DataFrame({"fix": numbers, "vehicle": vehicles, "received": tracking.fixes["received"]}))
        nodes, times = passes.network_index.arrays.stops["node"][etas.stop], tracking.fixes["time"][fix] + etas.seconds
        trip_ids = get_trip_ids(passes, etas.trip)
        predictions.append(pd.DataFrame({"fix": numbers[fix], "node": nodes, "trip_id": trip_ids, "eta": times}))
        events.append(build_event_frame(tracking))
        fix_count += len(numbers)
    return pd.concat(fixes), pd.concat(predictions), pd.concat(events)


def match_agency_predictions(passes: ArchivePasses, pings: pa.Table) -> pd.DataFrame:
    """Return Kingston's predictions that came true, each with our `eta` at that moment, or NaN.

    One came true if a bus that reported its trip id was later measured at its stop. Ours is from that bus's latest fix,
    if it was received at most MAX_FIX_AGE_S earlier, and is for the same stop and trip id. Failing that, it is for the
    same visit to the stop, counted from then, provided that no feed outage hides a visit.
    """
    fixes, predictions, all_events = collect_predictions(passes)
    all_events["visit"] = all_events.groupby(["vehicle", "node"]).arrival.rank(method="first")
    events = add_agency_trips(all_events, pings)
    events = events[events.method != EXTRAPOLATED].copy()
    events["stop_id"] = np.array([name[3] for name in get_node_names(passes.network_index)])[events.node]
    updates = pd.read_parquet(DATA_DIRECTORY / "kingston" / "trip_updates.parquet").drop(columns="vehicle_id")
    updates["asked_at"] = updates.feed_timestamp.astype(float)
    # A trip that visits a stop twice cannot be matched by stop id.
    updates = updates.drop_duplicates(["asked_at", "trip_id", "start_date", "stop_id"], keep=False)
    rows = updates.merge(events, left_on=["trip_id", "stop_id"], right_on=["agency_trip", "stop_id"])
    rows = rows[(rows.arrival - rows.asked_at).between(0, 6 * 3600, inclusive="right")]  # on the same service day
    rows = rows.sort_values("arrival").drop_duplicates(["asked_at", "trip_id", "stop_id"])
    arrival_at, departure_at = rows.arrival_time.astype(float), rows.departure_time.astype(float)
    rows["agency_eta"] = departure_at.where(rows.method == ORIGIN).fillna(arrival_at).fillna(departure_at)

    rows = rows.dropna(subset="agency_eta").sort_values("asked_at")
    fixes, all_events = (frame.astype({"vehicle": rows.vehicle.dtype}) for frame in (fixes, all_events))
    rows = pd.merge_asof(rows, fixes, left_on="asked_at", right_on="received", by="vehicle", tolerance=MAX_FIX_AGE_S)
    visits = all_events[["vehicle", "node", "arrival", "visit"]].sort_values("arrival")
    visits = visits.rename(columns={"arrival": "asked_at", "visit": "past_visit"})
    rows = pd.merge_asof(rows, visits, on="asked_at", by=["vehicle", "node"])
    rows["visits_ahead"] = rows.visit - rows.past_visit.fillna(0) - 1
    predictions["visits_ahead"] = predictions.groupby(["fix", "node"]).cumcount().astype(float)
    poll_times = np.unique(to_seconds(pings["received"]))
    outages = poll_times[1:][np.diff(poll_times) > passes.settings.headways.outage_s]
    rows["spans_outage"] = np.searchsorted(outages, rows.asked_at + 60) != np.searchsorted(outages, rows.arrival + 60)
    predictions = predictions.astype({"fix": float, "trip_id": rows.trip_id.dtype})
    by_trip, by_visit = (
        rows[keys].merge(predictions.drop_duplicates(keys), "left", on=keys).eta
        for keys in (["fix", "node", "trip_id"], ["fix", "node", "visits_ahead"])
    )
    return rows.assign(eta=by_trip.fillna(by_visit.mask(rows.spans_outage)))


def print_agency_comparison(rows: pd.DataFrame) -> None:
    is_in_scope = rows.fix.notna() & (rows.arrival - rows.asked_at <= HORIZON_S)
    for title, selected in (("All", rows), ("Up to 60 minutes ahead, with a reporting bus", rows[is_in_scope])):
        both = selected.dropna(subset="eta")
        our_mae_s, agency_mae_s = ((both[name] - both.arrival).abs().mean() for name in ("eta", "agency_eta"))
        print(
            f"{title}: we cover {len(both) / len(selected):.1%} of the agency's {len(selected):,} predictions that came"
            f" true. Where both predict, our MAE is {our_mae_s:.1f} s and the agency's {agency_mae_s:.1f} s"
            f" ({our_mae_s / agency_mae_s - 1:+.1%})."
        )


def run_benchmark(name: str, validation: bool) -> None:
    dataset = DATASETS[name]
    pings, start = load_test_split(name, validation) if dataset.test_from else (dataset.load_pings(), -np.inf)
    passes = create_passes(pings, name, start if dataset.test_from else np.inf)
    print(f"\n{name}", flush=True)
    if name == "kingston":
        print_agency_comparison(match_agency_predictions(passes, pings))
        return
    print_rider_scores(passes, start)
    if dataset.gtfs:
        print_assignment_scores(passes, pings, start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=DATASETS)
    parser.add_argument("--validation", action="store_true", help="keep off the test days, for tuning")
    arguments = parser.parse_args()
    for dataset_name in arguments.names:
        run_benchmark(dataset_name, arguments.validation)
