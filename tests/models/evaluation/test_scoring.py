"""Labels, baselines and scores, on buses whose arrivals are known."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import synthetic
from unbunch.cli.score_tables import print_backtest
from unbunch.models.baselines.kalman import apply_kalman_step
from unbunch.models.baselines.trainer import BaselineTrainer
from unbunch.models.evaluation.accumulator import ErrorAccumulator
from unbunch.models.evaluation.scores import build_report, build_stop_table
from unbunch.models.link_statistics import LinkStatistics, compute_mean_seconds, get_time_bin
from unbunch.sim.history import simulate_history
from unbunch.streams.engine import END_OF_FEED, PredictionPipeline
from unbunch.streams.training.passes import ArchivePasses, slice_batches
from unbunch.transit.jit import compile_kernel
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network, PatternSchedule
from unbunch.transit.prediction.etas import SOURCE_ROUTE
from unbunch.transit.schedule.service_day import DAY_S, compute_service_seconds
from unbunch.transit.settings import EngineSettings
from unbunch.transit.simulated import SIMULATED_NOTICE
from unbunch.transit.state import CompositeState
from unbunch.web.report.backtest import build_backtest_report

NETWORK_INDEX = NetworkIndex(Network(synthetic.build_street()))


def create_bus(start, link_s, **options):
    return synthetic.make_gps_pings([(start, 0), (start + 6 * link_s, 3000)], vehicle=str(start), **options)


def create_passes(*buses, network_index=NETWORK_INDEX, batch_size=97):
    pings = synthetic.merge_pings(*buses)
    return ArchivePasses(
        lambda: synthetic.split_batches(pings, range(0, len(pings), batch_size)),
        network_index,
        EngineSettings(),
        lambda *_: None,
    )


class BiasedPredictor:
    """Exact for a bus at 10 m/s, except for a constant `bias_s`."""

    state = CompositeState()

    def __init__(self, bias_s):
        self.bias_s = bias_s

    def predict_etas(self, tracking, etas):
        metres = (
            tracking.network_index.arrays.stops["arrive_m"][etas.stop]
            - tracking.fixes["position"][etas.get_fix_indexes()]
        )
        etas.seconds[:], etas.source[:] = metres / 10 + self.bias_s, SOURCE_ROUTE
        etas.low[:], etas.high[:] = etas.seconds - 20, etas.seconds + 20


def get_scores(accumulator, *models):
    return {entry["name"]: entry for entry in build_report(accumulator, models)["predictors"]}


def test_metrics_match_known_errors():
    accumulator = create_passes(*(create_bus(600 * n, 50) for n in range(12))).score_predictors(
        "", {"a": BiasedPredictor(10), "b": BiasedPredictor(45)}, -np.inf
    )
    a, b = (get_scores(accumulator, "a")[name] for name in "ab")
    assert [a["overall"][name] for name in ("mae_s", "rmse_s", "bias_s")] == pytest.approx([10, 10, -10], 1e-3)
    assert (a["overall"]["inside"], get_scores(accumulator, "a", "b")["b"]["overall"]["inside"]) == (1, 0)
    assert (a["coverage"], a["kind"], b["kind"]) == (1, "model", "baseline")
    assert a["overall"]["mae_interval_s"] == pytest.approx([10, 10], 1e-3)
    # A bus that is 45 s early is accurate three minutes ahead, and not nearer.
    assert list(accumulator.group_sums["accurate_count"][1, :2] / accumulator.group_sums["row_count"][1, :2]) == [0, 1]
    assert sum(band["rows"] for band in a["by_horizon"]) == a["overall"]["rows"] == a["by_route"][0]["rows"]
    stops = build_stop_table(accumulator, ["a"]).to_pandas().query("predictor == 'b'")
    assert list(stops.stop_id) == list("BCDEFG") and stops.mae_s.to_numpy() == pytest.approx(45, 1e-3)


def test_significance_is_computed_over_journeys():
    accumulator = create_passes(*(create_bus(600 * n, 70 + n, interval_s=2) for n in range(5))).score_predictors(
        "", {"a": BiasedPredictor(0)}, -np.inf
    )
    overall = get_scores(accumulator, "a")["a"]["overall"]
    assert overall["rows"] > 3000 and overall["gain"] < 0
    assert overall["wilcoxon_p"] == pytest.approx(2 / 2**5)


def test_scored_rows_begin_at_start_time_for_any_batch_size():
    buses = [create_bus(3000 * n, 60) for n in range(8)]
    small, large = (
        create_passes(*buses, batch_size=size).score_predictors("", {}, synthetic.NOON + 11_000) for size in (5, 10_000)
    )
    assert small.ping_counts == large.ping_counts and small.ping_counts["pings"] == 4 * len(buses[0])
    np.testing.assert_allclose(small.group_sums["absolute_error"], large.group_sums["absolute_error"])


def test_report_is_independent_of_scoring_chunk_size(monkeypatch):
    passes = create_passes(*(create_bus(100 * n, 50 + 3 * n) for n in range(12)), batch_size=10_000)
    expected = build_report(passes.score_predictors("", {"a": BiasedPredictor(10)}, -np.inf), ["a"])
    monkeypatch.setattr("unbunch.streams.training.passes.SCORING_CHUNK_PINGS", 7)
    assert build_report(passes.score_predictors("", {"a": BiasedPredictor(10)}, -np.inf), ["a"]) == expected


def test_scoring_reads_the_archive_once_and_no_further_than_its_end():
    buses, read = [create_bus(3000 * n, 60) for n in range(8)], []
    passes = create_passes(*buses, batch_size=len(buses[0]))
    counted = replace(passes, batches=lambda: (read.append(batch) or batch for batch in passes.batches()))
    assert counted.pings_per_minute[1].sum() == 8 * len(buses[0])
    read.clear()
    accumulator = counted.score_predictors("", {}, synthetic.NOON + 2000, synthetic.NOON + 8000)
    assert accumulator.ping_counts["pings"] == 2 * len(buses[0]) and sum(len(b.pings) for b in read) == 4 * len(
        buses[0]
    )


def test_stops_not_reached_within_half_an_hour_are_not_scored():
    stalled = synthetic.make_gps_pings([(0, 0), (110, 1100), (2100, 1400), (2260, 3000)])
    accumulator = create_passes(stalled).score_predictors("", {}, -np.inf)
    reached = synthetic.make_gps_pings([(0, 0), (110, 1100), (1100, 1400), (1260, 3000)])
    rows = [
        create_passes(reached).score_predictors("", {}, -np.inf).node_sums["row_count"][0, 6],
        accumulator.node_sums["row_count"][0, 6],
    ]
    assert rows[0] < rows[1] == 180


def test_bus_on_branch_does_not_label_trunk_stops():
    trunk = synthetic.build_street("ABCDE")[0]
    corner = [(0, 0), (1000, 0), (1000, 1000)]
    branch = synthetic.build_pattern(corner, list(zip("ABCXY", range(0, 2001, 500), strict=True)), id="branch")
    accumulator = create_passes(
        synthetic.make_path_pings(corner), network_index=NetworkIndex(Network((trunk, branch)))
    ).score_predictors("", {}, -np.inf)
    assert set(build_stop_table(accumulator, []).to_pandas().stop_id) == set("BCXY")


def test_profiles_vary_by_time_bin_and_can_exclude_a_fold():
    # From a Wednesday: slow at noon, quick at midnight, and quicker on Saturday.
    starts = [
        (DAY_S * day + hour * 3600 + 60 * n, day, hour) for day in range(4) for hour in (0, 12) for n in range(40)
    ]
    buses = [create_bus(start, 30 if day == 3 else 60 if hour else 120, interval_s=30) for start, day, hour in starts]
    statistics = LinkStatistics(NETWORK_INDEX)
    for tracking in create_passes(*buses, batch_size=5000).iter_tracking(""):
        statistics.observe_arrivals(tracking)
    times = synthetic.NOON + np.array([0, 12 * 3600, 3 * DAY_S]) + 1200
    time_bins = [compute_time_bin(local_s) for local_s in compute_service_seconds(times, "UTC")]
    assert compute_mean_seconds(statistics.compute_profiles())[time_bins, 3] == pytest.approx([120, 60, 30], abs=7)
    without_saturday = statistics.compute_profiles(excluded_fold=statistics.assign_folds(times)[2])[time_bins[2], 3]
    assert (without_saturday["bus_count"], without_saturday["typical_s"]) == (0, pytest.approx(120, abs=3))


@compile_kernel
def compute_time_bin(local_s):
    return get_time_bin(local_s)


def test_kalman_step_matches_published_example():
    history = np.array([380, 420, 400])
    assert apply_kalman_step.py_func(300, history.mean(), history.var(), 72.4) == pytest.approx(
        (355.976, 149.270), abs=1e-3
    )


def compute_baseline_etas(passes, start):
    """Return each baseline's seconds from the last bus's ping at 1,000 m to the stops at 2,000 and 2,500 m."""
    trainer, seconds_by_name = BaselineTrainer(passes.network_index), {}
    earlier = ArchivePasses(
        slice_batches(passes.batches, end=synthetic.NOON + start),
        passes.network_index,
        passes.settings,
        passes.progress,
    )
    for tracking, etas in earlier.iter_predictions(""):
        trainer.observe_batch(tracking, etas)
    later = ArchivePasses(
        slice_batches(passes.batches, synthetic.NOON + start), passes.network_index, passes.settings, passes.progress
    )
    for name, baseline in trainer.create_baselines().items():
        for tracking, etas in later.iter_predictions("", baseline):
            for fix in np.flatnonzero(np.abs(tracking.fixes["position"] - 1000) < 1):
                seconds_by_name[name] = etas.seconds[etas.offsets[fix] + 1 : etas.offsets[fix] + 3]
    return seconds_by_name


def test_each_baseline_times_a_link_by_its_rule():
    earlier = [create_bus(DAY_S * day + 60 * n, s) for day, s in ((-2, 40), (-1, 60), (0, 50)) for n in range(-20, 20)]
    actual = compute_baseline_etas(
        create_passes(*earlier, create_bus(DAY_S - 700, 100), create_bus(DAY_S, 50), batch_size=5000), DAY_S / 2
    )
    link_s = {name: np.diff(seconds)[0] for name, seconds in actual.items()}
    assert link_s["historical"] == pytest.approx(50, abs=0.5)
    assert link_s["last vehicle"] == pytest.approx(100, abs=0.5)
    assert link_s["blend"] == pytest.approx(0.618 * 50 + 0.382 * 100, abs=0.5)
    variance = np.var([40, 60, 50])
    _, error = apply_kalman_step.py_func(0, 50, variance, 100)
    assert link_s["kalman"] == pytest.approx(apply_kalman_step.py_func(100, 50, variance, error)[0], abs=0.5)
    assert 50 < link_s["ratio 15 min"] < link_s["ratio 60 min"] < 75
    assert "feed" not in actual and "timetable" not in actual


def test_the_timetable_baseline_carries_the_delay_forward():
    day = int(synthetic.NOON // DAY_S)
    times = 43_200 + 80.0 * np.arange(7)[None]
    schedule = PatternSchedule(("t",), times, np.zeros(1, int), (np.array([day, day + 1]),))
    passes = create_passes(
        create_bus(0, 50),
        create_bus(DAY_S + 200, 50),
        network_index=NetworkIndex(Network(synthetic.build_street(schedule=schedule)[:1])),
    )
    assert compute_baseline_etas(passes, DAY_S / 2)["timetable"] == pytest.approx([156, 236], abs=1)


class FaultyPredictor(BiasedPredictor):
    """Exact, except that on `failing_calls` it overwrites the ETAs with `value` and, unless that is NaN, raises."""

    def __init__(self, failing_calls, value):
        super().__init__(0)
        self.failing_calls, self.value, self.call_count = failing_calls, value, 0

    def predict_etas(self, tracking, etas):
        super().predict_etas(tracking, etas)
        self.call_count += 1
        if self.call_count in self.failing_calls:
            etas.seconds[:] = self.value
            if not np.isnan(self.value):
                raise RuntimeError("predictor bug")


@pytest.mark.parametrize("value", [9999, np.nan])
@pytest.mark.parametrize("failing_calls", [range(999), range(6, 999), [8]])
def test_a_failing_predictor_is_scored_as_served_and_changes_no_other_score(failing_calls, value, caplog):
    passes = create_passes(*(create_bus(100 * n, 50 + n) for n in range(12)), batch_size=20)
    expected = get_scores(passes.score_predictors("", {"healthy": BiasedPredictor(10)}, -np.inf), "healthy")
    accumulator = passes.score_predictors(
        "", {"faulty": FaultyPredictor(failing_calls, value), "healthy": BiasedPredictor(10)}, -np.inf
    )
    actual = get_scores(accumulator, "faulty", "healthy")
    faulty = actual.pop("faulty")
    assert actual == expected and actual["healthy"]["failed_pings"] == 0
    assert "fall back to link times" in caplog.text

    pipeline = PredictionPipeline(NETWORK_INDEX, EngineSettings(), FaultyPredictor(failing_calls, value))
    served, fallback_count = ErrorAccumulator(NETWORK_INDEX, ["served"]), 0
    for batch in [*passes.batches(), END_OF_FEED]:
        tracking, etas, _ = pipeline.process_batch(batch)
        served.observe_batch(tracking, {"served": etas})
        fallback_count += pipeline.fallback_count
    assert faulty["overall"]["mae_s"] == get_scores(served)["served"]["overall"]["mae_s"]
    assert faulty["failed_pings"] == fallback_count > 0


def test_the_terminal_and_the_report_warn_of_failures_and_of_simulated_pings(capsys):
    history = simulate_history("small")
    passes = ArchivePasses(history.iter_batches, NetworkIndex(history.network), EngineSettings(), lambda *_: None)
    accumulator = passes.score_predictors(
        "", {"faulty": FaultyPredictor([1], 0), "healthy": BiasedPredictor(0)}, -np.inf
    )
    result = {
        "protocol": "causal",
        "test_from": "",
        "timezone": "UTC",
        **build_report(accumulator, ["faulty", "healthy"]),
    }
    expected = [
        SIMULATED_NOTICE,
        f"Predictor 'faulty' failed on {accumulator.ping_counts['with_eta']:,} pings,"
        " which are scored with ETAs from link times.",
    ]
    print_backtest(result)
    assert capsys.readouterr().out.split("\n\n")[:2] == build_backtest_report(result).warnings == expected
    assert build_report(create_passes(create_bus(0, 50)).score_predictors("", {}, -np.inf), [])["simulated"] is False
