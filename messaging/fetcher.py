"""An asynchronous read_committed consumer for the topics that external producers write.

A Faust agent would spend 150 µs on each message, and would deliver those of aborted transactions.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from itertools import pairwise
from statistics import median
from time import process_time

from aiokafka import AIOKafkaConsumer, errors, structs

from ..storage.limits import MEBIBYTE
from .cluster import Cluster
from .messages import Message, TopicPartition, convert_records

# Each fetch produces a frame on every partition, and a frame costs milliseconds however few pings it has. So fetches
# are throttled to this ratio of a core: more frequent ones would only add queueing delay.
TARGET_CPU_RATIO = 0.5
MIN_INTERVAL_S, MAX_INTERVAL_S = 0.03, 0.1


def _generate_intervals() -> Iterator[float]:
    """Yield the delay in seconds after each fetch. The median excludes the CPU time of checkpoints."""
    cpu_times = deque([process_time()], 16)
    while True:
        cpu_times.append(process_time())
        cost_s = median(later - earlier for earlier, later in pairwise(cpu_times))
        yield min(max(cost_s / TARGET_CPU_RATIO, MIN_INTERVAL_S), MAX_INTERVAL_S)


async def fetch_messages(
    cluster: Cluster,
    topic_partition: TopicPartition,
    get_offset: Callable[[], int],
    handle_messages: Callable[[TopicPartition, list[Message]], Awaitable[None]],
) -> None:
    """Pass committed messages to `handle_messages` until cancelled. Each connection starts at `get_offset()`."""
    partition = structs.TopicPartition(cluster.add_prefix(topic_partition[0]), topic_partition[1])
    config = cluster.build_client_config()
    config["max_partition_fetch_bytes"] = 4 * MEBIBYTE
    while True:
        consumer = AIOKafkaConsumer(**config, auto_offset_reset="none", isolation_level="read_committed")
        # After an error the processor lags, so it reads the partition itself and reports the cause.
        with suppress(errors.KafkaError):
            async with AsyncExitStack() as stack:
                stack.push_async_callback(consumer.stop)
                await consumer.start()
                consumer.assign([partition])
                consumer.seek(partition, offset := get_offset())
                intervals = _generate_intervals()
                while True:
                    for records in (await consumer.getmany(timeout_ms=1000)).values():
                        consumer.pause(partition)  # a prefetched batch would be stale after the delay
                        await handle_messages(topic_partition, convert_records(records, offset))
                        offset = records[-1].offset + 1
                        await asyncio.sleep(next(intervals))
                        consumer.resume(partition)
        await asyncio.sleep(1)
