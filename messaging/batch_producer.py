"""A producer for many small messages. aiokafka builds its batches in C; kafka-python takes 30 µs a message."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Coroutine
from concurrent.futures import Future
from threading import Thread
from typing import Self

from aiokafka import AIOKafkaProducer, errors

from ..transit.errors import BrokerError
from .chunking import CHUNK_BYTES
from .cluster import Cluster

MAX_IN_FLIGHT_BATCHES = 64


class BatchProducer:
    """Sends on a background thread, at least once and in order within each partition, with unlimited retries."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._loop = cluster, asyncio.new_event_loop()
        self._in_flight: deque[Future[None]] = deque()
        self._partition_locks: dict[tuple[str, int], asyncio.Lock] = defaultdict(asyncio.Lock)

    def __enter__(self) -> Self:
        Thread(target=self._loop.run_forever, name="batch-producer", daemon=True).start()
        try:
            self._submit_coroutine(self._start_producer()).result()
        except errors.KafkaError as error:
            raise BrokerError(f"cannot reach Kafka at {self._cluster.address}: {error}") from None
        return self

    def __exit__(self, *_: object) -> None:
        # A timeout is ignored: unsent messages follow the last checkpoint, so they will be sent again.
        self._submit_coroutine(asyncio.wait_for(self._producer.stop(), 2)).exception()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def send_batch(self, topic: str, partition: int, keys: list[bytes], values: list[bytes]) -> None:
        """Send messages to the unprefixed `topic`. Block while more than MAX_IN_FLIGHT_BATCHES are in flight."""
        delivery = self._deliver_messages(self._cluster.add_prefix(topic), partition, keys, values)
        self._in_flight.append(self._submit_coroutine(delivery))
        while self._in_flight and (len(self._in_flight) > MAX_IN_FLIGHT_BATCHES or self._in_flight[0].done()):
            self._in_flight.popleft().result()

    def flush(self) -> None:
        """Block until the broker has acknowledged every message."""
        while self._in_flight:
            self._in_flight.popleft().result()

    def _submit_coroutine(self, coroutine: Coroutine[object, object, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _start_producer(self) -> None:
        self._producer = AIOKafkaProducer(**self._cluster.build_client_config(), acks="all", max_batch_size=CHUNK_BYTES)
        await self._producer.start()

    async def _deliver_messages(self, topic: str, partition: int, keys: list[bytes], values: list[bytes]) -> None:
        async with self._partition_locks[topic, partition]:
            while keys:
                batch, message_count = self._producer.create_batch(), 0
                for key, value in zip(keys, values, strict=True):
                    if batch.append(timestamp=None, key=key, value=value) is None:
                        break
                    message_count += 1
                try:
                    await (await self._producer.send_batch(batch, topic, partition=partition))
                    keys, values = keys[message_count:], values[message_count:]
                except errors.KafkaError as error:
                    if not (error.retriable or isinstance(error, errors.KafkaTimeoutError)):
                        raise BrokerError(f"Kafka refused a message for {topic}: {error}") from None
                    await asyncio.sleep(0.2)
