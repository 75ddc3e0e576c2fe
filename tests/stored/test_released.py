"""Data stored by the released version opens without loss, and resumes to the results of an uninterrupted run."""

import hashlib
import json
import shutil
from datetime import datetime
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from tests.support.assertions import assert_same_runs, read_summary
from tests.support.feeds import serve_responses
from tests.support.formats import STORED_DIRECTORY
from tests.support.released import (
    RELEASED,
    assert_pinned_names,
    assert_resumed_tables,
    list_json_names,
    list_stored_names,
    read_gzip_json,
)
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.storage.checkpoint import deserialize_checkpoint, serialize_checkpoint
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.network.serialization import deserialize_network, serialize_network
from unbunch.transit.pings import PING_SCHEMA, REJECTED_SCHEMA

RESPONSES = read_gzip_json("replies.json.gz")
JOURNAL_RESPONSE_COUNT, RECORDED_RESPONSE_COUNT = 4, 40
PING_COUNT = json.dumps(RESPONSES).count("RecordedAtTime")
GTFS = "--gtfs", RELEASED / "gtfs.zip"


def run_live(unbunch, responses, output_directory, *options):
    with serve_responses(responses) as (url, _):
        if (path := output_directory / "run.json").exists():
            # The released version identified a feed by this digest, and the server's port differs each time.
            feed = hashlib.sha256(repr((urlsplit(url).netloc, "/vm", [])).encode()).hexdigest()[:12]
            path.write_text(json.dumps(json.loads(path.read_text()) | {"feed": feed}))
        return unbunch("live", url, "--interval", 0.001, "--polls", len(responses), "--out", output_directory, *options)


def get_options(predictor, tmp_path):
    if predictor == "links":
        return GTFS
    if predictor == "graph":
        shutil.unpack_archive(RELEASED / "graph-model.zip", tmp_path / "model")
    return (
        "--model",
        tmp_path / "model" if predictor == "graph" else STORED_DIRECTORY / "model-1",
        "--predictor",
        predictor,
    )


@pytest.mark.parametrize("predictor", ["links", "lstm", "route", "graph"])
def test_a_killed_live_run_resumes_from_its_checkpoint_and_journal(unbunch, tmp_path, predictor):
    options, expected = get_options(predictor, tmp_path), tmp_path / "uninterrupted"
    resumed = shutil.copytree(RELEASED / f"live-{predictor}", tmp_path / "resumed")
    for directory, responses in ((resumed, RESPONSES["later"]), (expected, RESPONSES["earlier"] + RESPONSES["later"])):
        result = run_live(unbunch, responses, directory, *options)
        assert result.code == 0, result.err

    first_journal_response = RESPONSES["earlier"][-JOURNAL_RESPONSE_COUNT]["Siri"]["ServiceDelivery"]
    assert_resumed_tables(
        resumed, expected, datetime.fromisoformat(first_journal_response["ResponseTimestamp"]).timestamp()
    )
    summary, expected_summary = read_summary(resumed), read_summary(expected)
    for name in ("read", "accepted", "duplicate", "rejected", "eta_sources", "routes"):
        assert summary[name] == expected_summary[name], name
    assert summary["eta_sources"][predictor] > 500

    checkpoint, expected_checkpoint = (
        deserialize_checkpoint((path / ".checkpoint").read_bytes()) for path in (resumed, expected)
    )
    if predictor == "graph":  # the fixture's nets barely react to their inputs, so their ETAs prove little
        name = "engine.forecaster.GraphPredictor.recent.timings"
        timings, expected_timings = (
            sorted(stored.arrays[name].tolist()) for stored in (checkpoint, expected_checkpoint)
        )
        assert timings == expected_timings and len(timings) > 100

    names = set(list_stored_names(*checkpoint))
    if predictor == "links":
        manifest = json.loads((expected / "run.json").read_text())
        assert_pinned_names("live", {*names, *list_json_names(manifest, "run.json")})
    else:
        assert_pinned_names(f"predictor-{predictor}", (name for name in names if "Predictor." in name))


def test_a_restart_with_another_predictor_keeps_the_rest_of_the_state(unbunch, tmp_path, caplog):
    resumed = shutil.copytree(RELEASED / "live-lstm", tmp_path / "resumed")
    result = run_live(unbunch, RESPONSES["later"], resumed, *get_options("route", tmp_path))
    assert result.code == 0 and "The lstm predictor is no longer in use" in result.err + caplog.text
    summary = read_summary(resumed)
    assert summary["read"] == PING_COUNT and {"lstm", "route"} <= summary["eta_sources"].keys()


def test_a_checkpoint_with_an_undeclared_change_is_refused_and_kept(unbunch, tmp_path):
    resumed = shutil.copytree(RELEASED / "live-links", tmp_path / "resumed")
    metadata, arrays = deserialize_checkpoint((resumed / ".checkpoint").read_bytes())
    arrays["engine.controller.vehicles"] = arrays.pop("engine.controller.buses")
    (resumed / ".checkpoint").write_bytes(content := serialize_checkpoint(arrays, **metadata))
    result = run_live(unbunch, RESPONSES["later"], resumed, *GTFS)
    assert result.code == 1 and "'engine.controller.vehicles' is an unknown array" in result.err
    assert (resumed / ".checkpoint").read_bytes() == content


def test_a_recording_replays_to_the_tables_of_its_live_run(unbunch, tmp_path):
    assert run_live(unbunch, RESPONSES["earlier"][:RECORDED_RESPONSE_COUNT], tmp_path / "live", *GTFS).code == 0
    assert unbunch("replay", RELEASED / "recording", "--out", tmp_path / "replayed").code == 0
    assert read_summary(tmp_path / "replayed")["routes"][0]["arrivals"] > 10
    assert_same_runs(tmp_path / "replayed", tmp_path / "live")


@pytest.mark.parametrize("name", ["live-links", "live-lstm", "live-graph"])
def test_a_stored_network_is_written_again_with_the_same_bytes(name):
    """Live directories and Kafka runs compare the digest of these bytes."""
    content = (RELEASED / name / "network.bin").read_bytes()
    assert serialize_network(deserialize_network(content)) == content


def test_the_columns_of_stored_tables_are_pinned():
    network = serialize_network(read_gtfs([RELEASED / "gtfs.zip"]))
    schemas = {
        "pings": PING_SCHEMA,
        "rejected": REJECTED_SCHEMA,
        "conditions": CONDITION_SCHEMA,
        "network": pa.ipc.open_file(network).schema,
    }
    assert_pinned_names(
        "tables", (f"{name}.{field.name}: {field.type}" for name, schema in schemas.items() for field in schema)
    )
