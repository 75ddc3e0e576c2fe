"""A leader among three brokers is killed during a run."""

import time

from tests import broker as brokers
from tests.support.deployment import Deployment, wait_until
from tests.support.prometheus import skip_outside_ci
from tests.support.synthetic import build_street, make_gps_pings, merge_pings, split_batches
from unbunch.messaging.frames import decode_frame
from unbunch.messaging.topics import create_topics
from unbunch.replay.kafka.publisher import publish
from unbunch.transit.network.model import Network


def test_publisher_ends_promptly_after_its_leader_has_failed_and_rejoined(tmp_path):
    if reason := brokers.find_missing_dependency():
        skip_outside_ci(reason)
    pings = merge_pings(make_gps_pings([(0, 0), (300, 3000)]))
    first, second, third = split_batches(pings, [10, 20])
    finished_at = []

    def generate_batches():
        yield first
        leader = cluster.nodes[deployment.describe_partitions("frames")[0]["leader_id"]]
        leader.kill()
        for _ in range(15):  # each command that starts now picks a broker at random, the dead one too
            create_topics(deployment.cluster)
        yield second
        wait_until(lambda: len(deployment.read_messages("frames")) == 2, "a new leader")
        leader.start()
        yield third
        finished_at.append(time.monotonic())

    with brokers.BrokerCluster(tmp_path) as cluster, Deployment(cluster.address, tmp_path, 1) as deployment:
        publish(generate_batches(), Network(build_street()), deployment.cluster, "feed")
        assert time.monotonic() - finished_at[0] < 30
        published = [decode_frame(message.value)[1].pings for message in deployment.read_messages("frames")]
    assert [len(part) for part in published] == [10, 10, 11, 0]
