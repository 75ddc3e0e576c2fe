"""Load what a command's options name: an archive, its network, conditions and a model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ..replay.archive import Archive
from ..replay.conditions import read_conditions
from ..replay.options import ReadOptions
from ..replay.stop_list import read_stop_list
from ..streams.network_source import build_network
from ..transit.conditions import TRAFFIC_COLUMNS, WEATHER_COLUMNS, has_report_between
from ..transit.errors import DataError
from ..transit.network.model import Network
from ..transit.pings import Batch
from ..transit.prediction.etas import Predictor
from ..transit.schedule.timezone_check import READ_AS_UTC_NOTICE
from ..transit.schedule.validity import ScheduleValidity
from ..transit.settings import TrackingSettings
from .options import ConditionFiles, ModelOptions, NetworkFiles
from .terminal import print_notice, sanitize_text, show_progress
from .timetables import apply_gtfs_defaults, build_utc_options, is_archive_in_utc

UTC_NOTICE = "Hours and days are counted in UTC. Give --timezone for local ones."


def load_model(model_options: ModelOptions, with_predictor: bool = True) -> tuple[Network | None, Predictor | None]:
    """Return the network and the predictor in `--model`. A Kafka publisher needs only the network."""
    if model_options.model is None:
        return None, None
    from ..models.registry.directory import ModelFolder

    model = ModelFolder(model_options.model)
    return model.network, model.predictor(model_options.predictor, model_options.device) if with_predictor else None


@contextmanager
def open_archive(
    files: list[Path],
    read_options: ReadOptions,
    network_files: NetworkFiles,
    output_path: Path | None,
    model_network: Network | None = None,
) -> Iterator[Archive]:
    """Read `files` with a progress bar, print the archive's notices, and yield it.

    Raise DataError if the archive is damaged and its results would replace an earlier output at `output_path`.
    """
    read_options = apply_gtfs_defaults(read_options, network_files.gtfs, model_network)
    with ExitStack() as stack:
        with show_progress("Reading") as update_progress:
            archive = stack.enter_context(Archive(files, read_options, update_progress))
            if is_archive_in_utc(archive, network_files):
                stack.close()
                timezone = archive.timezone
                utc_options = build_utc_options(read_options, timezone)
                archive = stack.enter_context(Archive(files, utc_options, update_progress))
                archive.timezone, archive.options = timezone, read_options
                archive.notices.append(READ_AS_UTC_NOTICE)
        for text in archive.notices:
            print_notice(text)
        if (damaged_count := archive.rejected_counts["unreadable"]) and output_path and _has_output(output_path):
            raise DataError(
                f"the input is damaged (unreadable files or responses: {damaged_count:,}), so the earlier output in"
                f" {output_path} is kept: to use the readable part, give --out a new path"
            )
        yield archive


def _has_output(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(not child.name.startswith(".") for child in path.iterdir()))


def load_conditions(archive: Archive, condition_files: ConditionFiles) -> pa.Table:
    """Read `--weather` and `--traffic`, interpreting their local times in the time zone of `archive`."""
    # An archive whose times all have offsets reports UTC, which does not identify the local time zone.
    timezone = archive.options.timezone if archive.timezone == "UTC" else archive.timezone
    weather, traffic = condition_files.weather, condition_files.traffic
    reports = read_conditions(weather, traffic, replace(archive.options, timezone=timezone))
    for option, paths, columns in (("--weather", weather, WEATHER_COLUMNS), ("--traffic", traffic, TRAFFIC_COLUMNS)):
        if paths and not has_report_between(reports, columns, archive.start_time, archive.end_time):
            raise DataError(f"{option} has no report from the time of the pings")
    report_routes = set(reports["route"].unique().to_pylist()) - {None}
    if report_routes and report_routes.isdisjoint(archive.routes):
        print_notice(f"Reports for route {min(report_routes)} go unused: the pings name none of the reports' routes.")
    return reports


def show_batch_progress(stage_name: str, archive: Archive, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield `batches` while a progress bar shows the ratio of `archive` consumed."""
    with show_progress(stage_name) as update_progress:
        row_count = 0
        for batch in batches:
            yield batch
            row_count += len(batch.pings) + len(batch.rejected)
            update_progress(row_count, row_count / archive.row_count)


def load_stop_list(network_files: NetworkFiles) -> pa.Table | None:
    path, read_options = network_files.stops, network_files.read_options
    return path and read_stop_list(path, read_options, network_files.stops_crs or read_options.crs)


def prepare_network(
    batches: Callable[[], Iterable[Batch]],
    timezone: str,
    network_files: NetworkFiles,
    model_network: Network | None = None,
    settings: TrackingSettings | None = None,
) -> Network:
    """Build the network from the model, GTFS and a pass over `batches`, and print notices about the result."""
    stops = load_stop_list(network_files)
    network = build_network(batches, timezone, model_network, network_files.gtfs, stops, settings)
    warn_about_replaced_routes(model_network, network)
    model_patterns = set(model_network.patterns if model_network else ())
    new_patterns = [pattern for pattern in network.patterns if pattern not in model_patterns]
    if route_count := len({(p.operator, p.route) for p in new_patterns if p.schedule is None}):
        print_notice(f"Learned the stops of {route_count} route{'s' * (route_count > 1)} in a first pass.")
    if loop_routes := [p.route for p in new_patterns if p.lap_m and not (p.path or p.direction_labels)]:
        suffix = f" (and {len(loop_routes) - 1} more)" * (len(loop_routes) > 1)
        print_notice(
            f"Route {sanitize_text(loop_routes[0])}{suffix} is taken for a ring: its pings have no direction or"
            " position, and show no second terminal. If it runs out and back, give --gtfs or directions."
        )
    if network.timezone == "UTC" and not (network_files.read_options.timezone or network_files.gtfs):
        print_notice(UTC_NOTICE)
    warn_about_missing_service(ScheduleValidity(network), batches())
    return network


def warn_about_replaced_routes(model_network: Network | None, network: Network) -> None:
    """Warn if `--gtfs` replaced routes of `model_network`.

    A model identifies links by route, direction and stop id, so its history does not apply to other stops.
    """

    def list_stops(source: Network) -> set[tuple[str, str, str]]:
        return {(p.route, p.direction, stop.id) for p in source.patterns for stop in p.stops}

    if model_network is None:
        return
    common_routes = {route for route, _, _ in list_stops(model_network) & list_stops(network)}
    if routes := sorted({pattern.route for pattern in model_network.patterns} - common_routes):
        print_notice(
            f"--gtfs replaces the stops that --model learned on {len(routes)} of its routes, such as"
            f" {sanitize_text(routes[0])}. Train the model again with --gtfs to use its history there."
        )


def warn_about_missing_service(validity: ScheduleValidity, batches: Iterable[Batch]) -> None:
    """Warn if `batches` hold pings for a route and date on which the timetable has no trips."""
    if validity and (warning := validity.check_pings(batch.pings for batch in batches)):
        print_notice(sanitize_text(warning))
