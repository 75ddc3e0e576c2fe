from itertools import chain

from hypothesis import given, settings
from hypothesis import strategies as st

from unbunch.messaging.chunking import CHUNK_BYTES, ChunkAssembler, split_payload
from unbunch.messaging.messages import Message

FRAMES = [bytes([number]) * (number * CHUNK_BYTES // 2 + 1) for number in range(6)]


def split_frames(frames, salt=b""):
    return list(chain.from_iterable(split_payload(frame + salt, (1, index)) for index, frame in enumerate(frames)))


CHUNKS, ZOMBIE_CHUNKS = split_frames(FRAMES), split_frames(FRAMES, b"!")


def assemble_payloads(log, start=0):
    assembler = ChunkAssembler()
    payloads = [assembler.add_message(Message(0, index, 0.0, *log[index])) for index in range(start, len(log))]
    return [payload.value for payload in payloads if payload], assembler


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.randoms(), st.integers(0, len(ZOMBIE_CHUNKS)), st.integers(0, 2 * len(CHUNKS)))
def test_frames_stay_ordered_with_zombie_producer_and_consumer_restart(rng, zombie_chunk_count, restart_offset):
    writers = [iter(CHUNKS)] * len(CHUNKS) + [iter(ZOMBIE_CHUNKS)] * zombie_chunk_count
    rng.shuffle(writers)
    log = [next(writer) for writer in writers]
    before, assembler = assemble_payloads(log[:restart_offset])
    after, _ = assemble_payloads(log, restart_offset if assembler.first_offset is None else assembler.first_offset)
    unique_frames = list(dict.fromkeys(payload.removesuffix(b"!") for payload in before + after))
    assert unique_frames == FRAMES


def test_incomplete_payload_is_evicted_when_another_producer_completes_its_frame():
    assert assemble_payloads(ZOMBIE_CHUNKS[:3])[1].first_offset == 2
    assert assemble_payloads(ZOMBIE_CHUNKS[:3] + CHUNKS[2:4])[1].first_offset is None
