"""Drives partition processors in the test's process, against the real broker."""

from contextlib import contextmanager

from kafka.structs import TopicPartition

from unbunch.messaging.admin import open_admin_client
from unbunch.replay.kafka.publisher import publish
from unbunch.streams.kafka.context import ProcessorContext
from unbunch.streams.kafka.prediction_processor import PredictionProcessor
from unbunch.streams.views.read_model import ReadModel
from unbunch.transit.settings import EngineSettings


@contextmanager
def open_context(deployment):
    with ProcessorContext(deployment.cluster, deployment.topics, ReadModel(EngineSettings())) as context:
        yield context
        context.producer.flush()


def drain_partition(processor):
    """Load the checkpoint of `processor`, process its partition to the end, and write a checkpoint."""
    processor.load_checkpoint()
    processor.read_to_offset(processor.context.reader.fetch_end_offset(processor.topic_partition), bool)
    processor.commit_checkpoint()
    processor.context.producer.flush()


def run_predictions(deployment, create_predictor=lambda: None):
    """Drain every partition of the frames topic, and return the closed context."""
    with open_context(deployment) as context:
        for partition in range(deployment.topics.partition_count):
            drain_partition(PredictionProcessor(context, partition, EngineSettings(), create_predictor))
        return context


def send_messages(deployment, topic, *values, partition=0, headers=()):
    with open_context(deployment) as context:
        for value in values:
            context.producer.send_message(topic, partition, value, b"key", headers)


def delete_records(deployment, topic, stop_offset, partition=0):
    """Remove the messages before `stop_offset`, as retention would."""
    with open_admin_client(deployment.cluster) as admin:
        admin.delete_records({TopicPartition(deployment.cluster.add_prefix(topic), partition): stop_offset})


def publish_and_interrupt(deployment, city, batches, feed="city"):
    """Publish `batches`, then interrupt the publisher, which leaves the run paused."""

    def generate_batches():
        yield from batches
        raise KeyboardInterrupt

    try:
        publish(generate_batches(), city.network, deployment.cluster, feed)
    except KeyboardInterrupt:
        return


def publish_city(deployment, city, feed="city"):
    return publish(city.batches, city.network, deployment.cluster, feed)


def record_next_run(deployment, name="run"):
    """Run control until the next run ends, and return its run directory."""
    deployment.start_control("--out", deployment.directory / name, "--exit").assert_success()
    return deployment.directory / name
