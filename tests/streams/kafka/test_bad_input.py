"""Poison messages, expired input and bugs: each is reported, and does not affect other messages."""

import struct
from base64 import b64decode
from dataclasses import replace

import orjson
import pyarrow as pa
import pytest

from tests.support import fault_injection
from tests.support.assertions import assert_same_runs, deduplicate_by_id, read_summary
from tests.support.deployment import wait_until
from tests.support.processors import (
    delete_records,
    open_context,
    publish_and_interrupt,
    publish_city,
    record_next_run,
    run_predictions,
    send_messages,
)
from unbunch.messaging import frames
from unbunch.messaging.chunking import CHUNK_HEADER
from unbunch.storage import checkpoint
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.kafka import prediction_frames
from unbunch.streams.kafka.events import encode_advice
from unbunch.streams.kafka.prediction_processor import PredictionProcessor
from unbunch.transit.errors import BrokerError
from unbunch.transit.settings import EngineSettings


def build_poison_messages(valid_frame):
    header, batch = frames.decode_frame(valid_frame)
    next_run_header = replace(header, run_id=header.run_id + 1)  # would end the current run if it were accepted

    def encode_pings(pings):
        return frames.encode_frame(next_run_header, replace(batch, pings=pings))

    return [
        (b"", "bad_bytes"),
        (b'{"vehicle": "7"}', "bad_bytes"),
        (valid_frame[: len(valid_frame) // 2], "bad_bytes"),
        (frames.ENVELOPE.encode_payload({"run": "seven"}, {}), "wrong_schema"),
        (encode_pings(pa.table({"time": ["noon"]})), "wrong_schema"),
        (encode_pings(batch.pings.drop_columns("vehicle")), "wrong_schema"),
        (encode_pings(batch.pings.sort_by([("received", "descending")])), "wrong_schema"),
        (replace(frames.ENVELOPE, version=2).encode_payload(next_run_header, {}), "newer_format"),
        (valid_frame[:10] + struct.pack("<I", 2**31) + valid_frame[14:], "too_large"),
        (frames.encode_frame(replace(next_run_header, shard_id="0f@0"), batch), "unknown_network"),
        (frames.encode_frame(replace(header, run_id=5), batch), "replaced"),
    ]


def test_poison_messages_become_dead_letters_and_output_is_unchanged(deployment, city):
    publish_and_interrupt(deployment, city, city.batches[:8])
    poison_messages = build_poison_messages(deployment.read_messages("frames")[3].value)
    send_messages(deployment, "frames", *(value for value, _ in poison_messages))
    send_messages(deployment, "frames", b"chunk", headers=[(CHUNK_HEADER, struct.pack("<qqIII", 1, 1, 0, 10**6, 0))])
    context = run_predictions(deployment)
    send_messages(deployment, "forecasts", b"noise", prediction_frames.ENVELOPE.encode_payload({}, {}))
    send_messages(deployment, "frames.checkpoints", b"noise")
    publish_city(deployment, city)
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment), city.plain)

    dead_letters = deployment.read_json("dead-letters")
    assert [(b64decode(dead_letter["value_base64"]), dead_letter["reason"]) for dead_letter in dead_letters] == [
        *poison_messages,
        (b"chunk", "too_large"),
        (b"noise", "bad_bytes"),  # the checkpoint
        (b"noise", "bad_bytes"),
        (prediction_frames.ENVELOPE.encode_payload({}, {}), "wrong_schema"),
    ]
    labels = {"topic": deployment.cluster.add_prefix("frames"), "reason": "wrong_schema"}
    assert context.read_model.registry.get_sample_value("unbunch_dead_letters_total", labels) == 4


@pytest.mark.parametrize("topic", ["frames", "forecasts"])
def test_expired_input_is_reported_and_run_directory_stays_incomplete(deployment, city, topic):
    publish_city(deployment, city)
    if topic == "forecasts":
        run_predictions(deployment)
    delete_records(deployment, topic, 5, partition=1)
    if topic == "frames":
        run_predictions(deployment)
    control = deployment.start_control("--out", deployment.directory / "run", "--exit")
    assert control.wait_for_exit() == 1
    assert "was lost before it was processed" in control.output.splitlines()[-1]
    assert not (deployment.directory / "run" / "summary.json").exists()
    (dead_letter,) = deployment.read_json("dead-letters")
    assert (dead_letter["id"], dead_letter["reason"]) == (f"{deployment.cluster.add_prefix(topic)}/1/0", "expired")
    assert dead_letter["detail"].startswith("5 messages expired")

    publish_city(deployment, city)
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment), city.plain)


@pytest.mark.parametrize("expired_count", [10, 12])
def test_lost_checkpoint_and_frames_do_not_mix_up_vehicle_advice(deployment, city, expired_count):
    """The worker reassigns vehicle slots, whether or not control drops its first frames as duplicates."""
    publish_and_interrupt(deployment, city, city.batches[:12])
    run_predictions(deployment)
    for partition in range(deployment.topics.partition_count):
        delete_records(deployment, "frames", expired_count, partition)
    publish_city(deployment, city)
    with open_context(deployment) as context:
        for partition, end in enumerate(deployment.fetch_end_offsets("frames")):
            PredictionProcessor(context, partition, EngineSettings(), lambda: None).read_to_offset(end, bool)
    control = deployment.start_control("--exit")
    assert control.wait_for_exit() == 1
    assert "was lost before it was processed" in control.output.splitlines()[-1]

    before, after = Engine(city.network), Engine(city.network)
    for batch in city.batches[expired_count:12]:
        after.pipeline.process_batch(batch)
    results = [
        *map(before.process_batch, city.batches[:12]),
        *map(after.process_batch, [*city.batches[12:], END_OF_FEED]),
    ]
    expected = [orjson.loads(value) for result in results for value in encode_advice(0, result).values]
    assert expected and deduplicate_by_id(deployment.read_json("advice")) == deduplicate_by_id(expected)


def test_bug_stops_the_worker_and_its_successor_loses_nothing(deployment, city):
    publish_city(deployment, city)
    faulty = deployment.start_worker(patches=[fault_injection.inject_tracker_error])
    assert faulty.wait_for_exit() == 1
    assert "ZeroDivisionError" in faulty.output
    assert f"While processing {deployment.cluster.add_prefix('frames')}/" in faulty.output
    deployment.start_worker()
    assert_same_runs(record_next_run(deployment), city.plain)
    assert not deployment.read_json("dead-letters")


def test_checkpoint_from_a_newer_version_is_refused(deployment):
    send_messages(deployment, "frames.checkpoints", replace(checkpoint.ENVELOPE, version=2).encode_payload({}, {}))
    with pytest.raises(BrokerError, match="a newer unbunch wrote it"):
        run_predictions(deployment)


def test_model_that_gives_nan_falls_back_with_a_metric(deployment, city):
    deployment.start_worker(*city.model, patches=[fault_injection.inject_nan_predictions])
    control = deployment.start_control("--out", deployment.directory / "run")
    publish_city(deployment, city)
    control.expect_output("accepted")
    assert_same_runs(deployment.directory / "run", city.plain)
    eta_count = sum(read_summary(city.plain)["eta_sources"].values())
    wait_until(lambda: control.read_metric("unbunch_model_fallbacks_total") == eta_count, "the metric")
