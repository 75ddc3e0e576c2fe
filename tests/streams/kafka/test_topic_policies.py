"""Topic creation on a real broker, behind a mock of the policies that managed services enforce."""

from itertools import cycle

import pytest
from kafka import KafkaAdminClient, errors

from unbunch.messaging.topics import create_topics
from unbunch.transit.errors import BrokerError


def install_policy(monkeypatch, is_allowed):
    """Refuse each topic with a config for which `is_allowed(name, value)` is false. Return the others."""
    create, created = KafkaAdminClient.create_topics, {}

    def create_allowed_topics(admin, requests, **options):
        results = []
        for topic, request in requests.items():
            if all(is_allowed(*config) for config in request["configs"].items()):
                results += create(admin, {topic: request}, **options)["topics"]
                created[topic.partition(".")[2]] = request["configs"]
            else:
                code = errors.PolicyViolationError.errno
                results.append({"name": topic, "error_code": code, "error_message": "config not allowed"})
        return {"topics": results}

    monkeypatch.setattr(KafkaAdminClient, "create_topics", create_allowed_topics)
    return created


def test_every_config_is_within_the_limits_of_confluent_cloud(new_deployment, monkeypatch):
    def is_allowed(name, value):
        return int(value) >= 52_428_800 if name == "segment.bytes" else name != "compression.type"

    created = install_policy(monkeypatch, is_allowed)
    create_topics(new_deployment.cluster)
    assert created["frames.checkpoints"] == {"cleanup.policy": "compact", "segment.bytes": "67108864"}
    assert created["pings"] == {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}


def test_service_that_allows_only_the_cleanup_policy_gets_every_topic(new_deployment, monkeypatch):
    created = install_policy(monkeypatch, lambda name, _: name == "cleanup.policy")
    assert create_topics(new_deployment.cluster).topic_ids.keys() == created.keys()
    assert created["networks"] == {"cleanup.policy": "compact"}


def test_service_without_compaction_is_refused_with_its_reason(new_deployment, monkeypatch):
    install_policy(monkeypatch, lambda _, value: value != "compact")
    with pytest.raises(BrokerError, match=r"cannot create topic \S+: config not allowed"):
        create_topics(new_deployment.cluster)


def test_describe_topics_is_retried_on_stale_metadata(deployment, monkeypatch):
    describe, is_lagging = KafkaAdminClient.describe_topics, cycle([True, False])

    def describe_with_lag(admin, topics):
        unknown = {"partitions": [], "error_code": errors.UnknownTopicOrPartitionError.errno}
        overrides = unknown if next(is_lagging) else {}
        return [topic | overrides for topic in describe(admin, topics)]

    monkeypatch.setattr(KafkaAdminClient, "describe_topics", describe_with_lag)
    assert create_topics(deployment.cluster) == deployment.topics
