"""Checkpoints that are corrupt or very large."""

import numpy as np
import pytest

from tests.support.processors import open_context, send_messages
from unbunch.messaging import chunking
from unbunch.storage.checkpoint import Checkpoint, serialize_checkpoint
from unbunch.storage.envelope import MAX_PAYLOAD_BYTES
from unbunch.streams.kafka.processor import PartitionProcessor


class CountingProcessor(PartitionProcessor):
    topic = "conditions"
    message_count = 0
    payload = np.zeros(0, np.uint8)

    def process_message(self, payload):
        self.message_count += 1

    def create_checkpoint(self):
        return Checkpoint({"message_count": self.message_count}, {"payload": self.payload})

    def restore_checkpoint(self, checkpoint):
        self.message_count, self.payload = checkpoint.metadata["message_count"], checkpoint.arrays["payload"]


def write_checkpoint(context, offset, payload=CountingProcessor.payload):
    processor = load_processor(context)
    processor.read_to_offset(offset, bool)
    processor.payload = payload
    processor.commit_checkpoint()
    context.producer.flush()


def load_processor(context):
    processor = CountingProcessor(context, 0)
    processor.load_checkpoint()
    return processor


@pytest.mark.parametrize("valid_offset", [0, 2])
def test_corrupt_checkpoint_is_reported_and_the_state_is_rebuilt(deployment, caplog, valid_offset):
    send_messages(deployment, "conditions", *[b"{}"] * 5)
    with open_context(deployment) as context:
        if valid_offset:
            write_checkpoint(context, valid_offset)
        corrupt = serialize_checkpoint({}, offset=4)[:-1] + b"?"
        send_messages(deployment, "conditions.checkpoints", corrupt)
        processor = load_processor(context)
        assert (processor.offset, processor.message_count) == (valid_offset, valid_offset)
        processor.read_to_offset(5, bool)
        processor.commit_checkpoint()
        context.producer.flush()
        assert load_processor(context).message_count == 5
    topic = deployment.cluster.add_prefix("conditions.checkpoints")
    checkpoint_id = f"{topic}/0/{1 if valid_offset else 0}"
    (dead_letter,) = deployment.read_json("dead-letters")
    assert (dead_letter["id"], dead_letter["reason"]) == (checkpoint_id, "bad_bytes")
    labels = {"topic": topic, "reason": "bad_bytes"}
    assert context.read_model.registry.get_sample_value("unbunch_dead_letters_total", labels) == 1
    (error,) = (
        message for logger_name, _, message in caplog.record_tuples if logger_name == PartitionProcessor.__module__
    )
    assert checkpoint_id in error and f"rebuilt from offset {valid_offset}" in error


def test_checkpoint_over_the_limit_for_frames_is_restored(deployment):
    send_messages(deployment, "conditions", b"{}")
    with open_context(deployment) as context:
        write_checkpoint(context, 1, np.zeros(MAX_PAYLOAD_BYTES + 1, np.uint8))
        processor = load_processor(context)
    assert (processor.offset, len(processor.payload)) == (1, MAX_PAYLOAD_BYTES + 1)


def test_checkpoint_with_too_many_chunks_is_reported(deployment):
    _, headers = next(chunking.split_payload(b"chunk", (0, 1)))
    chunk_header = headers[0][1][:-8] + (10**6).to_bytes(4, "little") + bytes(4)
    send_messages(deployment, "conditions.checkpoints", b"chunk", headers=[(chunking.CHUNK_HEADER, chunk_header)])
    with open_context(deployment) as context:
        load_processor(context)
    assert [dead_letter["reason"] for dead_letter in deployment.read_json("dead-letters")] == ["too_large"]
