"""Twins of real routes, and how well their headways match. `python -m benchmarks.twins DIR` writes them."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import DATA_DIRECTORY, DATASETS, iter_batches
from unbunch.sim.calibration import VALIDATION_SEEDS, calibrate_twin, simulate_twin_trips
from unbunch.sim.observed import ObservedTrips, extract_trips
from unbunch.sim.scenario import DirectionConfig, RouteConfig, Scenario, parse_time_of_day, save_scenario
from unbunch.sim.variation import compute_headway_cvs, compute_headway_ratios, select_reference_stops
from unbunch.streams.network_source import build_network

SERVICE_HOURS = {"beijing": ("06:00", "09:30"), "muni": ("07:00", "19:00")}


def load_chengdu_trips() -> ObservedTrips:
    """Load route 3 on three mornings (Minyu Shen, busoperation). It has headways and link times, but no pings."""
    directory = DATA_DIRECTORY / "calibration" / "chengdu-3"
    first_bus = pd.read_csv(directory / "data_virtual.csv")
    days, arrivals, travel_s, trip_s = [], [], [], []
    for day in (8, 9, 10):
        times = pd.to_datetime(first_bus[f"ACTDATETIME_{day}"], format="mixed")
        leader = (times - times.dt.normalize()).dt.total_seconds().to_numpy()
        headways = pd.read_csv(directory / f"head_way_{day}.csv").interpolate(limit_direction="both").to_numpy()
        travel = pd.read_csv(directory / f"link_travel_time_{day}.csv").to_numpy().T
        day_arrivals = np.vstack([leader[1:36], leader[1:36] + headways.cumsum(axis=1).T])
        arrivals.append(np.pad(day_arrivals, [(0, 0), (1, 1)], constant_values=np.nan))
        travel_s.append(np.vstack([np.full(36, np.nan), travel]))
        days += [day] * len(day_arrivals)
        trip_s += [pd.to_timedelta(pd.read_csv(directory / f"travel_time_{day}.csv").trip_time).dt.total_seconds()]
    travel = np.vstack(travel_s)
    dwell_s = (np.concatenate(trip_s).mean() - np.nanmean(travel, axis=0).sum()) / 36
    offsets = pd.read_csv(directory / "spacing.csv").spacing.fillna(0).cumsum().to_numpy()
    boardings = np.append(0, 60 * pd.read_csv(directory / "lamda_station.csv").lamda)
    return ObservedTrips("0", offsets, np.array(days), np.vstack(arrivals), travel + dwell_s, None, dwell_s, boardings)


def build_singapore_scenario(service: int = 22) -> Scenario:
    """Build a day from the service's stops, running times and riders (TransitGym), with default noise."""
    directory = DATA_DIRECTORY / "calibration" / f"singapore-{service}"
    stop_times = pd.read_csv(directory / "stop_times.txt", parse_dates=["arrival_time"])
    start_hours = stop_times.groupby("trip_id").arrival_time.min().dt.hour
    trip = stop_times[stop_times.trip_id == stop_times.trip_id[0]].sort_values("arrival_time")
    stop_indices = pd.Series(np.arange(len(trip)), trip.stop_id)
    rides = pd.read_csv(directory / "demand.csv", parse_dates=["Ride_Start_Time"])
    rides = rides.assign(on=rides.BOARDING_STOP_STN.map(stop_indices), off=rides.ALIGHTING_STOP_STN.map(stop_indices))
    rides = rides[(rides.on < rides.off) & rides.Ride_Start_Time.dt.hour.between(8, 15)]
    boardings, alightings = (np.bincount(rides[end].astype(int), minlength=len(trip)) for end in ("on", "off"))
    link_s = trip.arrival_time.diff().dt.total_seconds().to_numpy()[1:]
    direction = DirectionConfig(
        name="0",
        stops=len(trip),
        link_m=(1000 * np.diff(trip.shape_dist_traveled)).clip(60).tolist(),
        travel_s=(link_s - 15).clip(10).tolist(),
        boardings_per_hour=(boardings[:-1] / 8).tolist(),
        alighting_share=(alightings[1:] / (boardings - alightings).cumsum()[:-1].clip(1)).tolist(),
        dispatch_sd_s=90,
    )
    route = RouteConfig(id=str(service), directions=[direction], headway_min=8 * 60 / start_hours.between(8, 15).sum())
    return Scenario(name=f"Singapore {service}", routes=[route], first_departure="08:00", last_departure="16:00")


def track_dataset(name: str) -> tuple[list[ObservedTrips], list[ObservedTrips]]:
    """Return the weekday trips before the first test day and from it on, on a network learned from the former."""
    dataset = DATASETS[name]
    training_pings, test_pings = dataset.split_pings()
    network = build_network(lambda: iter_batches(training_pings), dataset.timezone, stops=dataset.stops)
    parts = [extract_trips(iter_batches(pings), network)[1] for pings in (training_pings, test_pings)]
    fit_trips, test_trips = (sorted(map(select_weekdays, part), key=lambda trips: trips.name) for part in parts)
    return fit_trips, test_trips


def select_weekdays(observed: ObservedTrips) -> ObservedTrips:
    is_weekday = np.is_busday(observed.days.astype(int).astype("datetime64[D]"))
    return replace(
        observed,
        days=observed.days[is_weekday],
        arrivals=observed.arrivals[is_weekday],
        link_s=observed.link_s[is_weekday],
    )


def compute_cv_interval(ratios: np.ndarray) -> np.ndarray:
    """Return the 95% interval of the coefficient of variation, from a bootstrap over headways."""
    ratios = ratios[np.isfinite(ratios)]
    samples = np.random.default_rng(0).choice(ratios, (2000, len(ratios)))
    return np.quantile(samples.std(axis=1, ddof=1) / samples.mean(axis=1), [0.025, 0.975])


def print_fit(
    name: str, scenario: Scenario, fit_directions: list[ObservedTrips], test_directions: list[ObservedTrips]
) -> None:
    twin_directions = simulate_twin_trips(scenario, fit_directions, VALIDATION_SEEDS)
    for fitted, real, twin in zip(fit_directions, test_directions, twin_directions, strict=True):
        ratios = [compute_headway_ratios(trips, scenario) for trips in (fitted, real, twin)]
        for label, stop in zip(("start", "middle", "end"), select_reference_stops(fitted), strict=True):
            fit_cv, test_cv, twin_cv = (compute_headway_cvs(values)[stop] for values in ratios)
            low, high = compute_cv_interval(ratios[1][:, stop])
            headway_count = np.isfinite(ratios[1][:, stop]).sum()
            verdict = "match" if abs(twin_cv - test_cv) <= 0.1 or low <= twin_cv <= high else "MISS"
            daily_cvs = [compute_headway_cvs(ratios[0][fitted.days == day])[stop] for day in np.unique(fitted.days)]
            print(
                f"{name:8} {real.name:12} {label:7} calibration days {fit_cv:.2f} "
                f"(each {min(daily_cvs):.2f}-{max(daily_cvs):.2f})  check days {test_cv:.2f} "
                f"({low:.2f}-{high:.2f}, n={headway_count})  twin {twin_cv:.2f}  {verdict}"
            )


def build_twin(name: str) -> Scenario:
    if name == "singapore":
        return build_singapore_scenario()
    if name == "chengdu":
        # There are too few trips to hold any out, and they cover one hour: the twin repeats that service for three.
        fit_directions = test_directions = [load_chengdu_trips()]
        twin = calibrate_twin(name, fit_directions, (parse_time_of_day("06:55"), parse_time_of_day("08:05")))
        print_fit(name, twin.scenario, fit_directions, test_directions)
        return twin.scenario.replace_fields(last_departure="09:55")
    fit_directions, test_directions = track_dataset(name)
    start_s, end_s = map(parse_time_of_day, SERVICE_HOURS[name])
    twin = calibrate_twin(name, fit_directions, (start_s, end_s))
    print_fit(name, twin.scenario, fit_directions, test_directions)
    return twin.scenario


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--twins", nargs="+", default=["chengdu", "beijing", "muni", "singapore"])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for twin in arguments.twins:
        save_scenario(build_twin(twin), arguments.out / f"{twin}.toml")
