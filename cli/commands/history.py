from pathlib import Path
from typing import Annotated

from typer import Option

from ...transit.errors import ConfigError
from ..options import ConditionGroup, EngineGroup, FilesArgument, JsonFlag, ModelGroup, NetworkGroup, ReadGroup


def export_history(
    files: FilesArgument,
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Write a file for each day here.")],
    # Prometheus looks back five minutes for a sample.
    step: Annotated[int, Option(min=10, max=240, help="Seconds between samples.")] = 120,
    model_options: ModelGroup,
    network_files: NetworkGroup,
    condition_files: ConditionGroup,
    read_options: ReadGroup,
    settings: EngineGroup,
    as_json: JsonFlag = False,
) -> None:
    """Export an archive's metrics at its own timestamps, to load into Prometheus and see in Grafana."""
    from ...models.evaluation.scores import format_iso_time
    from ...replay.conditions import attach_conditions
    from ...storage.directories import validate_output_directory
    from ...storage.staging import replace_directory
    from ...streams.engine import Engine
    from ...streams.runners.embedded import run_embedded
    from ...streams.sinks.openmetrics import HISTORY_OUTPUT, OpenMetricsWriter, split_at_steps
    from ..inputs import load_conditions, load_model, open_archive, show_batch_progress
    from ..recordings import prepare_replay
    from ..terminal import print_json

    validate_output_directory(out, HISTORY_OUTPUT)
    model_network, predictor = load_model(model_options)
    with open_archive(files, read_options, network_files, out, model_network) as archive:
        network, batches = prepare_replay(archive, network_files, model_network, settings.tracking)
        batches = attach_conditions(batches, load_conditions(archive, condition_files))
        batches = show_batch_progress("Replaying", archive, batches)
        with replace_directory(out, HISTORY_OUTPUT) as staging_directory:
            sink = OpenMetricsWriter(staging_directory, settings, step)
            run_embedded(split_at_steps(batches, step), Engine(network, settings, predictor), [sink])
            if not sink.files:
                raise ConfigError(f"the archive is shorter than one --step of {step} s")
    start, end = (format_iso_time(time, archive.timezone) for time in (archive.start_time, archive.end_time))
    if as_json:
        print_json({"files": [str(out / path.name) for path in sink.files], "from": start, "to": end})
    else:
        print(f"Wrote the metrics from {start} to {end}. Load each file in {out} with")
        print("  promtool tsdb create-blocks-from openmetrics --max-block-duration=24h FILE PROMETHEUS_DATA")
        print("Prometheus deletes blocks older than 15 days, unless its retention is longer or goes by size.")
