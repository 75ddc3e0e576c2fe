"""A command that is interrupted or runs out of disk keeps the earlier output and completes no new one."""

import gzip
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.datasets import write_pings
from tests.support import trained_model
from tests.support.assertions import read_summary
from tests.support.formats import STORED_DIRECTORY
from unbunch.models.registry.directory import ModelFolder, write_model
from unbunch.models.registry.model import Model
from unbunch.sim.directory import write_simulation
from unbunch.storage.column_spool import ColumnSpool
from unbunch.storage.spool import TableSpool
from unbunch.streams.training.backtest import write_backtest
from unbunch.transit.network.model import Network


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return write_pings(trained_model.simulate_days().pings, tmp_path_factory.mktemp("archive") / "pings.parquet")


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` of any file fail, as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def assert_unfinished_but_readable(run_directory):
    assert not (run_directory / "summary.json").exists()
    for part in run_directory.glob("*.parquet/part-*"):
        pd.read_parquet(part)


def read_files(path):
    files = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    return {file.relative_to(path): file.read_bytes() for file in files}


def write_earlier_output(unbunch, command, output_path):
    """Write the output of `command` to `output_path`, and return the arguments that would replace it."""
    arguments = [command, STORED_DIRECTORY / "simulated-pings.parquet", "--out", output_path]
    if command == "train":
        shutil.copytree(STORED_DIRECTORY / "model-1", output_path)
    else:
        assert unbunch(*arguments).code == 0
    return arguments


@pytest.mark.parametrize("command", ["replay", "history", "network"])
def test_a_full_disk_keeps_the_earlier_output_and_names_its_path(unbunch, tmp_path, command):
    output_path = tmp_path / "out"
    arguments = write_earlier_output(unbunch, command, output_path)
    expected = read_files(tmp_path)
    with limit_file_size(2000):
        result = unbunch(*arguments)
    assert result.code == 1 and re.fullmatch(rf"unbunch: {output_path}\S*: File too large", result.err.splitlines()[-1])
    assert read_files(tmp_path) == expected


def test_a_full_disk_keeps_the_earlier_simulation(tmp_path):
    write_simulation(tmp_path, {"scenario": "earlier"}, None, buses=pa.table({"gap": [1]}))
    expected = read_files(tmp_path)
    with limit_file_size(2000), pytest.raises(OSError, match="too large") as error_info:
        write_simulation(tmp_path, {"scenario": "later"}, None, seeds=pa.table({"seed": range(5000)}))
    assert error_info.value.filename == str(tmp_path) and read_files(tmp_path) == expected


def test_full_disk_error_names_the_table(unbunch, archive, tmp_path):
    with limit_file_size(100_000):
        result = unbunch("replay", archive, "--out", tmp_path)
    assert result.err.splitlines()[-1].endswith(".parquet: File too large") and str(tmp_path) in result.err
    assert_unfinished_but_readable(tmp_path)


def test_full_disk_error_names_the_temporary_directory():
    spool, column_spool = TableSpool(memory_bytes=0), ColumnSpool()
    values = np.random.default_rng(0).random(50_000)
    for write_values in (
        lambda: spool.append_blocks(pa.table({"x": values}), 50_000),
        lambda: column_spool.append_chunk([values]),
    ):
        with limit_file_size(2000), pytest.raises(OSError, match="too large") as error_info:
            write_values()
        assert error_info.value.filename == tempfile.gettempdir()
    spool.close()


def test_a_full_disk_keeps_the_earlier_model(tmp_path):
    model = ModelFolder(STORED_DIRECTORY / "model-1")
    write_model(Model(Network(), {}, None, {"earlier": True}), tmp_path)
    expected = read_files(tmp_path)
    with limit_file_size(100_000), pytest.raises(OSError, match="too large") as error_info:
        write_model(model, tmp_path)
    assert error_info.value.filename == str(tmp_path) and read_files(tmp_path) == expected
    write_model(model, tmp_path)
    assert ModelFolder(tmp_path).weights.keys() == model.weights.keys()
    assert read_files(tmp_path).keys() & expected.keys() == {Path("model.json")}


@pytest.fixture(scope="module")
def truncated_archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("truncated") / "pings.csv.gz"
    content = gzip.compress(pd.read_parquet(STORED_DIRECTORY / "simulated-pings.parquet").to_csv(index=False).encode())
    path.write_bytes(content[: len(content) * 3 // 4])
    return path


@pytest.mark.parametrize("command", ["replay", "history", "network", "train"])
def test_a_truncated_input_keeps_the_earlier_output(unbunch, truncated_archive, tmp_path, command):
    arguments = write_earlier_output(unbunch, command, tmp_path / "out")
    expected = read_files(tmp_path)
    result = unbunch(command, truncated_archive, *arguments[2:])
    assert result.code == 1 and "pings.csv.gz is damaged" in result.err and "is kept" in result.err
    assert read_files(tmp_path) == expected


def test_a_truncated_input_or_a_full_disk_keeps_the_earlier_backtest(unbunch, truncated_archive, tmp_path):
    write_backtest(SimpleNamespace(scores={"earlier": True}, stops=None), tmp_path)
    expected = read_files(tmp_path)
    result = unbunch("backtest", truncated_archive, "--test-from", "2024-03-04 12:30", "--out", tmp_path)
    assert result.code == 1 and "is kept" in result.err
    with limit_file_size(2000), pytest.raises(OSError, match="too large"):
        write_backtest(SimpleNamespace(scores={}, stops=pa.table({"stop": range(5000)})), tmp_path)
    assert read_files(tmp_path) == expected


def test_a_truncated_input_is_replayed_into_a_new_directory(unbunch, truncated_archive, tmp_path):
    assert unbunch("replay", truncated_archive, "--out", tmp_path).code == 0
    assert 900 < read_summary(tmp_path)["accepted"] < 1400


def test_a_rejected_step_option_keeps_the_earlier_history(unbunch, tmp_path):
    arguments = write_earlier_output(unbunch, "history", tmp_path / "out")
    pings = pd.read_parquet(arguments[1])
    pings[pings.received == pings.received[100]].to_parquet(tmp_path / "one-reply.parquet")
    expected = read_files(tmp_path)
    result = unbunch("history", tmp_path / "one-reply.parquet", *arguments[2:], "--step", "239")
    assert "shorter than one --step" in result.err and read_files(tmp_path) == expected


def interrupt_replay(archive, output_directory, stop_signal):
    """Send `stop_signal` to a replay once it has begun to write."""
    command = [Path(sys.executable).with_name("unbunch"), "replay", archive, "--speed", "60"]
    earlier_files = set(output_directory.rglob("network.bin"))
    with subprocess.Popen(
        [*command, "--out", output_directory],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while set(output_directory.rglob("network.bin")) == earlier_files and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop_signal)
        assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode


def test_a_first_replay_that_is_stopped_is_not_complete(archive, tmp_path):
    interrupt_replay(archive, tmp_path, signal.SIGTERM)
    assert (tmp_path / "run.json").exists()
    assert_unfinished_but_readable(tmp_path)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_replay_that_is_stopped_keeps_the_earlier_run(unbunch, archive, tmp_path, stop_signal):
    arguments = write_earlier_output(unbunch, "replay", tmp_path)
    expected = read_files(tmp_path)
    interrupt_replay(archive, tmp_path, stop_signal)
    assert read_files(tmp_path).items() >= expected.items()
    assert unbunch(*arguments).code == 0 and read_files(tmp_path).keys() == expected.keys()
