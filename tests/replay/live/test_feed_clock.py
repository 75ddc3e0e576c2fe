import numpy as np
import pytest

from tests.support.feeds import EIGHT_AM
from unbunch.replay.live.feed_clock import FeedClock

HOUR_S = 3600
YEAR_S = 31_557_600


def read_stream_times(responses, last_stream_time=-np.inf):
    """Return stream time after each (response time, fix times) pair, polled 30 s apart, relative to EIGHT_AM."""
    elapsed = [0.0]
    feed_clock = FeedClock(monotonic=lambda: elapsed[0], wall=lambda: EIGHT_AM + elapsed[0])
    feed_clock.resume_time(EIGHT_AM + last_stream_time)
    stream_times = []
    for response_time, fixes in responses:
        feed_clock.observe_response(EIGHT_AM + response_time, EIGHT_AM + np.array(fixes, float))
        stream_times.append(feed_clock.read_time() - EIGHT_AM)
        elapsed[0] += 30
    return stream_times


def measure_offsets(response_offsets, fix_offsets, last_stream_time=-np.inf):
    """Return stream time minus wall time after each response of five buses, given each clock's offsets."""
    polls = 30 * np.arange(len(response_offsets))
    fixes = (polls + fix_offsets)[:, None] - np.arange(5)
    return (
        (read_stream_times(zip(polls + response_offsets, fixes, strict=True), last_stream_time) - polls)
        .round()
        .tolist()
    )


@pytest.mark.parametrize(
    "second_response",
    [
        (30, [20, 25, 70 * YEAR_S]),
        (30, [YEAR_S]),
        (70 * YEAR_S, [25]),
        (-50 * YEAR_S, []),
        (0, [-5]),
        (np.nan, [YEAR_S]),
    ],
    ids=["one outlier fix", "only an outlier fix", "an outlier stamp", "an old stamp", "a frozen feed", "no stamp"],
)
def test_one_anomalous_response_does_not_shift_or_stop_stream_time(second_response):
    assert read_stream_times([(0, [-5]), second_response, (60, [55])]) == pytest.approx([0, 30, 60], abs=5)


def test_stream_time_follows_a_delayed_feed_and_its_catch_up():
    assert read_stream_times([(-YEAR_S, []), (60 - YEAR_S, []), (60, [])]) == [-YEAR_S, 60 - YEAR_S, 60]


def test_latest_plausible_fix_sets_time_without_response_time():
    assert read_stream_times([(np.nan, [-7200, -40, -30, -12, YEAR_S])]) == [-12]


def test_outlier_first_response_time_falls_back_to_fixes_or_wall_clock():
    assert read_stream_times([(70 * YEAR_S, [-5]), (30, [25])]) == [-5, 30]
    assert read_stream_times([(70 * YEAR_S, []), (30, [25])]) == [0, 30]


@pytest.mark.parametrize("error_s", [HOUR_S, -HOUR_S])
@pytest.mark.parametrize("wrong_polls", [[0], [2], [0, 1, 2, 3, 4], [2, 3, 4]])
def test_response_time_that_contradicts_the_fixes_is_ignored(error_s, wrong_polls):
    response_offsets = [error_s * (poll in wrong_polls) for poll in range(5)]
    assert measure_offsets(response_offsets, [0] * 5) == [0] * 5


@pytest.mark.parametrize("response_offsets", ["same", "correct", "missing"])
@pytest.mark.parametrize("step_s", [600, HOUR_S, -HOUR_S, -900])
def test_step_in_fix_times_is_followed_at_the_second_response(step_s, response_offsets):
    fix_offsets = [0, 0, step_s, step_s, step_s]
    response_times = {"same": fix_offsets, "correct": [0] * 5, "missing": [np.nan] * 5}[response_offsets]
    assert measure_offsets(response_times, fix_offsets) == [0, 0, 0, step_s, step_s]


def test_a_step_back_within_the_stale_limit_is_followed_too():
    offsets = [0, 0, -300, -300, -300]
    assert measure_offsets(offsets, offsets) == [0, 0, 0, -300, -300]


def test_step_to_wall_time_is_followed_immediately():
    offsets = [HOUR_S, 0, 0]
    assert measure_offsets(offsets, offsets) == offsets


@pytest.mark.parametrize("error_s", [HOUR_S, -HOUR_S])
def test_one_wrong_response_causes_no_step(error_s):
    offsets = [0, error_s, 0, error_s, 0]
    assert measure_offsets(offsets, offsets) == [0] * 5


def test_a_lagging_replica_causes_few_steps_back():
    offsets = [0, 0, -HOUR_S, -HOUR_S] * 10
    assert measure_offsets(offsets, offsets).count(-HOUR_S) == 1


@pytest.mark.parametrize(
    ("last_stream_time", "offset_s"), [(8 * HOUR_S - 330, 8 * HOUR_S), (8 * HOUR_S, 0), (-5 * HOUR_S, 0)]
)
def test_restart_takes_the_time_from_its_first_response(last_stream_time, offset_s):
    assert measure_offsets([offset_s] * 2, [offset_s] * 2, last_stream_time) == [offset_s] * 2


def test_a_restart_on_a_frozen_feed_does_not_step_back():
    assert read_stream_times([(-HOUR_S, [-HOUR_S - 5, -HOUR_S - 6])] * 3, last_stream_time=0) == pytest.approx(
        [0, 30, 60], abs=0.01
    )


def test_parked_buses_do_not_set_the_time():
    parked = [-HOUR_S, -HOUR_S - 10, -HOUR_S - 20]
    assert read_stream_times([(0, parked), (30, parked), (60, [*parked, 55]), (90, [*parked, 85])]) == [0, 30, 60, 90]


def test_fixes_lagging_a_correct_response_time_stay_late():
    assert measure_offsets([0] * 60, -20 * np.arange(60)) == [0] * 60


@pytest.mark.parametrize("last_stream_time", [-np.inf, -20], ids=["first start", "restart"])
def test_fixes_that_are_late_from_the_first_response_stay_late(last_stream_time):
    assert measure_offsets([0] * 5, [-720] * 5, last_stream_time) == [0] * 5


@pytest.mark.parametrize("has_response_time", [True, False])
@pytest.mark.parametrize("error_s", [HOUR_S, -HOUR_S])
def test_last_two_buses_of_a_fleet_do_not_overrule_the_wall_clock(error_s, has_response_time):
    def build_response(time):
        fleet = time - np.arange(20) if time < 60 else []
        return time if has_response_time else np.nan, [*fleet, time + error_s, time + error_s - 5]

    times = list(range(0, 240, 30))
    assert read_stream_times(map(build_response, times)) == times
