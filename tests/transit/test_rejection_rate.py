import pytest

from tests.support import synthetic
from unbunch.streams.engine import Engine
from unbunch.transit.network.model import Network
from unbunch.transit.rejection_rate import MassRejection, RejectionWindow, evaluate_ping_counts, find_mass_rejection


@pytest.mark.parametrize(
    ("usable_count", "reason_counts", "expected"),
    [
        (0, {"stale": 100}, MassRejection("stale", 100, 100)),
        (40, {"jump": 25, "bad_time": 35}, MassRejection("bad_time", 60, 100)),
        (50, {"jump": 50}, None),
        (30, {"stale": 70}, None),
        (1, {"unassigned": 99}, MassRejection("unassigned", 99, 100)),
        (0, {"stale": 4}, None),
        (10, {"filtered": 1000}, None),
        (41, {"unassigned": 59}, None),
        (0, {"unassigned": 59}, MassRejection("unassigned", 59, 59)),
        (0, {"unassigned": 59, "future": 41}, MassRejection("future", 41, 41)),
    ],
)
def test_mass_rejection_rule(usable_count, reason_counts, expected):
    assert find_mass_rejection(usable_count, reason_counts) == expected


def test_window_reports_mass_rejection_only_while_it_lasts():
    pings = synthetic.make_gps_pings([(0, 0), (1200, 3000)])
    pings["received"] = pings.time
    pings.loc[pings.time.between(300, 599), "time"] -= 3600
    table, engine, window = synthetic.merge_pings(pings), Engine(Network(synthetic.build_street())), RejectionWindow()
    flagged_times = []
    for batch in synthetic.split_batches(table, range(len(table))):
        window.add_result(engine.process_batch(batch).tracking)
        if rejection := evaluate_ping_counts(window.get_ping_counts()):
            assert rejection.reason == "stale"
            flagged_times.append(batch.stream_time - synthetic.NOON)
    assert (flagged_times[0], flagged_times[-1]) == (450, 600)
