from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from prometheus_client import generate_latest

from benchmarks.datasets import iter_batches
from tests.support.prometheus import run_prometheus, run_promtool
from tests.support.read_models import (
    UNSAFE_NAME,
    FakeClock,
    create_read_model,
    get_morning_results,
    get_partitioned_results,
    get_unsafe_name_results,
    run_engine,
    simulate_city,
)
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.sinks import tables
from unbunch.streams.views.read_model import ReadModel
from unbunch.transit.settings import EngineSettings
from unbunch.web.server import serve_http

DIRECTION_LABELS = {"operator": "", "route": "SIM1", "direction": "0"}


def collect_samples(read_model):
    """Return every sample except the stage durations, which vary between runs."""
    return {
        (sample.name.removeprefix("unbunch_"), *sample.labels.values()): sample.value
        for family in read_model.registry.collect()
        for sample in family.samples
        if "stage" not in sample.labels
    }


def test_gauges_describe_the_last_half_hour_of_headways():
    read_model = create_read_model(get_morning_results())
    rows = pa.concat_tables(map(tables.build_headway_table, get_morning_results())).to_pandas()
    rows = rows[(rows.route == "SIM1") & (rows.direction == "0")]
    recent = rows[rows.known_at.astype("int64") / 1000 >= read_model.get_snapshot().stream_time // 300 * 300 - 1500]
    headway, nominal = recent.headway_s, recent.nominal_s

    def get_value(name):
        return read_model.registry.get_sample_value(f"unbunch_{name}", DIRECTION_LABELS)

    assert get_value("headway_seconds_count") == len(rows)
    assert get_value("recent_headways") == len(recent) > 50
    assert get_value("headway_min_seconds") == pytest.approx(headway.min())
    assert get_value("headway_mean_seconds") == pytest.approx(headway.mean())
    assert get_value("headway_bunched_ratio") == pytest.approx((headway < 0.25 * nominal).mean())
    assert get_value("headway_gapped_ratio") == pytest.approx((headway > 1.5 * nominal).mean())


def test_every_ping_is_counted_once():
    counts = collect_samples(create_read_model(get_morning_results()))
    assert sum(value for key, value in counts.items() if key[0] == "pings_total") == 14_000


@pytest.mark.parametrize("stage", ["track", "predict", "forecast", "control"])
def test_every_stage_has_a_duration(stage):
    registry = create_read_model(get_morning_results()).registry
    batch_count = registry.get_sample_value("unbunch_stage_duration_seconds_count", {"stage": stage})
    assert batch_count == len(get_morning_results())


def test_batching_changes_no_metric():
    coarse = run_engine(simulate_city().pings[:14_000], simulate_city().network, size=14_000)
    assert collect_samples(create_read_model(coarse)) == pytest.approx(
        collect_samples(create_read_model(get_morning_results()))
    )


def test_two_partitions_give_the_metrics_of_one():
    read_model = ReadModel(EngineSettings(), FakeClock())
    for partition_id, results in enumerate(get_partitioned_results()):
        sink = read_model.assign_partition(partition_id)
        for result in results:
            sink.write_result(result)
        sink.commit_counts()
    assert collect_samples(read_model) == pytest.approx(collect_samples(create_read_model(get_morning_results())))
    read_model.revoke_partition(0)
    assert not [key for key in collect_samples(read_model) if "SIM1" in key]


def test_a_replay_from_a_checkpoint_counts_nothing_twice():
    read_model = ReadModel(EngineSettings(), FakeClock())
    sink = read_model.assign_partition(0)
    for result in get_morning_results()[:-2]:
        sink.write_result(result)
    checkpoint = sink.state.create_snapshot()
    sink.commit_counts()
    sink.write_result(get_morning_results()[-2])
    sink = read_model.assign_partition(0)
    sink.state.restore_snapshot(checkpoint)
    for result in get_morning_results()[-2:]:
        sink.write_result(result)
    sink.commit_counts()
    assert collect_samples(read_model) == pytest.approx(collect_samples(create_read_model(get_morning_results())))


def test_a_stalled_pipeline_drops_its_gauges_and_a_day_later_its_routes():
    wall_clock = FakeClock()
    read_model = create_read_model(get_morning_results(), wall_clock)
    before = collect_samples(read_model)
    wall_clock.seconds = 600
    after = collect_samples(read_model)
    assert after["feed_age_seconds",] == pytest.approx(before["feed_age_seconds",] + 600)
    assert after["last_bus_timestamp_seconds", "", "SIM1"] == before["last_bus_timestamp_seconds", "", "SIM1"]
    assert {key[0] for key in before} - {key[0] for key in after} >= {"buses", "headway_bunched_ratio"}
    wall_clock.seconds = 90_000
    assert not [key for key in collect_samples(read_model) if "SIM1" in key]


def test_the_totals_of_a_revoked_partition_are_evicted():
    wall_clock, (busiest, others) = FakeClock(), get_partitioned_results()
    read_model = create_read_model(others, wall_clock)
    sink = read_model.assign_partition(1)
    for result in busiest:
        sink.write_result(result)
    sink.commit_counts()
    read_model.revoke_partition(1)
    assert ("", "SIM1", "0") in read_model.get_snapshot().totals["headways"]
    wall_clock.seconds = 60
    read_model.write_result(others[-1])
    assert {labels[1] for labels in read_model.get_snapshot().totals["headways"]} == {"SIM2", "SIM4"}


def test_the_end_of_a_feed_leaves_finite_values():
    engine = Engine(simulate_city().network)
    read_model = create_read_model(
        map(engine.process_batch, [*iter_batches(simulate_city().pings[:3000], 1000), END_OF_FEED])
    )
    values = collect_samples(read_model)
    assert sum(value for key, value in values.items() if key[0] == "pings_total") == 3000
    assert any(key[0] == "headway_seconds_count" and value > 0 for key, value in values.items())
    assert {key: value for key, value in values.items() if not np.isfinite(value)} == {}


def test_live_eta_error_grows_with_the_horizon():
    counts = collect_samples(create_read_model(get_morning_results()))
    near, far = (
        counts["eta_error_seconds_sum", band] / counts["eta_error_seconds_count", band]
        for band in ("0-3 min", "10-15 min")
    )
    assert 0 < near < far < 300


def test_promtool_accepts_the_metrics():
    read_model = create_read_model(get_unsafe_name_results())
    read_model.consumer_lag["unbunch.pings", 0] = 3
    run_promtool("check", "metrics", input=generate_latest(read_model.registry).decode())


def test_prometheus_scrapes_the_server_and_names_stay_text(tmp_path):
    with serve_http(create_read_model(get_unsafe_name_results())) as url, run_prometheus(tmp_path, url) as server:
        assert server.wait_for_series("sum(unbunch_pings_total)") == [({}, 14_000)]
        routes = server.query_series("sum by (route) (unbunch_buses)")
        assert {labels["route"] for labels, _ in routes} == {UNSAFE_NAME, "SIM2", "SIM4"}


def test_the_manual_lists_every_metric():
    manual = (Path(__file__).parents[3] / "docs" / "monitoring.md").read_text()
    for family in create_read_model([]).registry.collect():
        name = family.name.removeprefix("unbunch_") + "_total" * (family.type == "counter")
        assert f"| `{name}` | {family.type} |" in manual
