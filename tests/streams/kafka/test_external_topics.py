"""Input topics that an administrator created, written by producers with various settings."""

import asyncio
import time
from contextlib import closing

import orjson
import pytest
from kafka import KafkaProducer

from tests.support.deployment import wait_until
from tests.support.feeds import EIGHT_AM
from tests.support.processors import drain_partition, open_context, run_predictions
from unbunch.messaging.admin import open_admin_client
from unbunch.messaging.fetcher import fetch_messages
from unbunch.messaging.frames import decode_frame
from unbunch.storage.envelope import decode_table
from unbunch.streams.kafka.conditions_processor import ENVELOPE, is_conditions_frame
from unbunch.streams.kafka.ingest_processor import IngestProcessor
from unbunch.streams.kafka.prediction_frames import decode_prediction_frame
from unbunch.streams.kafka.queue import MessageQueue
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.network.model import Network
from unbunch.transit.pings import REJECTED_SCHEMA
from unbunch.transit.settings import TrackingSettings


@pytest.fixture
def deployment(new_deployment):
    """The input topics exist beforehand, with the broker's default configuration."""
    names = [new_deployment.cluster.add_prefix(name) for name in ("pings", "conditions")]
    with open_admin_client(new_deployment.cluster) as admin:
        admin.create_topics({name: {"num_partitions": 1} for name in names})
    with new_deployment:
        yield new_deployment


def create_producer(deployment, **options):
    return closing(KafkaProducer(**deployment.cluster.build_client_config(), **options))


def encode_ping(vehicle, fix_time=EIGHT_AM):
    ping = {"time": fix_time, "received": fix_time, "route": "5", "vehicle": vehicle, "lat": 59.0, "lon": 10.7}
    return orjson.dumps(ping)


def ingest_pings(deployment):
    with open_context(deployment) as context:
        drain_partition(IngestProcessor(context, 0, Network(), None, "UTC", TrackingSettings()))


def read_framed_vehicles(deployment):
    frames = (message.value for message in deployment.read_messages("frames") if not is_conditions_frame(message.value))
    return [vehicle for frame in frames for vehicle in decode_frame(frame)[1].pings["vehicle"].to_pylist()]


def fetch_pings(deployment, message_count):
    """Return the first `message_count` messages that a worker's background consumer delivers."""

    async def collect_messages():
        queue, messages = MessageQueue(), []
        task = asyncio.create_task(fetch_messages(deployment.cluster, ("pings", 0), lambda: 0, queue.put_messages))
        while len(messages) < message_count:
            await asyncio.sleep(0.05)
            messages += queue.poll_messages(0).get(("pings", 0), [])
        task.cancel()
        return messages

    return asyncio.run(asyncio.wait_for(collect_messages(), 60))


def send_transaction(producer, topic, value, commit):
    producer.begin_transaction()
    producer.send(topic, value).get(60)
    producer.commit_transaction() if commit else producer.abort_transaction()


def test_running_worker_reads_only_committed_pings_and_reports(deployment):
    pings, conditions = map(deployment.cluster.add_prefix, ("pings", "conditions"))
    deployment.start_worker().expect_output("Working on")
    with create_producer(deployment, transactional_id=pings) as producer:
        producer.init_transactions()
        for name, commit in (("aborted", False), ("committed", True)):
            send_transaction(producer, conditions, orjson.dumps({"time": EIGHT_AM, "weather": name}), commit)
        wait_until(lambda: all(deployment.fetch_end_offsets("frames")), "the reports")
        for index in range(6):
            send_transaction(producer, pings, encode_ping(str(index), EIGHT_AM + index), commit=index % 2)
    wait_until(lambda: "5" in read_framed_vehicles(deployment), "the last ping")
    assert read_framed_vehicles(deployment) == ["1", "3", "5"]
    frames = [message.value for message in deployment.read_messages("frames", 1) if is_conditions_frame(message.value)]
    tables = [decode_table(ENVELOPE.decode_payload(frame)[1]["reports"], CONDITION_SCHEMA) for frame in frames]
    assert [name for table in tables for name in table["weather"].to_pylist()] == ["committed"]
    assert not deployment.read_json("dead-letters")


def test_backlog_skips_aborted_pings_and_waits_for_an_open_transaction(deployment):
    topic = deployment.cluster.add_prefix("pings")
    with create_producer(deployment, transactional_id=topic) as producer:
        producer.init_transactions()
        send_transaction(producer, topic, encode_ping("aborted"), commit=False)
        send_transaction(producer, topic, encode_ping("committed"), commit=True)
        wait_until(lambda: deployment.reader.fetch_end_offset(("pings", 0)) == 4, "the commit marker")
        producer.begin_transaction()
        producer.send(topic, encode_ping("open")).get(60)
        ingest_pings(deployment)
        assert read_framed_vehicles(deployment) == ["committed"]
        producer.commit_transaction()
    wait_until(lambda: deployment.reader.fetch_end_offset(("pings", 0)) == 6, "the commit marker")
    ingest_pings(deployment)
    assert read_framed_vehicles(deployment) == ["committed", "open"]


def test_transaction_markers_cause_no_second_read_of_the_topic(deployment, monkeypatch):
    topic = deployment.cluster.add_prefix("pings")
    with create_producer(deployment, transactional_id=topic) as producer:
        producer.init_transactions()
        for index in range(6):
            send_transaction(producer, topic, encode_ping(str(index)), commit=index % 2)
    with open_context(deployment) as context:
        processor = IngestProcessor(context, 0, Network(), None, "UTC", TrackingSettings())
        monkeypatch.setattr(
            processor, "read_to_offset", lambda *_: pytest.fail("a marker was taken for a missed message")
        )
        processor.consume_messages(fetch_pings(deployment, 3))
    assert read_framed_vehicles(deployment) == ["1", "3", "5"]


def test_both_consumers_decompress_every_codec(deployment):
    codecs, topic = ["gzip", "snappy", "lz4", "zstd"], deployment.cluster.add_prefix("pings")
    for codec in codecs:
        with create_producer(deployment, compression_type=codec) as producer:
            # The producer compresses only a batch that gets smaller.
            producer.send(topic, encode_ping(codec) + b" " * 1000).get(60)
    ingest_pings(deployment)
    assert read_framed_vehicles(deployment) == codecs
    assert [orjson.loads(message.value)["vehicle"] for message in fetch_pings(deployment, 4)] == codecs


@pytest.mark.parametrize("age_s", [0, 7200], ids=["real time", "backlog"])
@pytest.mark.parametrize("fast_fields", [(), ("time",), ("time", "received")])
def test_producer_with_a_fast_clock_makes_no_other_ping_stale(deployment, age_s, fast_fields):
    """Its record timestamps are 50 minutes ahead, and so are the `fast_fields` of its pings."""
    start, topic, offset_count = round(time.time()) - 100 - age_s, deployment.cluster.add_prefix("pings"), 0
    with create_producer(deployment) as producer:
        for fix_time in range(start, start + 100, 20):
            for vehicle in ("fast", "fast", "fast", "1", "2"):
                error_s = 3000 * (vehicle == "fast")
                ping = orjson.loads(encode_ping(vehicle, fix_time)) | {"received": None}
                ping |= dict.fromkeys(fast_fields, fix_time + error_s)
                producer.send(topic, orjson.dumps(ping), timestamp_ms=(fix_time + error_s) * 1000).get(60)
                offset_count += 1
    with open_context(deployment) as context:
        processor = IngestProcessor(context, 0, Network(), None, "UTC", TrackingSettings())
        for stop in (1, 7, offset_count):
            processor.read_to_offset(stop, bool)
    run_predictions(deployment)
    frames = [decode_prediction_frame(message.value)[1] for message in deployment.read_messages("forecasts")]
    assert sum(len(frame["fixes"]) for frame in frames) == (10 if fast_fields else 15)
    rejected = [decode_table(frame["rejected"], REJECTED_SCHEMA) for frame in frames if "rejected" in frame]
    reasons = [reason for table in rejected for reason in table["reason"].to_pylist()]
    assert reasons == ["future"] * (15 if fast_fields else 0)
