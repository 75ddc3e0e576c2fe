"""The report section that compares a run's ETAs with the actual arrivals."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from ...transit.prediction.arrival_join import ArrivalIndex, compute_visit_keys
from ...transit.prediction.etas import BAND_EDGES_S, BAND_NAMES
from ...transit.tracking.records import METHOD_NAMES
from .document import ReportSection, ReportTable, format_number, format_percent
from .plot import draw_horizon_chart
from .run import DIRECTION_KEY, RunReader, convert_to_epoch_seconds

MAX_ROW_GROUPS, ROWS_PER_GROUP = 24, 20_000  # the sample size: a week of a city has a hundred million ETAs
TITLE = "ETA error by horizon"
MIN_TRIP_STOPS = 3  # a shorter journey is a manoeuvre at a terminal, which no forecast counts as a trip
NO_JOURNEY = -1
_VEHICLE_KEY = ["operator", "vehicle"]  # without the route, since a bus may interline
_TEXT_DTYPES = dict.fromkeys([*DIRECTION_KEY, "vehicle", "stop_id"], str)


def build_eta_error_section(run: RunReader) -> ReportSection:
    scored_etas = score_eta_sample(run)
    if scored_etas is None or scored_etas.empty:
        return ReportSection(TITLE, "The run kept no ETAs that were followed by an arrival.")
    scored_etas["band"] = pd.cut(scored_etas["actual_s"], BAND_EDGES_S, labels=BAND_NAMES)
    is_later_trip = scored_etas["trips_ahead"] > 0
    tables = [
        _build_error_table(f"{subject}. Error is the actual time less the predicted", etas)
        for subject, etas in (
            ("Trips under way", scored_etas.loc[~is_later_trip]),
            ("Trips not yet started", scored_etas.loc[is_later_trip]),
        )
        if etas["band"].count()
    ]
    absolute_error = scored_etas.groupby("band", observed=False)["absolute_error_s"]
    series = {"mean": absolute_error.mean(), "90th percentile": absolute_error.quantile(0.9)}
    text = (
        "From an even sample of the run's ETAs. Whatever was learned from these same days flatters them:"
        " unbunch backtest gives a fair test."
    )
    return ReportSection(TITLE, text, [draw_horizon_chart("Absolute error, in seconds", series, BAND_NAMES), *tables])


def _build_error_table(caption: str, scored_etas: pd.DataFrame) -> ReportTable:
    bands = scored_etas.groupby("band", observed=False)
    error, absolute_error = bands["error_s"], bands["absolute_error_s"]
    columns = (absolute_error.size(), absolute_error.mean(), error.mean(), bands["is_in_band"].mean())
    return ReportTable(
        caption,
        ("Time left", "ETAs", "Mean error", "Bias", "In the 80% band"),
        [
            (
                band,
                format_number(count),
                format_number(mean, unit=" s"),
                format_number(bias, "+.0f", " s"),
                format_percent(coverage),
            )
            for band, count, mean, bias, coverage in zip(BAND_NAMES, *columns, strict=True)
        ],
    )


def score_eta_sample(run: RunReader) -> pd.DataFrame | None:
    """Return a sample of the run's ETAs with their errors, or None if it has no ETAs or no arrivals."""
    files = [pq.ParquetFile(part) for part in run.list_parts(run.directory / "etas.parquet")]
    groups = [(file, index) for file in files for index in range(file.num_row_groups)]
    rng = np.random.default_rng(0)
    samples = [_sample_row_group(file, index, rng) for file, index in groups[:: len(groups) // MAX_ROW_GROUPS + 1]]
    if not sum(map(len, samples)) or run.events.empty:
        return None
    etas = _join_arrivals(pd.concat(samples, ignore_index=True), run.events)
    arrival_times = convert_to_epoch_seconds(etas["arrival"])
    error_s = arrival_times - convert_to_epoch_seconds(etas["eta"])
    return etas.assign(
        actual_s=arrival_times - convert_to_epoch_seconds(etas["time"]),
        error_s=error_s,
        absolute_error_s=np.abs(error_s),
        is_in_band=etas["arrival"].between(etas["low"], etas["high"]),
    )


def _sample_row_group(file: pq.ParquetFile, index: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return random rows of row group `index`. Their `journey` is the one that the bus was on, or NO_JOURNEY."""
    columns = [*_TEXT_DTYPES, "time", "known_at", "eta", "low", "high"]
    has_trips = "trips_ahead" in file.schema_arrow.names
    rows = file.read_row_group(index, [*columns, "stops_ahead", *(("journey", "trips_ahead") if has_trips else ())])
    indexes = rng.choice(len(rows), min(len(rows), ROWS_PER_GROUP), replace=False)
    sample = rows.select(columns).take(indexes).to_pandas(ignore_metadata=True).astype(_TEXT_DTYPES)
    if not has_trips:
        return sample.assign(journey=NO_JOURNEY, trips_ahead=0)
    first_rows = indexes - rows["stops_ahead"].take(indexes).to_numpy() + 1  # of each ping
    sample["journey"] = rows["journey"].take(first_rows.clip(0)).fill_null(NO_JOURNEY).to_numpy()
    sample["trips_ahead"] = rows["trips_ahead"].take(indexes).to_numpy()
    return sample.loc[first_rows >= 0]


def _find_journeys(etas: pd.DataFrame, events: pd.DataFrame) -> np.ndarray:
    """Return the journey that each of `etas` predicts: the `trips_ahead`th that its bus starts, or NO_JOURNEY."""
    journeys = events.groupby("journey", as_index=False).agg(
        **{name: (name, "first") for name in _VEHICLE_KEY}, start=("arrival_known_at", "min"), size=("arrival", "size")
    )
    starts = dict(zip(journeys["journey"], convert_to_epoch_seconds(journeys["start"]), strict=True))
    predicted = etas["journey"].to_numpy(copy=True)
    has_journey, trips_ahead = predicted != NO_JOURNEY, etas["trips_ahead"].to_numpy(np.int64)
    # A bus that is leaving its first stop has a journey before that has an arrival.
    times = np.where(has_journey, etas["journey"].map(starts), convert_to_epoch_seconds(etas["known_at"]))
    journeys = journeys.loc[journeys["size"] >= MIN_TRIP_STOPS].astype(dict.fromkeys(_VEHICLE_KEY, str))
    journeys = journeys.sort_values("start", ignore_index=True)
    journey_ids, start_times = journeys["journey"].to_numpy(), convert_to_epoch_seconds(journeys["start"])
    vehicle_journeys, is_counted = journeys.groupby(_VEHICLE_KEY).indices, ~has_journey | (trips_ahead > 0)
    predicted[is_counted] = NO_JOURNEY
    for vehicle, rows in etas.groupby(_VEHICLE_KEY).indices.items():
        indexes, rows = np.asarray(vehicle_journeys.get(vehicle, ()), int), np.asarray(rows)
        rows = rows[is_counted[rows] & np.isfinite(times[rows])]
        positions = np.searchsorted(start_times[indexes], times[rows], "right") - 1 + trips_ahead[rows]
        is_found = (positions >= 0) & (positions < len(indexes))
        predicted[rows[is_found]] = journey_ids[indexes[positions[is_found]]]
    return predicted


def _join_arrivals(etas: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    """Return the `etas` that one of the stop `events` can score, with its time in the column `arrival`."""
    stop_ids = pd.Index(events["stop_id"].cat.categories)
    # Stored ETAs have no visit number, so the join takes the next visit to the stop.
    eta_keys = compute_visit_keys(_find_journeys(etas, events), 0, stop_ids.get_indexer(pd.Index(etas["stop_id"])))
    event_keys = compute_visit_keys(events["journey"].to_numpy(), 0, events["stop_id"].cat.codes.to_numpy())
    methods = pd.Index(METHOD_NAMES).get_indexer(pd.Index(events["method"]))
    arrivals = ArrivalIndex(event_keys, convert_to_epoch_seconds(events["arrival"]), methods)
    matches = arrivals.find_arrivals(eta_keys, convert_to_epoch_seconds(etas["time"]), np.full(len(etas), -np.inf))
    is_same_direction = (events[DIRECTION_KEY].iloc[matches].to_numpy() == etas[DIRECTION_KEY].to_numpy()).all(axis=1)
    return etas.assign(arrival=events["arrival"].array[matches]).loc[(matches >= 0) & is_same_direction]
