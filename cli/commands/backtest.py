from math import inf
from pathlib import Path
from typing import Annotated

from typer import Option

from ...transit.errors import ConfigError
from ..options import ConditionGroup, FilesArgument, JsonFlag, NetworkGroup, ReadGroup, ThresholdGroup
from ..training_options import TrainingGroup


def backtest_models(
    files: FilesArgument,
    *,
    test_from: Annotated[str | None, Option(metavar="DATE", help="The first local day to test on.")] = None,
    protocol: Annotated[
        str, Option(help="causal, or paper for each paper's own evaluation, which uses future data.")
    ] = "causal",
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the scores here, for `report`.")] = None,
    training_config: TrainingGroup,
    network_files: NetworkGroup,
    condition_files: ConditionGroup,
    read_options: ReadGroup,
    settings: ThresholdGroup,
    as_json: JsonFlag = False,
) -> None:
    """Train on earlier days, stream the later ones, and score every model and baseline."""
    from ...models.evaluation.scores import format_iso_time
    from ...replay.conditions import attach_conditions
    from ...replay.formats.window import parse_time_option
    from ...storage.directories import validate_output_directory
    from ...streams.training.backtest import BACKTEST_OUTPUT, run_backtest, write_backtest
    from ...streams.training.passes import ArchivePasses, slice_batches
    from ...transit.network.index import NetworkIndex
    from ...transit.schedule.validity import ScheduleValidity
    from ..inputs import load_conditions, open_archive, prepare_network, warn_about_missing_service
    from ..score_tables import print_backtest, print_paper_scores
    from ..terminal import print_json, show_stage_progress

    if protocol not in ("causal", "paper"):
        raise ConfigError(f"--protocol takes causal or paper, not {protocol!r}")
    if protocol == "paper" and test_from:
        raise ConfigError("--protocol paper splits the archive as the papers do: leave out --test-from")
    if protocol == "causal" and not test_from:
        raise ConfigError("backtest needs --test-from, the first day to test on, such as 2024-03-04")
    if out:
        validate_output_directory(out, BACKTEST_OUTPUT)
    with open_archive(files, read_options, network_files, out) as archive:
        test_start_at = inf
        if test_from:
            test_start_at = parse_time_option(test_from, archive.timezone, "--test-from", read_options.date_order)
            bounds = archive.start_time, archive.end_time
            if not bounds[0] < test_start_at < bounds[1]:
                first, last = (format_iso_time(time, archive.timezone)[:16] for time in bounds)
                raise ConfigError(f"--test-from {test_from} is not inside the archive, which is {first} to {last}")
        reports = load_conditions(archive, condition_files)
        archive.spill_to_disk()
        training_batches = slice_batches(archive.iter_batches, end=test_start_at)
        network = prepare_network(training_batches, archive.timezone, network_files, settings=settings.tracking)
        test_batches = slice_batches(archive.iter_batches, start=test_start_at)
        warn_about_missing_service(ScheduleValidity(network), test_batches())
        with show_stage_progress() as progress:
            passes = ArchivePasses(
                lambda: attach_conditions(archive.iter_batches(), reports), NetworkIndex(network), settings, progress
            )
            if test_from:
                result = run_backtest(passes, test_start_at, training_config)
            else:
                from ...streams.training.published import run_published_backtest

                result = run_published_backtest(passes, training_config)
    if out:
        write_backtest(result, out)
    print_scores = print_backtest if test_from else print_paper_scores
    (print_json if as_json else print_scores)(result.scores)
