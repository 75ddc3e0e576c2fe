"""Baselines for the Kafka path. Each `run_` function is one process of a consumer group."""

import asyncio
import io
import tempfile
from collections import defaultdict, deque
from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json
import torch

from unbunch.messaging.chunking import ChunkAssembler
from unbunch.messaging.cluster import Cluster
from unbunch.messaging.frames import decode_frame
from unbunch.messaging.messages import Message
from unbunch.models.lstm.features import WINDOW_LENGTH, compute_features, standardise_windows
from unbunch.models.lstm.net import MultiRouteLstm
from unbunch.models.lstm.predictor import LoadedLstm, LstmPredictor
from unbunch.models.registry.directory import ModelFolder
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.kafka.agents import create_faust_app
from unbunch.streams.kafka.events import encode_advice, encode_stop_events
from unbunch.transit.pings import PING_SCHEMA, Batch, build_table
from unbunch.transit.timestamps import to_seconds

MICRO_BATCH_PINGS = 20_000


@dataclass
class BaselineJob:
    cluster: Cluster
    model: Path
    ping_counts: list[int]  # on each partition
    start_event: Event  # set once all the input is in Kafka
    done_count: Synchronized  # the number of pings whose results are in Kafka


class StockLstm(LoadedLstm):
    """The same weights in `nn.LSTM`, in fp32."""

    def __init__(self, model: ModelFolder) -> None:
        super().__init__(model.weights["lstm"], "cpu")
        torch.set_num_threads(1)
        self.net = MultiRouteLstm.load_weights(self.arrays)

    def predict_seconds(self, routes: np.ndarray, windows: np.ndarray) -> np.ndarray:
        return 60 * self.net.predict_minutes(routes, windows).clip(min=0).astype(np.float64)


def run_faust_one_by_one(job: BaselineJob) -> None:
    """Call the model once for each JSON ping and produce one ETA, with no tracking or control."""
    model = ModelFolder(job.model)
    lstm = StockLstm(model)
    routes = {route: np.array([index]) for index, (_, route) in enumerate(model.weights["lstm"].metadata["routes"])}
    recent: dict[str, deque] = defaultdict(lambda: deque([np.zeros((1, 6), np.float32)] * WINDOW_LENGTH, WINDOW_LENGTH))

    async def run_app() -> None:
        app = create_faust_app(job.cluster, "baseline", tempfile.mkdtemp(dir=job.model.parent))
        app.conf.stream_buffer_maxsize = 4096  # Faust's own default
        etas = app.topic(job.cluster.add_prefix("advice"))

        @app.agent(app.topic(job.cluster.add_prefix("frames")))
        async def predict_etas(stream: AsyncIterable[bytes]) -> None:
            async for message in stream:
                while not job.start_event.is_set():
                    await asyncio.sleep(0.01)
                ping = orjson.loads(message)
                window = recent[ping["vehicle"]]
                inputs = (ping.get("distance_to_stop", 0), ping.get("speed", 0), ping["time"] / 1000)
                window.append(compute_features(*np.array(inputs)[:, None]))
                scaled = standardise_windows(np.stack(window, axis=1), lstm.arrays["mean"], lstm.arrays["deviation"])
                eta = {
                    "vehicle": ping["vehicle"],
                    "seconds": float(lstm.predict_seconds(routes[ping["route"]], scaled)[0]),
                }
                await etas.send(value=orjson.dumps(eta))
                with job.done_count.get_lock():
                    job.done_count.value += 1

        await app.start()
        await asyncio.Event().wait()

    asyncio.run(run_app())


def run_quix_on_json(job: BaselineJob) -> None:
    times = [field.name for field in PING_SCHEMA if pa.types.is_timestamp(field.type)]
    schema = pa.schema(
        [
            (field.name, pa.int64() if field.name in times else field.type)
            for field in PING_SCHEMA
            if field.name != "source"
        ]
    )
    parse_options = pyarrow.json.ParseOptions(explicit_schema=schema)
    read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=1 << 26)

    def parse_batches(values: list[bytes]) -> list[Batch]:
        table = pyarrow.json.read_json(io.BytesIO(b"\n".join(values)), read_options, parse_options)
        pings = build_table(PING_SCHEMA, dict(zip(table.column_names, table.columns, strict=True)))
        return [Batch(pings, float(to_seconds(pings["received"][-1:])[0]))]

    _run_quix(job, parse_batches, MICRO_BATCH_PINGS)


def run_quix_on_frames(job: BaselineJob) -> None:
    _run_quix(job, lambda values: [decode_frame(value)[1] for value in values], 8, is_framed=True)


def _run_quix(
    job: BaselineJob, parse_batches: Callable[[list[bytes]], list[Batch]], max_messages: int, is_framed: bool = False
) -> None:
    """Run Quix Streams at its fastest: micro-batches from its consumer, bypassing its row-by-row data frame.

    It uses unbunch's compiled tracker and control stage, all in one process, and checkpoints no state.
    """
    from quixstreams import Application

    model, topic = ModelFolder(job.model), job.cluster.add_prefix
    lstm = StockLstm(model)
    engines = [Engine(model.network, predictor=LstmPredictor(lstm)) for _ in job.ping_counts]
    for engine in engines:
        engine.control.forecasts_every_fix = False  # it publishes no ETAs
    Engine(model.network, predictor=LstmPredictor(lstm)).process_batch(END_OF_FEED)  # loads the compiled code
    app = Application(
        job.cluster.address,
        consumer_group=topic("baseline"),
        auto_offset_reset="earliest",
        consumer_extra_config={"queued.min.messages": 1_000_000, "fetch.queue.backoff.ms": 10},
        producer_extra_config={"linger.ms": 20, "queue.buffering.max.messages": 1_000_000},
        loglevel="ERROR",
        state_dir=job.model.parent / "quix",
    )
    remaining_counts, assemblers = list(job.ping_counts), [ChunkAssembler() for _ in job.ping_counts]
    with app.get_consumer() as consumer, app.get_producer() as producer:
        consumer.subscribe([topic("frames")])
        produce = producer._producer.produce  # the public `produce` polls after every message
        while True:
            values = defaultdict(list)
            for message in consumer.consume(max_messages, 0.05):
                partition, value = message.partition(), message.value()
                if is_framed:  # a large frame has several chunks
                    payload = assemblers[partition].add_message(
                        Message(partition, message.offset(), 0, value, message.headers())
                    )
                    if not payload:
                        continue
                    value = payload.value
                values[partition].append(value)
            if values:
                job.start_event.wait()
            for partition, partition_values in values.items():
                feed = [batch for batch in parse_batches(partition_values) if len(batch.pings)]
                remaining_counts[partition] -= sum(len(batch.pings) for batch in feed)
                is_finished = bool(feed) and not remaining_counts[partition]
                for result in map(engines[partition].process_batch, feed + [END_OF_FEED] * is_finished):
                    for name, encode in (("advice", encode_advice), ("stop-events", encode_stop_events)):
                        output = topic(name)
                        for key, value in zip(*encode(0, result), strict=True):
                            produce(output, value, key, partition)
                producer.poll(0)
                if is_finished:
                    producer.flush()
                    with job.done_count.get_lock():
                        job.done_count.value += job.ping_counts[partition]
