"""Apache Kafka nodes on loopback, from its own jars. `python -m tests.broker` runs one until Ctrl-C."""

import argparse
import contextlib
import hashlib
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from kafka import KafkaAdminClient

ROOT = Path(__file__).parents[1]
POM = ROOT / "docker" / "kafka" / "pom.xml"
SERVERS = ROOT / ".servers"
CLUSTER_ID = "dW5idW5jaC1kZXZlbG9wZQ"
# A short-lived broker on a small machine would spend most of its time in the optimising compiler.
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms192m", "-Xmx512m", "-XX:-UsePerfData"]
START_TIMEOUT_S = 180


def find_missing_dependency():
    """Return the reason why no broker can be started here, or None."""
    if not shutil.which("java"):
        return "a Kafka broker needs Java 17 or later"
    if not _get_jar_directory().is_dir() and not shutil.which("mvn"):
        return "a Kafka broker needs Maven, to fetch its jars"
    return None


def _get_jar_directory():
    return SERVERS / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"


def fetch_jars():
    with FileLock(SERVERS / "kafka.lock"):  # test processes run in parallel
        if not (directory := _get_jar_directory()).is_dir():
            download_directory = tempfile.mkdtemp(dir=SERVERS)
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={download_directory}"]
            subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", POM, *goal], check=True)
            Path(download_directory).rename(directory)
    return directory


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Broker:
    """One Kafka node.

    Its data is in `directory`, so it can be killed and restarted. `listeners` adds named listeners.
    """

    def __init__(self, directory, port=None, listeners=None, properties=None, node_id=1, voters=None):
        """`voters` maps each node id of the cluster to its controller address. By default it is one node."""
        self.directory, self.port, self.process = Path(directory), port or find_free_port(), None
        self.address = f"127.0.0.1:{self.port}"
        self.node_id, voters = node_id, voters or {node_id: f"127.0.0.1:{find_free_port()}"}
        addresses = {"PLAINTEXT": self.address, **(listeners or {})}
        advertised = ",".join(f"{name}://{address}" for name, address in addresses.items())
        settings = {
            "process.roles": "broker,controller",
            "node.id": node_id,
            "controller.quorum.voters": ",".join(f"{voter}@{address}" for voter, address in voters.items()),
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{advertised},CONTROLLER://{voters[node_id]}",
            "advertised.listeners": advertised,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
            "log.dirs": (self.directory / "data").as_posix(),
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.min.session.timeout.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            # After kill -9, the node cannot register again until its old session has timed out.
            "broker.heartbeat.interval.ms": 1000,
            "broker.session.timeout.ms": 4000,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "num.io.threads": 2,
            "num.network.threads": 2,
            **(properties or {}),
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        self._properties_path = self.directory / "server.properties"
        self._properties_path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        java = [*JAVA, "-cp", f"{fetch_jars()}/*"]
        path = self.directory / "broker.log"
        with path.open("w") as log:
            if not (self.directory / "data" / "meta.properties").exists():
                tool = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._properties_path]
                subprocess.run([*java, *tool], stdout=log, stderr=log, check=True)
            self.process = subprocess.Popen([*java, "kafka.Kafka", self._properties_path], stdout=log, stderr=log)
        deadline = time.monotonic() + START_TIMEOUT_S
        while "Kafka Server started" not in (output := path.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start; {path} ends:\n{output[-2000:]}")
            time.sleep(0.2)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class BrokerCluster:
    """Three nodes with three replicas of each partition, so that any one node may be killed."""

    def __init__(self, directory):
        voters = {node_id: f"127.0.0.1:{find_free_port()}" for node_id in (1, 2, 3)}
        properties = {"default.replication.factor": 3, "offsets.topic.replication.factor": 3, "min.insync.replicas": 2}
        self.nodes = {
            node_id: Broker(Path(directory, str(node_id)), None, None, properties, node_id, voters)
            for node_id in voters
        }
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """Start all nodes concurrently, since none finishes its startup without a quorum."""
        fetch_jars()
        with ThreadPoolExecutor() as executor:
            list(executor.map(Broker.start, self.nodes.values()))

    def is_in_sync(self):
        """Return whether every partition has all three replicas in sync."""
        with contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address.split(","))) as admin:
            topics = admin.describe_topics()
        return all(len(partition["isr_nodes"]) == 3 for topic in topics for partition in topic["partitions"])

    def kill(self):
        for node in self.nodes.values():
            node.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if reason := find_missing_dependency():
        raise SystemExit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as directory,
        Broker(directory, port) as broker,
    ):
        print(f"Kafka is at {broker.address}. Ctrl-C stops it and removes its data.", flush=True)
        broker.process.wait()


if __name__ == "__main__":
    main()
