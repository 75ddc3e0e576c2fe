"""Runs real `unbunch` processes against a real broker, under a unique topic prefix."""

import faulthandler
import multiprocessing
import os
import re
import sys
import time
import uuid
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import orjson
from prometheus_client.parser import text_string_to_metric_families

from unbunch.cli.main import main
from unbunch.messaging.admin import open_admin_client
from unbunch.messaging.cluster import Cluster
from unbunch.messaging.reader import PartitionReader
from unbunch.messaging.topics import create_topics

TIMEOUT_S = 120  # only a failing test waits this long
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["tests.support.preload"])


def wait_until(predicate, description, timeout_s=TIMEOUT_S):
    """Poll `predicate` and return its first truthy result. Fail after `timeout_s`, naming `description`."""
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline, (
            f"timed out waiting for {description() if callable(description) else description}"
        )
        time.sleep(0.05)
    return result


def _run_command(arguments, log_path, environment, patches):
    os.environ.update(environment)
    with log_path.open("w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    faulthandler.enable(2)
    sys.stdout.reconfigure(line_buffering=True)
    sys.argv = ["unbunch", *arguments]
    for patch in patches:
        patch()
    main()


class CommandProcess:
    """One `unbunch` command in a child process, which first calls each function in `patches`."""

    def __init__(self, arguments, log_path, environment, patches=()):
        self.log_path = log_path
        log_path.touch()
        arguments = list(map(str, arguments))
        self._process = _FORK_CONTEXT.Process(target=_run_command, args=(arguments, log_path, environment, patches))
        self._process.start()
        self.pid = self._process.pid

    @property
    def is_running(self):
        return self._process.is_alive()

    @property
    def output(self):
        return self.log_path.read_text()

    def expect_output(self, pattern):
        wait_until(
            lambda: re.search(pattern, self.output) or not self.is_running, lambda: f"{pattern} in:\n{self.output}"
        )
        match = re.search(pattern, self.output)
        assert match, f"no {pattern} in:\n{self.output}"
        return match

    @property
    def url(self):
        return self.expect_output(r"(http://\S+)/metrics")[1]

    def fetch_text(self, path):
        with build_opener(ProxyHandler({})).open(self.url + path) as response:
            return response.read().decode()

    def read_metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch_text("/metrics"))
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def send_signal(self, number):
        if self.is_running:
            os.kill(self.pid, number)

    def wait_for_exit(self):
        wait_until(lambda: not self.is_running, lambda: f"the end of:\n{self.output}")
        return self._process.exitcode

    def assert_success(self):
        assert self.wait_for_exit() == 0, self.output
        return self

    def stop_process(self):
        self._process.terminate()
        return self.assert_success()

    def kill(self):
        self._process.kill()
        self._process.join()


class Deployment:
    def __init__(self, address, directory, partition_count=2, **client):
        self.cluster = Cluster(address, f"test-{uuid.uuid4().hex[:8]}", partition_count)
        self.directory, self.client, self.processes = Path(directory), client, []
        self.environment = {f"UNBUNCH_KAFKA_CLIENT__{name.upper()}": str(value) for name, value in client.items()}

    def __enter__(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        self.topics, self.reader = create_topics(self.cluster), PartitionReader(self.cluster)
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
        self.reader.__exit__(*error)

    def start_command(self, command, *arguments, **options):
        kafka_options = ["--kafka", self.cluster.address, "--topic-prefix", self.cluster.prefix]
        return self.start_embedded_command(command, *kafka_options, *arguments, **options)

    def start_embedded_command(self, command, *arguments, patches=()):
        """Start `command` without the Kafka options."""
        log_path = self.directory / f"{len(self.processes):03}-{command}.log"
        self.processes.append(CommandProcess([command, *arguments], log_path, self.environment, patches))
        return self.processes[-1]

    def start_worker(self, *arguments, **options):
        return self.start_command("worker", "--metrics-port", 0, *arguments, **options)

    def start_control(self, *arguments, **options):
        return self.start_command("control", "--port", 0, *arguments, **options)

    def fetch_end_offsets(self, name):
        """Return the end offset of each partition of a topic that is partitioned by route."""
        topic_partitions = [(name, partition) for partition in range(self.topics.partition_count)]
        return list(self.reader.fetch_end_offsets(topic_partitions).values())

    def describe_partitions(self, name):
        with open_admin_client(self.cluster) as admin:
            (topic,) = admin.describe_topics([self.cluster.add_prefix(name)])
        return sorted(topic["partitions"], key=lambda partition: partition["partition_index"])

    def read_messages(self, name, partition_count=None):
        topic_partitions = [(name, partition) for partition in range(partition_count or self.topics.partition_count)]
        return [
            message
            for topic_partition, end_offset in self.reader.fetch_end_offsets(topic_partitions).items()
            for message in self.reader.read_messages(topic_partition, 0, end_offset)
        ]

    def read_json(self, name):
        """Return the decoded messages of an output topic, including duplicates."""
        partition_count = 1 if name == "dead-letters" else None
        return [orjson.loads(message.value) for message in self.read_messages(name, partition_count)]
