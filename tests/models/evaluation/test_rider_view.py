"""The rider's view, on buses whose arrivals and published predictions are known."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import synthetic
from unbunch.cli.score_tables import print_rider_view
from unbunch.models.evaluation.rider_scores import RiderScorer
from unbunch.streams.engine import END_OF_FEED, PredictionPipeline
from unbunch.streams.training.passes import ArchivePasses
from unbunch.transit.forecast.records import TripEtas
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network, PatternSchedule
from unbunch.transit.schedule.service_day import DAY_S
from unbunch.transit.settings import EngineSettings
from unbunch.transit.tracking.records import ORIGIN
from unbunch.web.report.rider_view import build_rider_sections

STOP_IDS = "ABCDEFGHIJKLM"
OUTCOME_KEYS = ("never_happened", "unrecorded")
STREET = synthetic.build_street(STOP_IDS)  # stops 0 to 12 are outbound, and 13 to 25 inbound
OUTBOUND = [(0, 0), (1500, 0), (2100, 6000)]  # waits at the terminal, then takes 50 s for each link
ROUND_TRIP = [*OUTBOUND, (2400, 6000, 10), (3000, 0, 10)]
PARKED_BUS = synthetic.make_gps_pings([(0, 0, 5000), (9000, 0, 5000)], 60, "parked")  # keeps the feed alive


def get_arrival_s(stop):
    """Return when a bus on ROUND_TRIP enters the zone of `stop`, or leaves that of a first stop."""
    trip_index, stop_index = divmod(stop, len(STOP_IDS))
    return 1500 + 900 * trip_index + (50 * stop_index - 2.5 if stop_index else 2.5)


def publish_etas(tracking, predictions, published_s):
    """Return TripEtas in which each fix of "bus" in the range `published_s` has the future `predictions`."""
    rows, offsets, vehicle_ids = [], [0], tracking.vehicle_ids.to_pylist()
    for fix in tracking.fixes:
        now_s = fix["time"] - synthetic.NOON
        if vehicle_ids[fix["vehicle"]] == "bus" and published_s[0] <= now_s <= published_s[1]:
            rows += [(stop, time_s - now_s) for stop, time_s in predictions if time_s > now_s]
        offsets.append(len(rows))
    etas = TripEtas.create_empty(len(tracking.fixes), len(rows))
    etas.offsets[:], (etas.stop[:], etas.seconds[:]) = offsets, np.reshape(rows, (-1, 2)).T
    etas.low[:], etas.high[:], etas.trips_ahead[:] = etas.seconds - 20, etas.seconds + 20, etas.stop >= len(STOP_IDS)
    return etas


def score_predictions(buses, predictions, published_s=(0, np.inf), patterns=STREET, start_s=-np.inf, edit=None):
    """Return the rider's view of `predictions`: (stop, seconds from noon). `edit` can change each tracking result."""
    network_index, settings = NetworkIndex(Network(patterns)), EngineSettings()
    pipeline, pings = PredictionPipeline(network_index, settings), synthetic.merge_pings(*buses)
    scorer = RiderScorer(network_index, settings, ["test"], synthetic.NOON + start_s)
    for batch in [*synthetic.split_batches(pings, range(0, len(pings), 70)), END_OF_FEED]:
        tracking = pipeline.process_batch(batch)[0]
        tracking = edit(tracking) if edit else tracking
        scorer.observe_batch(tracking, {"test": publish_etas(tracking, predictions, published_s)})
    return scorer.build_report()


def list_predictions(stop_count, bias_s=0):
    return [(stop, get_arrival_s(stop) + bias_s) for stop in range(stop_count)]


def test_errors_and_intervals_match_known_values_by_stop_group():
    predictions = list_predictions(10, 15) + list_predictions(13, 45)[10:]
    view = score_predictions([synthetic.make_gps_pings(OUTBOUND)], predictions)
    [entry] = view["predictors"]
    assert (view["queries"], view["reporting"]) == (4 * 13, 1)
    assert [entry["first_stops"][name] for name in ("queries", "availability", "inside")] == [40, 1, 1]
    assert entry["first_stops"]["mae_s"] == pytest.approx(15, abs=0.1)
    assert entry["all_stops"]["mae_s"] == pytest.approx((10 * 15 + 3 * 45) / 13, abs=0.1)
    assert entry["all_stops"]["inside"] == pytest.approx(10 / 13, abs=1e-3)


def test_a_query_reads_only_the_latest_fix_before_it():
    # The first stops' queries at 20 minutes precede 1,000 s, and those at 5 minutes follow 1,200 s.
    view = score_predictions([synthetic.make_gps_pings(OUTBOUND)], list_predictions(13), published_s=(1000, 1190))
    leads = view["predictors"][0]["first_stops"]["by_lead_time"]
    assert {lead["minutes"]: lead["availability"] for lead in leads} == {5: 0, 10: 0.4, 15: 0.1, 20: 0}


def test_queries_about_a_silent_bus_or_before_the_start_do_not_count():
    bus = synthetic.make_gps_pings(OUTBOUND)
    view = score_predictions([bus[(bus.time < 100) | (bus.time >= 1200)]], list_predictions(13), start_s=600)
    # Of the 52 queries, 7 precede 600 s. From 1,200 s on there are 13 at 5 minutes, and 6 at 10.
    assert (view["queries"], view["predictors"][0]["all_stops"]["queries"]) == (45, 19)
    assert view["predictors"][0]["all_stops"]["availability"] == 1


def test_a_bus_that_changes_route_keeps_its_predictions():
    patterns = (STREET[0], replace(STREET[1], route="2"))
    bus = synthetic.make_gps_pings(ROUND_TRIP)
    bus.loc[bus.time > 2300, "route"] = "2"
    [entry] = score_predictions([bus, PARKED_BUS], list_predictions(26), (0, 2300), patterns)["predictors"]
    assert entry["all_stops"]["by_lead_time"][3]["availability"] == 1
    assert entry["later_trips"]["predictions"] > 0 == entry["later_trips"]["never_happened"]


def get_outcomes(waypoints, other_buses=(PARKED_BUS,), edit=None):
    """Return the outcomes of one fix's predictions, at 1,610 s: 10 on the current trip and 13 on the next."""
    buses = [synthetic.make_gps_pings(waypoints), *other_buses]
    [entry] = score_predictions(buses, list_predictions(26), (1610, 1610), edit=edit)["predictors"]
    return [
        (group["predictions"], *(round((group[name] or 0) * group["predictions"]) for name in OUTCOME_KEYS))
        for group in (entry["current_trip"], entry["later_trips"])
    ]


@pytest.mark.parametrize(
    ("waypoints", "expected"),
    [
        (ROUND_TRIP, [(10, 0, 0), (13, 0, 0)]),
        ([*OUTBOUND, (5000, 6000)], [(10, 0, 0), (13, 13, 0)]),
        ([*OUTBOUND[:2], (1820, 3200)], [(10, 6, 0), (13, 13, 0)]),
        ([*OUTBOUND[:2], (1820, 3200), (2680, 3200, 10), (3000, 0, 10)], [(10, 6, 0), (13, 6, 0)]),
        ([*OUTBOUND, (4900, 6000, 10), (5500, 0, 10)], [(10, 0, 0), (13, 13, 0)]),
    ],
    ids=["as predicted", "stays at the terminal", "goes silent", "turns short", "runs 40 minutes later"],
)
def test_predictions_that_never_happen_are_counted_by_trip(waypoints, expected):
    assert get_outcomes(waypoints) == expected


def test_a_stop_that_was_passed_with_no_arrival_is_counted_apart():
    def drop_arrivals(tracking):
        return replace(tracking, arrivals=tracking.arrivals[~np.isin(tracking.arrivals["stop"], (5, 12, 13))])

    assert get_outcomes(ROUND_TRIP, edit=drop_arrivals) == [(10, 0, 2), (13, 0, 1)]


@pytest.mark.parametrize("resumes_at_s", [np.inf, 6000], ids=["end of the data", "outage"])
def test_predictions_that_the_feed_cuts_off_are_not_counted(resumes_at_s):
    parked_bus = PARKED_BUS[(PARKED_BUS.time <= 3900) | (PARKED_BUS.time > resumes_at_s)]
    assert get_outcomes(OUTBOUND, [parked_bus]) == [(10, 0, 0), (0, 0, 0)]


def build_scheduled_street(start_times_s):
    """Return the street with one trip in each direction, in one block."""
    days = (np.array([synthetic.NOON // DAY_S], int),)
    schedules = (
        PatternSchedule((name,), 43_200 + start_s + 50.0 * np.arange(13)[None], np.zeros(1, int), days, blocks=("b",))
        for name, start_s in zip(("out", "back"), start_times_s, strict=True)
    )
    return tuple(replace(pattern, schedule=schedule) for pattern, schedule in zip(STREET, schedules, strict=True))


def test_the_delay_baseline_subtracts_the_scheduled_layover(capsys):
    # The bus is 400 s late outbound. The layover has 250 s of slack, and it is 450 s late inbound.
    bus = synthetic.make_gps_pings(ROUND_TRIP)
    bus["trip"] = np.where(bus.time <= 2200, "out", "back")

    def drop_departures(tracking):
        return replace(tracking, arrivals=tracking.arrivals[tracking.arrivals["method"] != ORIGIN])

    predictions = list_predictions(16, 10)[14:]
    patterns = build_scheduled_street((1100, 1950))
    view = score_predictions([bus], predictions, patterns=patterns, edit=drop_departures)
    # Ten minutes before those two inbound stops, the bus is on its outbound trip.
    errors = {entry["name"]: entry["all_stops"]["by_lead_time"][1]["common_mae_s"] for entry in view["predictors"]}
    assert errors == pytest.approx({"test": 10, "timetable only": 447.5, "timetable + delay": 300}, abs=0.1)
    print_rider_view(view)
    assert "447.5" in capsys.readouterr().out
    assert {row[1] for row in build_rider_sections(view)[0].parts[0].rows} == set(errors)


def test_scores_are_independent_of_batching_and_memory_is_bounded():
    buses = [
        synthetic.make_gps_pings([(time + 2000 * n, *point) for time, *point in ROUND_TRIP], 30, str(n))
        for n in range(12)
    ]
    pings, network_index = synthetic.merge_pings(*buses), NetworkIndex(Network(build_scheduled_street((1500, 2400))))
    small, large = (
        ArchivePasses(
            lambda ends=ends: synthetic.split_batches(pings, ends), network_index, EngineSettings(), lambda *_: None
        )
        for ends in (range(0, len(pings), 37), [])
    )
    expected = large.score_rider_view("", {}, synthetic.NOON + 8000)
    assert expected["predictors"][0]["all_trips"]["predictions"] > 5000
    scorer = RiderScorer(network_index, EngineSettings(), ["link times"], synthetic.NOON + 8000)
    for tracking, _, trip_etas in small.iter_trip_etas("", {}, synthetic.NOON + 8000):
        scorer.observe_batch(tracking, trip_etas)
        assert len(scorer._buffer._batches) < 14 and len(scorer._buffer._arrivals) < 7 * 26
    assert scorer.build_report() == expected


def test_a_second_visit_to_a_stop_is_matched_with_its_second_prediction():
    # The bus is at stop 1 at 1,547.5 s, and again 1,150 s later.
    bus = synthetic.make_gps_pings([*OUTBOUND, (2200, 6000, 10), (2600, 0, 10), (2650, 0), (2850, 2000)])
    [entry] = score_predictions([bus], [(1, 1547.5), (1, 2697.5)])["predictors"]
    assert entry["all_stops"]["availability"] * entry["all_stops"]["queries"] == pytest.approx(8, abs=0.1)
    assert entry["all_stops"]["mae_s"] == pytest.approx(0, abs=0.1)
