"""Read options derived from the GTFS feeds or, without those, from a model."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from math import isfinite
from pathlib import Path

from ..replay.archive import Archive
from ..replay.formats.window import parse_time_window
from ..replay.gtfs.feeds import read_gtfs, read_gtfs_timezone
from ..replay.gtfs.files import read_tables
from ..replay.options import ReadOptions
from ..replay.tables.cells import list_rewritten_ids
from ..transit.network.model import Network
from ..transit.schedule.timezone_check import are_times_utc
from .options import NetworkFiles


def apply_gtfs_defaults(read_options: ReadOptions, feeds: Sequence[Path], model_network: Network | None) -> ReadOptions:
    """Return `read_options` with a default time zone, each trip's route, and the ids to read verbatim."""
    trip_routes: dict[str, str] = {}
    verbatim_ids: set[str] = set()
    for feed in feeds:
        tables = read_tables(feed, {"trips", "stops"})
        trips = tables["trips"]
        for ids in (trips["trip_id"], trips["route_id"], trips["shape_id"], tables["stops"]["stop_id"]):
            verbatim_ids.update(list_rewritten_ids(ids.unique()))
        trip_routes.update(zip(trips["trip_id"].to_pylist(), trips["route_id"].to_pylist(), strict=True))
    # A model whose pings all had offsets reports UTC, which does not identify the local time zone.
    model_timezone = model_network.timezone if model_network and model_network.timezone != "UTC" else None
    timezone = read_gtfs_timezone(feeds) or model_timezone or read_options.default_timezone
    return replace(
        read_options, default_timezone=timezone, trip_routes=trip_routes, verbatim_ids=frozenset(verbatim_ids)
    )


def collect_trip_routes(network: Network) -> dict[str, str]:
    """Return the route_id of each trip_id in `network`. An active pattern overrides a retired one."""
    patterns = sorted(network.patterns, key=lambda pattern: not pattern.is_retired)
    return {trip: pattern.route_id for pattern in patterns if pattern.schedule for trip in pattern.schedule.trips}


def is_archive_in_utc(archive: Archive, network_files: NetworkFiles) -> bool:
    """Return whether naive times were read in the timetable's time zone but match its trips only as UTC."""
    if not (network_files.gtfs and archive.has_zoneless_times) or archive.options.timezone:
        return False
    network = read_gtfs(network_files.gtfs, set(archive.routes))
    return are_times_utc(network, (batch.pings for batch in archive.iter_batches()))


def build_utc_options(read_options: ReadOptions, local_timezone: str) -> ReadOptions:
    """Return options that read pings as UTC, while --from and --to stay in `local_timezone`."""
    bounds = parse_time_window(read_options.start, read_options.end, local_timezone, read_options.date_order)
    start, end = (datetime.fromtimestamp(bound, UTC).isoformat() if isfinite(bound) else None for bound in bounds)
    return replace(read_options, timezone="UTC", start=start, end=end)
