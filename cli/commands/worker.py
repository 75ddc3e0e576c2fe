import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from threading import Event
from typing import Annotated

from typer import Option

from ..kafka_options import ClusterGroup
from ..options import GtfsOption, LiveGroup, ModelGroup, NetworkFiles, ServerAddress, ThresholdGroup
from ..process import SHUTDOWN_TIMEOUT_S, configure_service_logging, handle_stop_signals

FIRST_METRICS_PORT = 9481

logger = logging.getLogger(__name__)


def run_worker(
    *,
    cluster: ClusterGroup,
    model_options: ModelGroup,
    gtfs: GtfsOption = None,
    stops: Annotated[Path | None, Option(metavar="FILE", help="Stops, for JSON pings of bare GPS.")] = None,
    stops_crs: Annotated[str | None, Option(help="The stop list's coordinates, if not WGS-84.")] = None,
    timezone: Annotated[str | None, Option(help="Zone of times in JSON messages that carry none.")] = None,
    settings: ThresholdGroup,
    live_settings: LiveGroup,
    host: Annotated[str, Option(help="The address to serve metrics on.")] = "127.0.0.1",
    metrics_port: Annotated[
        int | None, Option(min=0, max=65_535, help=f"By default, the first free port from {FIRST_METRICS_PORT} on.")
    ] = None,
) -> None:
    """Track buses and predict arrivals for a share of the routes in Kafka. Start more to scale."""
    from ...messaging import topics
    from ...models.registry.directory import ModelFolder
    from ...replay.options import ReadOptions
    from ...replay.tables.zones import resolve_timezone
    from ...streams.kafka.conditions_processor import ConditionsProcessor
    from ...streams.kafka.context import ProcessorContext
    from ...streams.kafka.ingest_processor import IngestProcessor
    from ...streams.kafka.prediction_processor import PredictionProcessor
    from ...streams.kafka.worker import Worker
    from ...streams.network_source import build_initial_network
    from ...streams.timetable.watcher import TimetableWatcher
    from ..inputs import load_stop_list
    from ..server import find_free_port, serve_read_model
    from ..terminal import sanitize_text

    model = ModelFolder(model_options.model) if model_options.model else None
    model_network = model.network if model else None
    create_predictor = (
        partial(model.predictor, model_options.predictor, model_options.device) if model else lambda: None
    )
    create_predictor()  # rejects an invalid --predictor or --device now, not at the first frame
    # The network and stops below apply only to JSON pings: every other feed publishes its network.
    json_timezone = timezone and resolve_timezone(timezone)
    default_timezone = model_network.timezone if model_network else "UTC"
    watcher = None
    if gtfs:
        watcher = TimetableWatcher(gtfs, live_settings, model_network, lambda text: logger.info(sanitize_text(text)))
    network = watcher.network if watcher else build_initial_network(json_timezone or default_timezone, model_network)
    stop_table = load_stop_list(NetworkFiles(ReadOptions(), stops=stops, stops_crs=stops_crs))
    create_ingest_processor = partial(
        IngestProcessor, network=network, stops=stop_table, settings=settings.tracking, watcher=watcher
    )
    processor_factories = {
        topics.FRAMES: partial(PredictionProcessor, settings=settings, create_predictor=create_predictor),
        topics.PINGS: partial(create_ingest_processor, timezone=json_timezone or network.timezone),
        topics.CONDITIONS: partial(ConditionsProcessor, timezone=json_timezone or network.timezone),
    }
    cluster_topics = topics.create_topics(cluster)
    address = ServerAddress(host, find_free_port(host, FIRST_METRICS_PORT) if metrics_port is None else metrics_port)
    configure_service_logging()
    stop_event = Event()
    with (
        handle_stop_signals(stop_event, SHUTDOWN_TIMEOUT_S),
        serve_read_model(settings, address, serve_page=False) as read_model,
        ProcessorContext(cluster, cluster_topics, read_model) as context,
        # Every worker follows the feeds, since any may take over the JSON pings.
        watcher.run_thread() if watcher else nullcontext(),
    ):
        if watcher:
            read_model.registry.register(watcher.status)
        Worker(context, processor_factories, stop_event).run_service()
