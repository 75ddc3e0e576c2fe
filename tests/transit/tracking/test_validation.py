import orjson
import pandas as pd
import pytest
from pytest import approx

from tests.support.synthetic import build_street, make_gps_pings, run_engine
from unbunch.transit.errors import InputError
from unbunch.transit.tracking import vehicle_slots

TRIP = [(0, 0), (300, 3000)]


def test_first_of_two_duplicate_pings_is_used():
    pings = make_gps_pings(TRIP)
    copies = pings.assign(received=pings.time + 15, lon=0.5)
    outputs = run_engine(build_street(), pings, copies)
    assert outputs.duplicates == len(pings) and outputs.rejected.empty
    pd.testing.assert_frame_equal(outputs.stop_events, run_engine(build_street(), pings).stop_events)


@pytest.mark.parametrize(
    ("time", "received", "reason"), [(95, 105, "late"), (-3000, 105, "stale"), (9000, 105, "future")]
)
def test_a_ping_with_the_wrong_time_is_rejected_and_kept(time, received, reason):
    outputs = run_engine(build_street(), make_gps_pings(TRIP), make_gps_pings([(time, 900)], received=received))
    [rejected] = outputs.rejected.itertuples()
    assert rejected.reason == reason and orjson.loads(rejected.record)["vehicle"] == "bus"
    assert "".join(outputs.stop_events.stop_id) == "ABCDEFG"


def test_an_old_fix_is_used_at_once_if_it_is_its_vehicles_newest():
    slow = make_gps_pings(TRIP, vehicle="slow")
    outputs = run_engine(build_street(), make_gps_pings(TRIP), slow.assign(received=slow.time + 141))
    visits = outputs.stop_events[outputs.stop_events.stop_id == "C"].set_index("vehicle")
    assert visits.arrival["slow"] == visits.arrival["bus"]
    assert visits.known_at["slow"] == visits.known_at["bus"] + 141
    assert (outputs.etas.eta >= outputs.etas.known_at).all()


def test_gps_jump_is_rejected_and_journey_continues():
    pings = make_gps_pings(TRIP)
    pings.loc[12, "lat"] = 0.05
    outputs = run_engine(build_street(), pings)
    assert list(outputs.rejected.reason) == ["jump"]
    assert "".join(outputs.stop_events.stop_id) == "ABCDEFG" and outputs.stop_events.journey.nunique() == 1


def test_wrong_first_fix_does_not_reject_later_pings():
    outputs = run_engine(build_street(), make_gps_pings([(-10, 0, 80_000)]), make_gps_pings(TRIP))
    assert len(outputs.rejected) == 1 and "".join(outputs.stop_events.stop_id).endswith("BCDEFG")


def test_repeated_fixes_are_not_treated_as_standstill():
    fixes = make_gps_pings([(0, 0), (600, 3000)], interval_s=60)
    polls = pd.concat(fixes.assign(time=fixes.time + delay) for delay in (0, 15, 30, 45))
    outputs = run_engine(build_street(), polls)
    assert list(outputs.stop_events.arrival[2:]) == approx([195, 295, 395, 495, 595], abs=1)
    assert outputs.etas.time.nunique() >= 35


def test_too_many_vehicles_are_refused(monkeypatch):
    monkeypatch.setattr(vehicle_slots, "MAX_VEHICLES", 3)
    with pytest.raises(InputError, match="more than 3 vehicles"):
        run_engine(build_street(), *(make_gps_pings([(0, 0)], vehicle=name) for name in "abcd"))
