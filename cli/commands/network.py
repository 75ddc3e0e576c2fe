import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...transit.errors import ConfigError, DataError
from ..options import NetworkGroup, ReadGroup, ThresholdGroup


def export_network(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="Pings to learn from.")] = None,
    *,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    network_files: NetworkGroup,
    read_options: ReadGroup,
    settings: ThresholdGroup,
) -> None:
    """Write the network, as learned from pings or read from GTFS, as GeoJSON."""
    import orjson

    from ...replay.gtfs.feeds import read_gtfs
    from ...storage.directories import write_file_atomically
    from ...transit.network.geojson import build_network_geojson, is_network_geojson
    from ..inputs import open_archive, prepare_network
    from ..terminal import print_notice

    if out and out.exists():
        with out.open("rb") as existing:
            if not is_network_geojson(existing.read(100)):
                raise ConfigError(f"{out} exists and is not a network that unbunch wrote: choose another --out")
    if files:
        with open_archive(files, read_options, network_files, out) as archive:
            network = prepare_network(archive.iter_batches, archive.timezone, network_files, settings=settings.tracking)
    elif network_files.gtfs:
        network = read_gtfs(network_files.gtfs, read_options.routes or None)
    else:
        raise ConfigError("give files of pings, or --gtfs")
    if not network.patterns:
        raise DataError("no route was found: none has a timetable, or enough pings to learn it from")
    content = orjson.dumps(build_network_geojson(network))
    if out:
        write_file_atomically(out, content)
        print_notice(f"Wrote {len(network.patterns)} patterns to {out}.")
    else:
        sys.stdout.buffer.write(content + b"\n")
