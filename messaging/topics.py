"""The topics of one deployment, created by whichever command starts first."""

from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

from kafka import errors

from ..transit.errors import BrokerError
from .admin import AdminClient, open_admin_client
from .cluster import Cluster

DEFAULT_PARTITION_COUNT = 8
CREATION_TIMEOUT_S = 60

# External producers write the first two, and external consumers read the next three.
PINGS, CONDITIONS = "pings", "conditions"
ADVICE, STOP_EVENTS, DEAD_LETTERS = "advice", "stop-events", "dead-letters"
FRAMES, FORECASTS, NETWORKS = "frames", "forecasts", "networks"


def get_checkpoint_topic(topic: str) -> str:
    return f"{topic}.checkpoints"


_PARTITIONED_TOPICS = (FRAMES, FORECASTS, ADVICE, STOP_EVENTS, *map(get_checkpoint_topic, (FRAMES, FORECASTS)))
_DELETE_CONFIG = {"cleanup.policy": "delete"}
_APPEND_TIME_CONFIG = {**_DELETE_CONFIG, "message.timestamp.type": "LogAppendTime"}
# Only closed segments are compacted, so small segments bound the disk usage of old checkpoints. Confluent Cloud's
# minimum is 50 MiB.
_COMPACT_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}
_REQUIRED_CONFIG = "cleanup.policy"  # results do not depend on the others
_CONFIGS = {
    **dict.fromkeys((FRAMES, FORECASTS, ADVICE, STOP_EVENTS, DEAD_LETTERS), _DELETE_CONFIG),
    **dict.fromkeys((PINGS, CONDITIONS), _APPEND_TIME_CONFIG),
    **dict.fromkeys((NETWORKS, *map(get_checkpoint_topic, (PINGS, CONDITIONS, FRAMES, FORECASTS))), _COMPACT_CONFIG),
}


@dataclass(frozen=True)
class TopicMetadata:
    partition_count: int
    topic_ids: Mapping[str, str]  # a topic that was deleted and created again has another id


def create_topics(cluster: Cluster) -> TopicMetadata:
    """Create the missing topics. Raise BrokerError if an existing one has an unexpected partition count."""
    with open_admin_client(cluster) as admin:
        # The frames topic determines the partition count, so that concurrent commands agree on it.
        frames = _ensure_topics(admin, cluster, {FRAMES: cluster.partitions or DEFAULT_PARTITION_COUNT})[FRAMES]
        partition_count = len(frames["partitions"])
        expected_counts = {name: partition_count if name in _PARTITIONED_TOPICS else 1 for name in _CONFIGS}
        descriptions = _ensure_topics(admin, cluster, expected_counts)
    expected_counts[FRAMES] = cluster.partitions or partition_count
    for name, expected in expected_counts.items():
        if (actual := len(descriptions[name]["partitions"])) != expected:
            raise build_partition_count_error(cluster.add_prefix(name), actual, expected)
    return TopicMetadata(partition_count, {name: str(topic["topic_id"]) for name, topic in descriptions.items()})


def build_partition_count_error(topic: str, actual: int, expected: int) -> BrokerError:
    return BrokerError(
        f"topic {topic} has {actual} partitions where {expected} are expected: to change the partition count, use a "
        "new --topic-prefix"
    )


def _ensure_topics(
    admin: AdminClient, cluster: Cluster, partition_counts: Mapping[str, int]
) -> dict[str, dict[str, Any]]:
    """Create the missing topics of `partition_counts`, and return the description of each by unprefixed name.

    Retry for CREATION_TIMEOUT_S: a broker that has just failed still receives some requests, and the broker that
    answers may not know a new topic yet.
    """
    names = {cluster.add_prefix(name): name for name in partition_counts}
    deadline = monotonic() + CREATION_TIMEOUT_S
    while True:
        try:
            _create_missing_topics(admin, cluster, partition_counts)
            descriptions = admin.describe_topics(list(names))
            for topic in descriptions:
                if not topic["partitions"]:
                    raise errors.for_code(topic["error_code"])(topic["name"])
            return {names[topic["name"]]: topic for topic in descriptions}
        except errors.KafkaError as error:
            if not error.retriable or monotonic() > deadline:
                raise
            sleep(0.1)


def _create_missing_topics(admin: AdminClient, cluster: Cluster, partition_counts: Mapping[str, int]) -> None:
    existing_topics = set(admin.list_topics())
    missing = {
        cluster.add_prefix(name): {
            "num_partitions": count,
            "replication_factor": cluster.client.replicas or -1,
            "configs": _CONFIGS[name],
        }
        for name, count in partition_counts.items()
        if cluster.add_prefix(name) not in existing_topics
    }
    if not missing:
        return
    failures = _request_topics(admin, missing)
    # Managed services allow only some configs: MSK Serverless, for one, refuses any segment.bytes.
    failures = _request_topics(admin, {topic: _keep_required_config(missing[topic]) for topic in failures})
    for topic, reason in failures.items():
        raise BrokerError(f"cannot create topic {topic}: {reason}")
    admin.wait_for_topics(list(missing), timeout_ms=CREATION_TIMEOUT_S * 1000)


def _keep_required_config(request: dict[str, Any]) -> dict[str, Any]:
    return request | {"configs": {_REQUIRED_CONFIG: request["configs"][_REQUIRED_CONFIG]}}


def _request_topics(admin: AdminClient, requests: Mapping[str, dict[str, Any]]) -> dict[str, str]:
    """Create the topics in `requests`, and return the broker's reason for each that it refused."""
    results = admin.create_topics(requests, raise_errors=False)["topics"] if requests else []
    return {
        result["name"]: result["error_message"] or error.__name__
        for result in results
        if (error := errors.for_code(result["error_code"])) not in (errors.NoError, errors.TopicAlreadyExistsError)
    }
