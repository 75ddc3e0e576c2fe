import shutil

import pandas as pd
import pytest

from benchmarks.datasets import iter_batches
from tests.support.assertions import assert_same_runs, read_summary
from tests.support.formats import STORED_DIRECTORY, read_stored_pings
from unbunch.streams.engine import Engine
from unbunch.streams.runners.live import LiveOutput, validate_live_output
from unbunch.streams.sinks.run_directory import RunDirectory, read_manifest
from unbunch.streams.sinks.summary import RunSummary
from unbunch.transit.errors import InputError
from unbunch.transit.network.serialization import deserialize_network
from unbunch.transit.settings import EngineSettings


@pytest.fixture
def finished_run(tmp_path):
    return shutil.copytree(STORED_DIRECTORY / "run-1", tmp_path / "run")


def assert_unchanged_run(directory):
    def read_files(root):
        paths = [*root.glob("[!.]*"), *root.glob("*.parquet/*")]
        return {path.relative_to(root): path.read_bytes() for path in paths if path.is_file()}

    assert read_files(directory) == read_files(STORED_DIRECTORY / "run-1")


def test_a_checkpointed_replay_over_an_earlier_one_resumes_and_then_replaces_it(finished_run):
    engine = Engine(deserialize_network((finished_run / "network.bin").read_bytes()))
    first, second = map(engine.process_batch, iter_batches(read_stored_pings()[:800], 400))
    with RunDirectory(finished_run, EngineSettings(), etas=False) as run_directory:
        run_directory.write_result(first)
        run_directory.write_checkpoint({}, offset=1)
        run_directory.write_result(second)
    assert_unchanged_run(finished_run)

    summary = RunSummary(EngineSettings().headways)
    for result in (first, second):
        summary.write_result(result)
    with RunDirectory(finished_run, EngineSettings(), etas=False, resume=True, summary=summary) as run_directory:
        assert run_directory.resumed_checkpoint.metadata["offset"] == 1
        run_directory.truncate_to_checkpoint()
        run_directory.write_result(second)
        run_directory.finish_output()
        run_directory.delete_checkpoint()
    event_count = len(first.tracking.stop_events) + len(second.tracking.stop_events)
    assert len(pd.read_parquet(finished_run / "stop_events.parquet")) == event_count > 0
    assert read_summary(finished_run)["read"] == 800
    assert not (finished_run / "etas.parquet").exists() and not list(finished_run.glob(".*"))


def test_a_live_run_does_not_replace_a_finished_replay(finished_run):
    with pytest.raises(InputError, match="holds a finished replay"):
        RunDirectory(finished_run, EngineSettings(), kind="live")
    assert_unchanged_run(finished_run)


def test_a_resumed_run_records_its_new_policy_and_the_earlier_ones(tmp_path):
    for policy in ("none", "consensus", "consensus", "even-headway"):
        with RunDirectory(tmp_path, EngineSettings(policy=policy), kind="live", resume=True) as run_directory:
            run_directory.write_checkpoint({})
        assert read_manifest(tmp_path)["settings"]["policy"] == policy
    earlier_settings = read_manifest(tmp_path)["earlier_settings"]
    assert [settings["policy"] for settings in earlier_settings] == ["none", "consensus"]


def test_live_refuses_the_directory_of_control(tmp_path):
    with RunDirectory(tmp_path, EngineSettings(), kind="live", run=1) as run_directory:
        run_directory.write_checkpoint({}, topic_id="topic")
    with pytest.raises(InputError, match="unbunch control"):
        validate_live_output(LiveOutput(tmp_path, "feed"))


@pytest.mark.parametrize("table", ["stop_events", "etas"])
def test_runs_do_not_agree_if_either_lacks_a_table(finished_run, table):
    shutil.rmtree(finished_run / f"{table}.parquet")
    for runs in ((finished_run, STORED_DIRECTORY / "run-1"), (STORED_DIRECTORY / "run-1", finished_run)):
        with pytest.raises(FileNotFoundError, match=table):
            assert_same_runs(*runs)
