"""Builds a feed's network from GTFS, from a stored network and, for the remaining routes, from its pings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from ..replay.gtfs.feeds import read_gtfs
from ..replay.options import ReadOptions
from ..replay.stop_list import read_stop_list
from ..transit.errors import ConfigError
from ..transit.inference.batch import complete_network
from ..transit.inference.sample import PingSampler
from ..transit.network.merge import apply_timetable
from ..transit.network.model import Network
from ..transit.network.route_matching import encode_references
from ..transit.pings import Batch
from ..transit.settings import TrackingSettings


def build_network(
    read_batches: Callable[[], Iterable[Batch]],
    timezone: str,
    stored_network: Network | None = None,
    gtfs: Sequence[Path] = (),
    stops: Path | pa.Table | None = None,
    settings: TrackingSettings | None = None,
) -> Network:
    """Build the network for an archive, in one pass over it.

    A route comes from `gtfs`, else from `stored_network`, else it is inferred from the pings. `stops` is a table of
    stops from `read_stop_list`, or a file in WGS-84 that needs no read options.
    """
    stop_table = read_stop_list(stops, ReadOptions()) if isinstance(stops, Path) else stops
    sample = PingSampler()
    for batch in read_batches():
        sample.add_pings(batch.pings)
    pings = sample.get_pings()
    routes = set(pings["route"].unique().to_pylist())
    gtfs_network = read_gtfs(gtfs, encode_references(pings, with_trips=True)[0], stored_network) if gtfs else Network()
    if gtfs and routes and not gtfs_network.patterns:
        raise ConfigError(f"--gtfs has none of the pings' routes, such as {min(routes)!r}; expected their timetable")
    network = apply_timetable(stored_network or Network(), gtfs_network)
    network = replace(network, timezone=gtfs_network.timezone if gtfs else timezone)
    return complete_network(network, pings, stop_table, gtfs_network, settings)


def build_initial_network(timezone: str, stored_network: Network | None = None, gtfs: Sequence[Path] = ()) -> Network:
    """Build the network for a live feed, before its first ping."""
    gtfs_network = read_gtfs(gtfs, stored_network=stored_network) if gtfs else Network(timezone=timezone)
    stored_patterns = apply_timetable(stored_network, gtfs_network).patterns if stored_network else ()
    stored_routes = {(pattern.operator, pattern.route) for pattern in stored_patterns}
    new_patterns = [
        pattern for pattern in gtfs_network.patterns if (pattern.operator, pattern.route) not in stored_routes
    ]
    return replace(gtfs_network, patterns=(*stored_patterns, *new_patterns))
