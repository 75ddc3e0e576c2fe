from pathlib import Path
from typing import Annotated

from typer import Option

from ..options import ConditionGroup, FilesArgument, JsonFlag, NetworkGroup, ReadGroup, ThresholdGroup
from ..training_options import TrainingGroup


def train_models(
    files: FilesArgument,
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Write the model here.")],
    training_config: TrainingGroup,
    network_files: NetworkGroup,
    condition_files: ConditionGroup,
    read_options: ReadGroup,
    settings: ThresholdGroup,
    as_json: JsonFlag = False,
) -> None:
    """Learn the network and the ETA models from an archive, for use with --model."""
    from ...models.registry.directory import MODEL_OUTPUT, write_model
    from ...models.registry.timezones import mark_wall_clock_times
    from ...replay.conditions import attach_conditions
    from ...storage.directories import validate_output_directory
    from ...streams.training import pipeline
    from ..inputs import load_conditions, open_archive, prepare_network
    from ..score_tables import print_training
    from ..terminal import print_json, show_stage_progress

    validate_output_directory(out, MODEL_OUTPUT)
    with open_archive(files, read_options, network_files, out) as archive:
        reports = load_conditions(archive, condition_files)
        archive.spill_to_disk()
        network = prepare_network(archive.iter_batches, archive.timezone, network_files, settings=settings.tracking)
        with show_stage_progress() as progress:
            model = pipeline.train(
                lambda: attach_conditions(archive.iter_batches(), reports), network, training_config, settings, progress
            )
        if archive.has_unknown_zone:
            model = mark_wall_clock_times(model, archive.iter_batches())
    write_model(model, out)
    report = {"folder": str(out), "default": model.default, **model.report}
    (print_json if as_json else print_training)(report)
