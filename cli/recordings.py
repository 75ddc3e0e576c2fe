"""Choose between the networks stored in a live run's recording and a newly built one."""

from collections.abc import Iterable, Iterator

from ..replay.archive import Archive
from ..replay.gtfs.versions import hash_files
from ..transit.network.model import Network
from ..transit.pings import Batch
from ..transit.schedule.validity import ScheduleValidity
from ..transit.settings import TrackingSettings
from .inputs import prepare_network, warn_about_missing_service
from .options import NetworkFiles


def build_network_source_id(file_digests: Iterable[str]) -> str:
    """Return the id of a set of GTFS feeds and a stop list, from the digests of their files. It is "" for none."""
    return " ".join(sorted(file_digests))


def prepare_replay(
    archive: Archive, network_files: NetworkFiles, model_network: Network | None, settings: TrackingSettings
) -> tuple[Network, Iterator[Batch]]:
    """Return the initial network and the batches of `archive`.

    A recording replays the network revisions of its live run, unless `network_files` differ from the last
    that the run accepted.
    """
    paths = [*network_files.gtfs, *filter(None, [network_files.stops])]
    if archive.network and build_network_source_id(hash_files(paths)) in ("", archive.network_source_id):
        warn_about_missing_service(ScheduleValidity(archive.network), archive.iter_batches())
        return archive.network, archive.iter_batches(include_networks=True)
    network = prepare_network(archive.iter_batches, archive.timezone, network_files, model_network, settings)
    return network, archive.iter_batches()
