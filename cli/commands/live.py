from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...transit.errors import ConfigError
from ..kafka_options import OptionalClusterGroup
from ..options import (
    AddressGroup,
    ConditionGroup,
    EngineGroup,
    JsonFlag,
    ModelGroup,
    NetworkGroup,
    NoEtasFlag,
    ServeFlag,
)


def follow_feed(
    url: Annotated[str, Argument(metavar="URL", help="A SIRI or GTFS-Realtime feed. ${NAME} is a variable.")],
    *,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the run here, or go on with it.")] = None,
    record: Annotated[Path | None, Option(metavar="DIR", help="Keep the pings, for replay.")] = None,
    interval: Annotated[float, Option(help="Seconds between polls.")] = 30,
    polls: Annotated[int | None, Option(min=1, help="Stop after this many polls.")] = None,
    header: Annotated[list[str] | None, Option(metavar="'NAME: VALUE'", help="To send. Repeatable.")] = None,
    cluster: OptionalClusterGroup,
    network_files: NetworkGroup,
    model_options: ModelGroup,
    condition_files: ConditionGroup,
    settings: EngineGroup,
    serve: ServeFlag = False,
    address: AddressGroup,
    no_etas: NoEtasFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Follow a live feed. Its key, if it needs one, goes in UNBUNCH_LIVE__KEY."""
    from ...replay.live.endpoint import Endpoint
    from ...replay.live.poller import PollSchedule
    from ..inputs import load_model
    from ..live_runner import LiveRunner
    from ..terminal import print_json, print_summary

    if cluster and out:
        raise ConfigError("with --kafka, --out belongs to unbunch control")
    if out and record and record.resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"--record {record} is inside --out {out}; expected a directory outside it")
    endpoint = Endpoint(url, network_files.live_settings, header or ())
    model_network, predictor = load_model(model_options, with_predictor=not cluster)
    schedule = PollSchedule(interval, polls)
    runner = LiveRunner(endpoint, schedule, settings, network_files, model_network, condition_files, record, out)
    if cluster:
        runner.publish_to_kafka(cluster, address if serve else None)
    elif summary := runner.run_embedded(predictor, not no_etas, address if serve else None):
        (print_json if as_json else print_summary)(summary)
