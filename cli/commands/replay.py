from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from time import perf_counter
from typing import Annotated

from typer import Option

from ...transit.errors import ConfigError
from ..kafka_options import OptionalClusterGroup, compute_feed_id
from ..options import (
    AddressGroup,
    ConditionGroup,
    EngineGroup,
    FilesArgument,
    JsonFlag,
    ModelGroup,
    NetworkGroup,
    NoEtasFlag,
    ReadGroup,
    ServeFlag,
    SpeedOption,
)


def replay_archive(
    files: FilesArgument,
    *,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the run's tables here.")] = None,
    speed: SpeedOption = None,
    model_options: ModelGroup,
    network_files: NetworkGroup,
    condition_files: ConditionGroup,
    read_options: ReadGroup,
    settings: EngineGroup,
    no_etas: NoEtasFlag = False,
    serve: ServeFlag = False,
    address: AddressGroup,
    cluster: OptionalClusterGroup,
    as_json: JsonFlag = False,
) -> None:
    """Run an archive of pings through the engine, or publish it to Kafka."""
    started_at = perf_counter()
    from ...replay.conditions import attach_conditions
    from ...replay.pacing import pace_batches
    from ...streams.engine import Engine, Sink
    from ...streams.runners.embedded import run_embedded
    from ...streams.sinks.run_directory import RunDirectory, validate_run_directory
    from ...streams.sinks.summary import RunSummary
    from ..inputs import load_conditions, load_model, open_archive, show_batch_progress
    from ..recordings import prepare_replay
    from ..terminal import print_json, print_notice, print_summary

    # Validate everything possible before reading the archive, which may take minutes.
    if cluster and (out or serve):
        raise ConfigError("with --kafka the results come out of `unbunch control`: give --out to that command")
    if out:
        validate_run_directory(out)
        if any(file.resolve().is_relative_to(out.resolve()) for file in files):
            raise ConfigError(f"--out {out} contains the input, which would be replaced; expected another directory")
    model_network, predictor = load_model(model_options, with_predictor=not cluster)
    topics = None
    if cluster:
        from ...messaging.topics import create_topics

        topics = create_topics(cluster)

    with ExitStack() as server_stack, ExitStack() as file_stack:
        sinks: list[Sink] = []
        if serve:
            from ..server import serve_read_model

            sinks.append(server_stack.enter_context(serve_read_model(settings, address)))
        archive = file_stack.enter_context(open_archive(files, read_options, network_files, out, model_network))
        reports = load_conditions(archive, condition_files)
        network, batches = prepare_replay(archive, network_files, model_network, settings.tracking)
        batches = attach_conditions(batches, reports)

        if cluster and topics:
            from ...replay.kafka.publisher import coalesce_batches, publish

            input_files = [*files, *(condition_files.weather or ()), *(condition_files.traffic or ())]
            feed_id = compute_feed_id(input_files, read_options)
            if not speed:
                batches = coalesce_batches(batches, topics.partition_count)
            batches = show_batch_progress("Publishing", archive, batches)
            run_id, ping_count, is_resumed = publish(batches, network, cluster, feed_id, speed, notice=print_notice)
            if as_json:
                print_json({"read": archive.row_count, "run": run_id, "pings": ping_count, "resumed": is_resumed})
            else:
                print(f"Published {ping_count:,} pings from {archive.row_count:,} rows.")
            return

        summary = RunSummary(settings.headways, started_at)
        if out:
            sinks.append(file_stack.enter_context(RunDirectory(out, settings, not no_etas, summary=summary)))
        engine = Engine(network, settings, predictor)
        run_embedded(show_batch_progress("Replaying", archive, pace_batches(batches, speed)), engine, [summary, *sinks])
        file_stack.close()
        (print_json if as_json else print_summary)(summary.build_report())
        if not (out or serve or as_json):
            print_notice("With --out DIR, the arrivals, ETAs, trips, headways and advice are kept.")
        if serve:
            print_notice("The replay has ended. Still serving; Ctrl-C to stop.")
            with suppress(KeyboardInterrupt):
                Event().wait()
