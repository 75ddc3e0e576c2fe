"""Options of the commands that connect to Kafka."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from typer import Context, Option

from ..messaging.cluster import ClientSettings, Cluster
from ..replay.options import ReadOptions
from .groups import OptionGroup
from .settings import load_section

PrefixOption = Annotated[str, Option(help="Begins the name of every topic and consumer group.")]
PartitionsOption = Annotated[int | None, Option(min=1, max=1024, help="For topics not yet created. By default, 8.")]


def _build_cluster(
    context: Context,
    kafka: Annotated[str, Option(metavar="HOST:PORT", help="The Kafka brokers.")] = "127.0.0.1:9092",
    topic_prefix: PrefixOption = Cluster.prefix,
    partitions: PartitionsOption = None,
) -> Cluster:
    return Cluster(kafka, topic_prefix, partitions, load_section(context, "kafka_client", ClientSettings))


def _build_optional_cluster(
    context: Context,
    kafka: Annotated[str | None, Option(metavar="HOST:PORT", help="Publish the pings to Kafka instead.")] = None,
    topic_prefix: PrefixOption = Cluster.prefix,
    partitions: PartitionsOption = None,
) -> Cluster | None:
    return _build_cluster(context, kafka, topic_prefix, partitions) if kafka else None


ClusterGroup = Annotated[Cluster, OptionGroup(_build_cluster)]
OptionalClusterGroup = Annotated[Cluster | None, OptionGroup(_build_optional_cluster)]


def compute_feed_id(files: Sequence[Path], read_options: ReadOptions) -> str:
    """Return an id for an archive that changes whenever its `files` or `read_options` do."""
    from ..transit.schema import dump_fields  # imports NumPy, which --help must not

    paths = [child for path in files for child in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    stats = [(path, path.stat() if path.is_file() else None) for path in paths]
    if any(not stat and not path.is_dir() for path, stat in stats):
        return uuid4().hex  # a pipe cannot be read twice
    file_stats = [(str(path.resolve()), stat.st_size, stat.st_mtime_ns) for path, stat in stats if stat]
    return json.dumps([file_stats, dump_fields(read_options)], default=sorted, sort_keys=True)
