"""The Faust agents: they join the workers' consumer group, and enqueue the messages of the assigned partitions."""

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, Self

import faust
from aiokafka.errors import KafkaError
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread
from faust.types import TP
from mode.threads import ServiceThread, WorkerThread

from ...messaging.cluster import Cluster
from ...messaging.messages import Message, TopicPartition
from ...storage.limits import MEBIBYTE
from ...transit.errors import BrokerError
from .queue import MessageQueue

# With a full buffer, Faust stops fetching until 40% is left, and then sleeps up to one more second. Those 40% must keep
# a worker busy for that second.
BUFFERED_MESSAGES = 100


class _DaemonThread(WorkerThread):
    """Faust's consumer thread. With no broker it may never stop, and must not keep the process from exiting."""

    def __init__(self, service: ServiceThread) -> None:
        super().__init__(service)
        self.daemon = True


class FaustAgents:
    """Runs Faust on a separate thread, so that a long batch cannot delay its heartbeats.

    Faust acknowledges messages when they are enqueued. That is safe because processors resume from checkpoints.
    """

    def __init__(self, cluster: Cluster, topics: Sequence[str], queue: MessageQueue) -> None:
        self._cluster, self._topic_names = cluster, {cluster.add_prefix(name): name for name in topics}
        self.assignment: frozenset[TopicPartition] | None = None
        self._queue = queue
        self._failure: BaseException | None = None
        self._thread = Thread(target=self._run_thread, name="faust", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.is_closed = True
        self._thread.join(5)  # leaving the group saves the others a session timeout, but is optional

    def raise_if_failed(self) -> None:
        if isinstance(self._failure, KafkaError):
            raise BrokerError(f"the workers' consumer failed at {self._cluster.address}: {self._failure}")
        if self._failure:
            raise RuntimeError("Faust has stopped") from self._failure

    def submit_coroutine(self, coroutine: Coroutine[object, object, None]) -> Future[None]:
        """Run `coroutine` on Faust's event loop. Call only after partitions have been assigned."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _run_thread(self) -> None:
        try:
            with TemporaryDirectory() as data_directory:
                asyncio.run(self._run_app(data_directory))
        except BaseException as error:
            self._failure = error

    async def _run_app(self, data_directory: str) -> None:
        app, self._loop = create_faust_app(self._cluster, "workers", data_directory), asyncio.get_running_loop()
        for topic, name in self._topic_names.items():
            app.agent(app.topic(topic), name=name)(self._enqueue_stream)
        app.on_partitions_assigned.connect(self._handle_assignment)
        app_task = asyncio.ensure_future(app.start())
        while not (self._queue.is_closed or app.crashed or (app_task.done() and app_task.exception())):
            await asyncio.sleep(0.1)
        if not self._queue.is_closed:
            self._failure = app.crash_reason or app_task.exception()
        await app.stop()

    async def _enqueue_stream(self, stream: Any) -> None:  # faust.StreamT mistypes `events` as a coroutine
        async for event in stream.events():
            raw = event.message
            message = Message(raw.partition, raw.offset, raw.timestamp, raw.value or b"", raw.headers or ())
            await self._queue.put_messages((self._topic_names[raw.topic], raw.partition), [message])

    async def _handle_assignment(self, _app: object, assigned: set[TP], *_args: object, **_kwargs: object) -> None:
        self.assignment = frozenset((self._topic_names[topic], partition) for topic, partition in assigned)
        self._queue.wake_consumer()


def create_faust_app(cluster: Cluster, group: str, data_directory: str) -> faust.App:
    """Create a Faust app with no tables, web server or internal topics."""
    AIOKafkaConsumerThread.Worker = _DaemonThread
    client, config = cluster.client, cluster.build_client_config()
    credentials = client.username and faust.SASLCredentials(
        username=client.username,
        password=client.password,
        mechanism=client.sasl_mechanism,
        ssl_context=config["ssl_context"],
    )
    return faust.App(
        cluster.add_prefix(group),
        broker=[f"kafka://{server}" for server in cluster.servers],
        broker_client_id="unbunch",
        broker_credentials=credentials or None,
        ssl_context=config["ssl_context"],
        broker_session_timeout=client.session_s,
        broker_heartbeat_interval=client.session_s / 12,  # also bounds the delay in detecting a rebalance
        broker_rebalance_timeout=client.session_s,
        broker_request_timeout=max(30, 2 * client.session_s),
        consumer_max_fetch_size=2 * MEBIBYTE,
        stream_buffer_maxsize=BUFFERED_MESSAGES,
        stream_wait_empty=False,
        key_serializer="raw",
        value_serializer="raw",
        datadir=data_directory,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        table_standby_replicas=0,
    )
