from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Annotated, Any

from typer import Option

from ..kafka_options import ClusterGroup
from ..options import AddressGroup, EngineGroup, JsonFlag, NoEtasFlag
from ..process import SHUTDOWN_TIMEOUT_S, configure_service_logging, handle_stop_signals


def run_controller(
    *,
    cluster: ClusterGroup,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the run's tables here.")] = None,
    no_etas: NoEtasFlag = False,
    exit_on_end: Annotated[bool, Option("--exit", help="End when a replay does, with its summary.")] = False,
    settings: EngineGroup,
    address: AddressGroup,
    as_json: JsonFlag = False,
) -> None:
    """Turn the workers' forecasts into headways and advice, and serve the live page and the metrics."""
    from ...messaging.topics import create_topics
    from ...streams.kafka.context import ProcessorContext
    from ...streams.kafka.control_consumer import ControlConsumer
    from ...streams.kafka.run_recorder import RunRecorder
    from ..server import serve_read_model
    from ..terminal import print_json, print_summary

    def handle_run_end(summary: dict[str, Any]) -> None:
        (print_json if as_json else print_summary)(summary)
        summaries.append(summary)
        if exit_on_end:
            stop_event.set()

    summaries: list[dict[str, Any]] = []
    stop_event = Event()
    topics = create_topics(cluster)
    configure_service_logging()
    with handle_stop_signals(stop_event, SHUTDOWN_TIMEOUT_S), ExitStack() as stack:
        read_model = stack.enter_context(serve_read_model(settings, address))
        context = stack.enter_context(ProcessorContext(cluster, topics, read_model))
        recorder = RunRecorder(context, settings, out, not no_etas, handle_run_end) if out or exit_on_end else None
        ControlConsumer(context, settings, recorder and stack.enter_context(recorder), stop_event).run_service()
    if exit_on_end and not summaries:
        raise KeyboardInterrupt
