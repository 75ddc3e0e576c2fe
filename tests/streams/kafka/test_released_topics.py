"""Workers and control resume from the topics and the directory that the released version left."""

import shutil
from base64 import b64decode

from benchmarks.datasets import iter_batches
from tests.support.deployment import Deployment, wait_until
from tests.support.formats import read_stored_pings
from tests.support.processors import drain_partition, open_context, run_predictions, send_messages
from tests.support.released import (
    RELEASED,
    assert_pinned_names,
    assert_resumed_tables,
    list_stored_names,
    read_gzip_json,
)
from unbunch.messaging import frames
from unbunch.messaging.topics import get_checkpoint_topic
from unbunch.storage.checkpoint import deserialize_checkpoint, serialize_checkpoint
from unbunch.storage.envelope import decode_table
from unbunch.streams.engine import Engine
from unbunch.streams.kafka import conditions_processor, prediction_frames
from unbunch.streams.kafka.conditions_processor import ConditionsProcessor
from unbunch.streams.kafka.ingest_processor import IngestProcessor
from unbunch.streams.network_source import build_initial_network
from unbunch.streams.sinks.run_directory import RunDirectory
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.settings import EngineSettings, TrackingSettings

TOPICS = read_gzip_json("topics.json.gz")
CONTROLLED_PING_COUNT = 900  # at control's checkpoint


def replace_topic_id(content, topic_id):
    """A checkpoint names its topic's id, which the broker chooses."""
    metadata, arrays = deserialize_checkpoint(content)
    assert metadata["topic_id"]
    return serialize_checkpoint(arrays, **metadata | {"topic_id": topic_id})


def load_topics(deployment, output_directory):
    """Messages before each checkpoint are unreadable, so a process that ignored its checkpoint would fail."""
    send_messages(deployment, "networks", *map(b64decode, TOPICS["messages"]["networks"]))
    for topic, first_offset in TOPICS["first_offsets"].items():
        send_messages(deployment, topic, *[b"expired"] * first_offset, *map(b64decode, TOPICS["messages"][topic]))
        (checkpoint,) = map(b64decode, TOPICS["messages"][get_checkpoint_topic(topic)])
        send_messages(
            deployment, get_checkpoint_topic(topic), replace_topic_id(checkpoint, deployment.topics.topic_ids[topic])
        )
    path = shutil.copytree(RELEASED / "control", output_directory) / ".checkpoint"
    path.write_bytes(replace_topic_id(path.read_bytes(), deployment.topics.topic_ids["forecasts"]))


def read_checkpoint(deployment, topic):
    return deserialize_checkpoint(deployment.read_messages(get_checkpoint_topic(topic))[-1].value)


def list_topic_names(deployment, output_directory):
    contents = {f"{topic} checkpoint": read_checkpoint(deployment, topic) for topic in TOPICS["first_offsets"]}
    contents["control directory"] = deserialize_checkpoint((output_directory / ".checkpoint").read_bytes())
    for topic, module in (("frames", frames), ("frames", conditions_processor), ("forecasts", prediction_frames)):
        values = [message.value for message in deployment.read_messages(topic)]
        content = next(value for value in reversed(values) if value.startswith(module.ENVELOPE.magic))
        contents[f"{content[:4].decode()} frame"] = module.ENVELOPE.decode_payload(content)
    return (f"{source}: {name}" for source, content in contents.items() for name in list_stored_names(*content))


def test_every_process_resumes_from_released_checkpoints_and_frames(broker, tmp_path):
    network, resumed = build_initial_network("UTC", None, [RELEASED / "gtfs.zip"]), tmp_path / "resumed"
    with Deployment(broker.address, tmp_path, partition_count=1, checkpoint_s=0.1) as deployment:
        load_topics(deployment, resumed)
        send_messages(deployment, "pings", *map(str.encode, TOPICS["later_pings"]))
        send_messages(deployment, "conditions", b'{"time": "2024-03-05T00:00:00Z", "weather": "snow"}')
        with open_context(deployment) as context:
            drain_partition(ConditionsProcessor(context, 0, network.timezone))
            drain_partition(IngestProcessor(context, 0, network, None, network.timezone, TrackingSettings()))
        run_predictions(deployment)
        control, (end_offset,) = deployment.start_control("--out", resumed), deployment.fetch_end_offsets("forecasts")
        wait_until(
            lambda: read_checkpoint(deployment, "forecasts").metadata["offset"] == end_offset or not control.is_running,
            "control",
        )
        control.stop_process()

        assert deployment.read_json("dead-letters") == [] and "was lost" not in control.output
        assert_pinned_names("kafka", list_topic_names(deployment, resumed))
        # The three reports were waiting in a checkpoint and in the backlog of frames.
        _, arrays = prediction_frames.decode_prediction_frame(deployment.read_messages("forecasts")[-1].value)
        conditions = decode_table(arrays["conditions"], CONDITION_SCHEMA)
        assert sorted(conditions["temperature"].to_pylist()) == [10, 11, 12]

    engine, pings = Engine(network), read_stored_pings()
    with RunDirectory(tmp_path / "uninterrupted", EngineSettings()) as run_directory:
        for batch in iter_batches(pings):
            run_directory.write_result(engine.process_batch(batch))
    first_eta_known_at = pings["received"][CONTROLLED_PING_COUNT].as_py().timestamp()
    assert_resumed_tables(resumed, tmp_path / "uninterrupted", first_eta_known_at)
