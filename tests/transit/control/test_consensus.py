import numpy as np
import pandas as pd
import pytest

from tests.support.synthetic import NOON, build_street, collect_outputs, make_gps_pings, run_engine
from unbunch.replay.archive import Archive
from unbunch.replay.options import ReadOptions
from unbunch.streams.engine import Engine
from unbunch.transit.network.model import Network
from unbunch.transit.settings import EngineSettings

LINE = build_street("ABCDEFGHIJKLMNOPQRSTU")
REGULAR_BUSES = [
    make_gps_pings([(start_s, 0), (start_s + 1000, 10_000)], vehicle=f"at {start_s}", load=20)
    for start_s in range(0, 3000, 300)
]


def get_leader_advice(leader, follower, **columns):
    buses = (
        *REGULAR_BUSES,
        make_gps_pings(leader, vehicle="leader", **columns),
        make_gps_pings(follower, vehicle="follower", load=5),
    )
    rows = run_engine(LINE, *buses, settings=EngineSettings(policy="consensus")).advice
    assert set(rows[rows["mode"] == "EXPRESS"].vehicle) <= {"leader"}
    return rows[rows.vehicle == "leader"]


def list_mode_changes(rows):
    return list(rows["mode"][rows["mode"] != rows["mode"].shift()])


@pytest.mark.parametrize(("load", "gap", "express"), [(60, 60, True), (30, 60, False), (60, 180, False)])
def test_express_needs_a_full_bus_and_a_close_follower(load, gap, express):
    rows = get_leader_advice([(3000, 0), (4000, 10_000)], [(3000 + gap, 0), (4000 + gap, 10_000)], load=load)
    assert ("EXPRESS" in list_mode_changes(rows)) == express


def test_express_lasts_until_the_gap_has_recovered():
    follower = [(3060, 0), (3260, 2000), (3380, 2000), (3580, 4000), (3700, 4000), (4300, 10_000)]
    rows = get_leader_advice([(3000, 0), (4000, 10_000)], follower, load=60)
    assert list_mode_changes(rows) == ["NORMAL", "EXPRESS", "NORMAL"]
    # The gap exceeds the start threshold at about 3310, and twice that only in the second standstill.
    assert 3580 < rows.time.iloc[-1] < 3700
    express = rows[rows["mode"] == "EXPRESS"]
    assert "60 riders aboard;" in express.reason.iloc[0]
    assert (express.expires.to_numpy() >= rows.time.to_numpy()[2:]).all()


def test_unknown_load_is_estimated_from_gap_ahead_and_marked():
    rows = get_leader_advice([(3400, 0), (4400, 10_000)], [(3450, 0), (4450, 10_000)])
    assert "(estimated)" in rows[rows["mode"] == "EXPRESS"].reason.iloc[0]
    assert list_mode_changes(get_leader_advice([(3000, 0), (4000, 10_000)], [(3050, 0), (4050, 10_000)])) == ["NORMAL"]


def test_advice_is_withdrawn_when_bus_times_out():
    last = get_leader_advice([(3000, 0), (3300, 3000)], [(3060, 0), (4060, 10_000)], load=60).iloc[-1]
    assert (last["mode"], last.time, last.reason) == ("NORMAL", 3420, "no recent position")


@pytest.mark.parametrize("back_m", [10, 200])
def test_advice_expires_when_the_fix_is_frozen(back_m):
    # The follower's latest ping is always the older one, which makes its ETA the earlier.
    follower = [(3061, 0), (3361 - back_m / 10, 3000 - back_m), (4000, 3000 - back_m)]
    rows = get_leader_advice([(3000, 0), (3300, 3000), (4000, 3000)], follower, load=60)
    assert list_mode_changes(rows) == ["NORMAL", "EXPRESS", "NORMAL"] and rows.time.iloc[-1] == 3600


def test_last_bus_never_gets_express_advice():
    last = make_gps_pings([(3600, 0), (4600, 10_000)], load=np.float32(80))
    assert set(run_engine(LINE, *REGULAR_BUSES, last, settings=EngineSettings(policy="consensus")).advice["mode"]) == {
        "NORMAL"
    }


@pytest.mark.parametrize(
    ("leader_column", "follower_column", "expected"),
    [
        ("occupancy_status", "load", ("50 riders aboard (estimated)", "the next bus carries 33")),
        ("load", "occupancy_status", ("50 riders aboard", "the next bus carries 33 (estimated)")),
    ],
)
def test_a_load_from_an_occupancy_class_is_marked_as_estimated(tmp_path, leader_column, follower_column, expected):
    cells = {"load": (50, 33), "occupancy_status": ("STANDING_ROOM_ONLY", "FEW_SEATS_AVAILABLE")}
    leader = make_gps_pings([(3000, 0), (4000, 10_000)], vehicle="leader", **{leader_column: cells[leader_column][0]})
    follower = make_gps_pings(
        [(3060, 0), (4060, 10_000)], vehicle="follower", **{follower_column: cells[follower_column][1]}
    )
    pings = pd.concat([*REGULAR_BUSES, leader, follower])
    pings.assign(time=pings.time + NOON, lat=1e-5).to_csv(tmp_path / "pings.csv", index=False)
    engine = Engine(Network(LINE), EngineSettings(policy="consensus"))
    with Archive([tmp_path / "pings.csv"], ReadOptions()) as archive:
        rows = collect_outputs([engine.process_batch(batch) for batch in archive.iter_batches()]).advice
    express = rows[rows["mode"] == "EXPRESS"].iloc[0]
    assert tuple(express.reason.split("; ")[::2]) == expected
    assert express.load_estimated == (leader_column == "occupancy_status")
