import json
import time
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import yaml

from benchmarks.datasets import iter_batches, write_pings
from tests.support.dashboards import iter_queries
from tests.support.prometheus import run_prometheus, run_promtool
from tests.support.read_models import UNSAFE_NAME, simulate_city
from unbunch.streams.sinks.openmetrics import split_at_steps
from unbunch.transit.timestamps import to_seconds


def test_ticks_fall_on_every_step_but_skip_a_long_silence():
    morning = simulate_city().pings[:500]
    week = pa.scalar(7 * 86_400_000, pa.duration("ms"))
    later = morning.set_column(1, "received", pc.add(morning["received"], week))
    split_batches = list(split_at_steps(iter_batches(pa.concat_tables([morning, later]), 130), 120))
    stream_times = [batch.stream_time for batch in split_batches]
    ticks = sorted({stream_time for stream_time in stream_times if stream_time % 120 == 0})
    assert sum(len(batch.pings) for batch in split_batches) == 1000 and stream_times == sorted(stream_times)
    assert sum(after - before > 120 for before, after in pairwise(ticks)) == 1
    assert all((to_seconds(batch.pings["received"]) <= batch.stream_time).all() for batch in split_batches)


def test_prometheus_imports_and_retains_an_archive_at_its_stream_times(unbunch, tmp_path):
    pings = simulate_city().pings[:14_000]
    pings = pings.set_column(3, "route", pc.replace_substring(pings["route"], "SIM1", UNSAFE_NAME))
    result = unbunch("history", write_pings(pings, tmp_path / "pings.parquet"), "--out", tmp_path / "history", "--json")
    files = [Path(file) for file in json.loads(result.out)["files"]]
    assert len(files) == 2  # the morning in Shanghai spans midnight in UTC
    (tmp_path / "today.om").write_text(f"up 1 {int(time.time())}\n# EOF\n")
    for file in (*files, tmp_path / "today.om"):
        run_promtool("tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=24h", file, tmp_path / "tsdb")

    compose = yaml.safe_load((Path(__file__).parents[3] / "docker" / "compose.yaml").read_text())
    retention = [flag for flag in compose["services"]["prometheus"]["command"] if "retention" in flag]
    flags = [flag.replace("${RETENTION_SIZE:-", "").rstrip("}") for flag in retention]
    received = to_seconds(pings["received"])
    at = received[-1] // 120 * 120
    with run_prometheus(tmp_path, flags=flags) as server:
        assert server.query_series("sum(unbunch_pings_total)", time=at) == [({}, (received <= at).sum())]
        assert UNSAFE_NAME in [labels["route"] for labels, _ in server.query_series("unbunch_buses", time=at)]
        assert [title for title, query in iter_queries("service") if not server.query_series(query, time=at)] == []
    with run_prometheus(tmp_path) as server:  # with the default retention, by age
        assert server.query_series("unbunch_pings_total", time=at) == []


@pytest.mark.parametrize("name", ["notes.txt", "unbunch-mine.om"])
def test_a_directory_with_other_files_is_refused(unbunch, tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = unbunch("history", "missing.csv", "--out", tmp_path)
    assert result.code and name in result.err and (tmp_path / name).read_text() == "mine"
