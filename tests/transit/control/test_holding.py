from dataclasses import replace

import numpy as np
import pytest

from tests.support.synthetic import NOON, build_street, make_gps_pings, run_engine
from unbunch.transit.control.records import Situation
from unbunch.transit.control.registry import create_policy
from unbunch.transit.errors import InputError
from unbunch.transit.network.model import PatternSchedule
from unbunch.transit.settings import ControlSettings, EngineSettings

LINE = build_street("ABCDEFGHIJKLMNOPQRSTU")


def make_bus_pings(start_s, name=None, load=20, **columns):
    return make_gps_pings(
        [(start_s, 0), (start_s + 1000, 10_000)], vehicle=name or f"at {start_s}", load=load, **columns
    )


REGULAR_BUSES = [make_bus_pings(start_s) for start_s in range(0, 3000, 300)]


def get_subject_advice(*buses, policy="balanced", line=LINE, regular_buses=REGULAR_BUSES, **limits):
    """Return the advice for the vehicle named "subject"."""
    settings = EngineSettings(policy=policy, control=ControlSettings(**limits))
    rows = run_engine(line, *regular_buses, *buses, settings=settings).advice
    return rows[rows.vehicle == "subject"]


def select_mode(rows, mode):
    return rows[rows["mode"] == mode]


def compute_hold_s(policy, **values):
    situation = np.zeros(1, Situation.dtype)
    defaults = {"nominal_s": 300, "leader_s": 100, "followers_s": (400, 700, 1300), "riders_ahead": 75}
    for name, value in (defaults | values).items():
        situation[name] = value
    return create_policy(policy, ControlSettings()).hold_s(situation)[0]


@pytest.mark.parametrize(
    ("policy", "seconds"),
    [
        ("none", 0),
        ("timetable slack_share=0.1", 40 + 60),
        ("forward-headway gain=0.5 slack_share=0.1", 30 + 100),
        ("self-equalising alpha=0.5", 200),
        ("even-headway alpha=0.7", 210 - 100),
        ("even-headway alpha=1", 250 - 100),
        ("prediction-based", 1400 / 4 - 100),
    ],
)
def test_each_law_is_its_formula(policy, seconds):
    assert compute_hold_s(policy, early_s=40, from_start_s=600) == pytest.approx(seconds)


@pytest.mark.parametrize("load", [0, 20, 80])
def test_balanced_hold_minimises_rider_cost(load):
    holds, riders_per_s = np.arange(300), 75 / 300
    cost = load * holds + riders_per_s * ((100 + holds) ** 2 + (400 - holds) ** 2)
    assert compute_hold_s("balanced foresight=0", load=load) == pytest.approx(holds[cost.argmin()])


def test_follower_eta_stddev_shortens_hold():
    assert compute_hold_s("balanced caution=0.5", doubt_s=60) == pytest.approx(compute_hold_s("balanced") - 30)


def test_evenly_spaced_buses_get_no_advice():
    assert set(
        get_subject_advice(make_bus_pings(3000, "subject"), make_bus_pings(3300), make_bus_pings(3600))["mode"]
    ) == {"NORMAL"}


def test_bunched_bus_gets_one_capped_hold_per_stop_with_reason():
    rows = get_subject_advice(
        make_bus_pings(2760, "subject"), make_bus_pings(3300), make_bus_pings(3600), max_hold_s=45
    )
    holds = select_mode(rows, "HOLD")
    assert len(holds) > 3 and holds.stop_id.is_unique
    assert holds.hold_s.max() == 45 and holds.hold_s.min() >= 15
    assert (holds.expires - holds.time >= holds.hold_s + 15).all()
    assert "the bus in front is 60 s ahead and the next bus is 9.0 min behind" in " ".join(holds.reason)
    assert (holds.follower_load.dropna() == 20).all() and "the next bus carries 20" in " ".join(holds.reason)
    assert list(rows["mode"][rows["mode"].shift() == "HOLD"].unique()) == ["NORMAL"]


def test_holds_are_only_at_allowed_stops():
    holds = select_mode(
        get_subject_advice(make_bus_pings(2760, "subject"), make_bus_pings(3300), hold_stops=("D", "H")), "HOLD"
    )
    assert list(holds.stop_id) == ["D", "H"]


def test_no_hold_near_end_of_line():
    holds = select_mode(get_subject_advice(make_bus_pings(2760, "subject"), make_bus_pings(3300)), "HOLD")
    assert holds.stop_id.max() < "T"


def test_nothing_is_advised_where_buses_are_infrequent():
    buses = make_bus_pings(2760, "subject", load=70), make_bus_pings(2820), make_bus_pings(3300)
    assert set(get_subject_advice(*buses)["mode"]) != {"NORMAL"}
    assert set(get_subject_advice(*buses, max_headway_s=200)["mode"]) == {"NORMAL"}


def test_nothing_is_advised_on_old_positions():
    subject = make_bus_pings(2760, "subject")
    assert set(get_subject_advice(subject.assign(received=subject.time + 100), make_bus_pings(3300))["mode"]) == {
        "NORMAL"
    }


def test_timed_out_follower_is_not_treated_as_gap():
    follower = make_gps_pings([(3300, 0), (3400, 1000)], vehicle="vanishing", load=20)
    holds = select_mode(get_subject_advice(make_bus_pings(3000, "subject"), follower, make_bus_pings(3600)), "HOLD")
    assert not holds.time.between(3400, 3400 + 420).any()


@pytest.mark.parametrize(("followers", "express"), [([10], True), ([70], False), ([], False)])
def test_express_needs_follower_with_capacity(followers, express):
    rows = get_subject_advice(
        make_bus_pings(3000, "subject", load=55), *(make_bus_pings(3060, load=load) for load in followers)
    )
    assert bool(len(select_mode(rows, "EXPRESS"))) == express


def test_express_has_end_stop_and_cooldown():
    rows = get_subject_advice(make_bus_pings(3000, "subject", load=55), make_bus_pings(3060, load=10))
    express, ends = select_mode(rows, "EXPRESS"), rows[rows["mode"].shift() == "EXPRESS"]
    assert len(express) > 1 and express.stop_id.notna().all()
    assert (express.time.to_numpy()[1:] - ends.time.to_numpy()[: len(express) - 1] >= 120).all()


def test_timetable_holding_reads_the_timetable_and_so_does_the_nominal_headway():
    starts = np.arange(0, 4000, 400)
    times = NOON % 86_400 + starts[:, None] + 50.0 * np.arange(21)
    schedule = PatternSchedule(tuple(map(str, starts)), times, np.zeros(10, int), (np.array([NOON // 86_400]),))
    line = [replace(LINE[0], schedule=schedule)]
    holds = select_mode(
        get_subject_advice(make_bus_pings(740, "subject", trip="800"), policy="timetable", line=line, regular_buses=[]),
        "HOLD",
    )
    assert len(holds) and np.allclose(holds.hold_s, 60, atol=4) and set(holds.nominal_s) == {400}


def test_a_policy_from_a_file_runs_under_the_guards(tmp_path):
    (file := tmp_path / "my policy.py").write_text(
        "from dataclasses import dataclass\n"
        "from unbunch.transit.control.policy import Policy\n"
        "@dataclass(frozen=True)\n"
        "class Always(Policy):\n"
        "    seconds: float = 1\n"
        "    def hold_s(self, situations):\n"
        "        return self.seconds + 0 * situations['load']\n"
    )
    holds = select_mode(
        get_subject_advice(make_bus_pings(3000, "subject"), policy=f"{file}:Always seconds=500"), "HOLD"
    )
    assert set(holds.hold_s) == {90}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fastest", "choose from none, consensus"),
        ("even-headway beta=1", "no parameter beta; it has alpha"),
        ("even-headway alpha=0,7", "must be a number"),
        ("missing.py:Mine", "no policy file missing.py"),
    ],
)
def test_invalid_policy_error_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        create_policy(text, ControlSettings())


def test_no_hold_for_stationary_follower():
    subject = make_gps_pings(
        [(3000, 0), (3280, 2800), (3400, 2800), (4120, 10_000)], vehicle="subject", interval_s=30, load=20
    )
    behind = make_gps_pings([(3031, 0), (3309, 2780), (3600, 2780)], vehicle="behind", interval_s=30, load=20)
    holds = select_mode(get_subject_advice(subject, behind, policy="forward-headway"), "HOLD")
    assert holds[holds.time < 3400].empty
