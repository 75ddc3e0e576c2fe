"""The fault harness: replays an archive through Kafka with random faults, and checks that the outputs are unchanged.

python -m tests.faults FILE... --gtfs FEED --faults 100 --seed 1
"""

import argparse
import contextlib
import random
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from tests.broker import Broker, BrokerCluster
from tests.support import fault_injection
from tests.support.assertions import assert_same_runs, deduplicate_by_id, read_sorted_table
from tests.support.deployment import Deployment, wait_until
from unbunch.messaging.latest_run import read_latest_run
from unbunch.replay.archive import Archive
from unbunch.streams.kafka.prediction_frames import decode_prediction_frame

OUTPUT_TOPICS = ("advice", "stop-events")
# The relative frequency of each fault in a long run.
FAULTS = {
    "kill_worker": 5,
    "kill_control": 4,
    "kill_producer": 4,
    "add_worker": 2,
    "stop_worker": 2,
    "freeze_worker": 3,
    "restart_broker": 1,
}
CLUSTER_FAULTS = FAULTS | {"kill_leader": 3}
CHECKPOINT_BUGS = {
    "checkpoints_ahead_of_the_work": fault_injection.skip_backlog_on_restore,
    "checkpoints_without_vehicles": fault_injection.omit_vehicles_from_checkpoints,
    "checkpoints_without_trips": fault_injection.omit_trips_from_checkpoints,
    "checkpoints_without_trip_forecast": fault_injection.omit_trip_forecast_from_checkpoints,
}
MAX_WORKERS = 3
PUBLISHER_EXIT_TIMEOUT_S = 45  # after its last frame
_BROKER_STARTER = ThreadPoolExecutor(1)


@dataclass
class FaultStatistics:
    faults: Counter = field(default_factory=Counter)
    recoveries_s: list = field(default_factory=list)
    failovers_s: list = field(default_factory=list)
    message_count: int = 0
    duplicate_count: int = 0
    headway_count: int = 0
    metric_headway_count: float = 0


class FaultyRun:
    """One replay with injected faults. It restarts each process that it kills, as a service manager would."""

    def __init__(self, broker, deployment, replay_arguments, model_options, rng, statistics, patches=()):
        self.broker, self.deployment, self.rng, self.statistics = broker, deployment, rng, statistics
        self.output_directory = deployment.directory / "run"
        self._replay_arguments, self._model_options = replay_arguments, model_options
        self._patches = (fault_injection.use_small_chunks, *patches)
        self._resume_times = {}  # by frozen worker
        self._metric_headway_count = 0.0
        self._dead_node = self._node_start = None
        self._node_start_at = 0.0
        self.workers = [self._start_worker(), self._start_worker()]
        self.control, self.producer = self._start_control(), self._start_producer()
        self._wait_for_predictions()

    def inject_fault(self, fault):
        self.statistics.faults[fault] += 1
        getattr(self, fault)()

    def kill_worker(self):
        # Recovery is timed only from a healthy state; other kills overlap with whatever is in progress.
        is_healthy = not self._resume_times and len(self.workers) > 1
        is_timed = is_healthy and self.rng.random() < 0.6 and self._wait_for_predictions()
        victim = self._pop_worker()
        victim.kill()
        killed_at = time.monotonic()
        if not self.workers or self.rng.random() < 0.7:
            self.workers.append(self._start_worker())
        if is_timed and self._wait_for_predictions():
            self.statistics.recoveries_s.append(time.monotonic() - killed_at)

    def add_worker(self):
        if len(self.workers) >= MAX_WORKERS:
            self.stop_worker()
        self.workers.append(self._start_worker())

    def stop_worker(self):
        worker = self._pop_worker()
        worker.expect_output("Metrics at")
        worker.stop_process()
        if not self.workers:
            self.workers.append(self._start_worker())

    def freeze_worker(self):
        victim = self.rng.choice(self.workers)
        victim.send_signal(signal.SIGSTOP)
        session_s = float(self.deployment.client.get("session_s", 6))
        self._resume_times[victim] = time.monotonic() + session_s * self.rng.uniform(1.5, 2.5)

    def kill_control(self):
        if "Controlling" in self.control.output:
            self._metric_headway_count += self._read_headway_metric()
        self.control.kill()
        self.control = self._start_control()

    def kill_producer(self):
        self.producer.kill()
        self.producer = None if self._has_ended() else self._start_producer()

    def kill_leader(self):
        """Kill the leader of a partition of the frames topic. It stays down during the next faults."""
        self._wait_for_replicas()
        is_timed = not self._resume_times and self.rng.random() < 0.6 and self._wait_for_predictions()
        leader_id = self.rng.choice(self.deployment.describe_partitions("frames"))["leader_id"]
        self._dead_node = self.broker.nodes[leader_id]
        self._dead_node.kill()
        killed_at = time.monotonic()
        self._node_start_at = killed_at + self.rng.uniform(2, 15)
        if is_timed and self._wait_for_predictions():
            self.statistics.failovers_s.append(time.monotonic() - killed_at)

    def restart_broker(self):
        self._wait_for_replicas()
        # A command that finds no broker at startup exits with an error, which is not under test here.
        for process in (self.control, *(worker for worker in self.workers if worker not in self._resume_times)):
            process.expect_output("partitions")
        self._wait_for_predictions()
        self.broker.kill()
        self.sleep_supervised(self.rng.uniform(0, 3))
        self.broker.start()

    @property
    def is_replaying(self):
        return self.producer is not None and self.producer.is_running

    def sleep_supervised(self, seconds):
        """Sleep for `seconds` while supervising the processes."""
        deadline = time.monotonic() + seconds
        wait_until(lambda: self._supervise_processes() or time.monotonic() >= deadline, "a pause", seconds + 60)

    def finish_run(self):
        """Wait for the run to complete, and return the number of headways that the metrics counted."""
        wait_until(lambda: self.sleep_supervised(0.5) or not self.is_replaying or self._has_ended(), "the replay", 3600)
        wait_until(
            lambda: self._supervise_processes() or not self.is_replaying,
            "the publisher to exit",
            PUBLISHER_EXIT_TIMEOUT_S,
        )
        if self.producer:
            self.producer.assert_success()
        # A busy machine may need minutes for the backlog, so only a lack of progress is a failure.
        while not (summary := self.output_directory / "summary.json").exists():
            progress = self._get_progress()
            wait_until(
                lambda progress=progress: (
                    self.sleep_supervised(0.3) or summary.exists() or self._get_progress() != progress
                ),
                "the run directory",
            )
        wait_until(lambda: self._supervise_processes() or not self._resume_times, "the frozen workers")
        self.control.expect_output("accepted")
        wait_until(lambda: not self.control.read_metric("unbunch_consumer_lag_messages"), "the last checkpoint")
        self._metric_headway_count += self._read_headway_metric()
        self._wait_for_replicas()
        self.control.stop_process()
        return self._metric_headway_count

    def _get_progress(self):
        return [self.deployment.fetch_end_offsets(topic) for topic in ("forecasts", "forecasts.checkpoints")]

    def _has_ended(self):
        latest = read_latest_run(self.deployment.reader, self.deployment.topics.partition_count)
        return latest and latest.has_ended

    def _wait_for_replicas(self):
        """Wait until a killed broker is in sync again, since the cluster survives the loss of only one."""
        wait_until(lambda: self._supervise_processes() or not self._dead_node, "a broker's restart")
        if self._node_start:
            self._node_start.result()
            wait_until(lambda: self._supervise_processes() or self.broker.is_in_sync(), "in-sync replicas")

    def _supervise_processes(self):
        if self._dead_node and time.monotonic() >= self._node_start_at:
            self._node_start, self._dead_node = _BROKER_STARTER.submit(self._dead_node.start), None
        for worker in [worker for worker, resume_at in self._resume_times.items() if resume_at <= time.monotonic()]:
            del self._resume_times[worker]
            worker.send_signal(signal.SIGCONT)
        for process in (self.control, *self.workers):
            assert process.is_running, (
                f"a process ended by itself with code {process.wait_for_exit()}:\n{process.output}"
            )

    def _wait_for_predictions(self):
        """Wait until every partition has processed a frame sent after this call.

        Return False if the replay ends first.
        """
        reader, end_offsets = self.deployment.reader, self.deployment.fetch_end_offsets("frames")
        pending_partitions = set(range(len(end_offsets)))
        deadline = time.monotonic() + 180
        while pending_partitions and self.is_replaying:
            assert time.monotonic() < deadline, f"partitions {pending_partitions} are not served"
            self.sleep_supervised(0.15)
            for partition in list(pending_partitions):
                header = reader.find_latest(
                    ("forecasts", partition), lambda payload: decode_prediction_frame(payload.value)[0]
                )
                if header and header.sequence >= end_offsets[partition]:
                    pending_partitions.remove(partition)
        return not pending_partitions

    def _read_headway_metric(self):
        return self.control.read_metric("unbunch_headway_seconds_count")

    def _pop_worker(self):
        worker = self.workers.pop(self.rng.randrange(len(self.workers)))
        if self._resume_times.pop(worker, None):
            worker.send_signal(signal.SIGCONT)
        return worker

    def _start_worker(self):
        return self.deployment.start_worker(*self._model_options, patches=self._patches)

    def _start_control(self):
        return self.deployment.start_control("--out", self.output_directory, patches=self._patches)

    def _start_producer(self):
        return self.deployment.start_command(
            "replay", *self._replay_arguments, *self._model_options, patches=self._patches
        )


@dataclass
class FaultHarness:
    """Runs an archive once without faults, and compares runs with faults to that baseline."""

    broker: Broker | BrokerCluster
    directory: Path
    files: list
    model_options: tuple = ()
    partition_count: int = 4
    client: dict = field(default_factory=dict)
    gtfs: Path | None = None

    def __post_init__(self):
        self.statistics, self._run_count = FaultStatistics(), 0
        self._inputs = (*self.files, "--gtfs", self.gtfs) if self.gtfs else self.files
        with Archive(self.files) as archive:
            self._span_s = _measure_active_seconds(archive)
        self._expected_directory = self.directory / "baseline" / "run"
        with self._create_deployment("baseline") as baseline:
            baseline.start_worker(*self.model_options)
            control = baseline.start_control("--out", self._expected_directory, "--exit")
            baseline.start_command("replay", *self._inputs, *self.model_options).assert_success()
            control.assert_success()
            self._expected_messages = {name: deduplicate_by_id(baseline.read_json(name)) for name in OUTPUT_TOPICS}

    def run_with_faults(self, faults, seed, duration_s, pause_s=3.0, patches=()):
        """Replay the archive in about `duration_s`, injecting `faults` in order until either ends."""
        self._run_count += 1
        rng, replay_arguments = random.Random(seed), (*self._inputs, "--speed", self._span_s / duration_s)
        with self._create_deployment(f"faults-{self._run_count}") as deployment:
            faulty_run = FaultyRun(
                self.broker, deployment, replay_arguments, self.model_options, rng, self.statistics, patches
            )
            for fault in faults:
                faulty_run.sleep_supervised(rng.uniform(0.1, 1.9) * pause_s)
                if not faulty_run.is_replaying:
                    break
                faulty_run.inject_fault(fault)
            self._check_outputs(faulty_run, faulty_run.finish_run())

    def _check_outputs(self, faulty_run, metric_count):
        assert_same_runs(faulty_run.output_directory, self._expected_directory)
        for name in OUTPUT_TOPICS:
            messages = faulty_run.deployment.read_json(name)
            assert deduplicate_by_id(messages) == self._expected_messages[name], f"the {name} messages differ"
            self.statistics.message_count += len(self._expected_messages[name])
            self.statistics.duplicate_count += len(messages) - len(self._expected_messages[name])
        assert not faulty_run.deployment.read_json("dead-letters")
        headway_count = len(read_sorted_table(self._expected_directory, "headways"))
        assert metric_count <= headway_count, f"the metrics counted {metric_count:.0f} headways of {headway_count}"
        self.statistics.headway_count += headway_count
        self.statistics.metric_headway_count += metric_count

    def _create_deployment(self, name):
        client = {"folder_checkpoint_s": 7, **self.client}
        return Deployment(self.broker.address, self.directory / name, self.partition_count, **client)


def _measure_active_seconds(archive):
    """Return the duration of `archive` without the idle periods, which a paced replay skips."""
    active_windows = {int(batch.stream_time // 600) for batch in archive.iter_batches(50)}
    return 600 * len(active_windows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--gtfs", type=Path, help="the timetable, without which no trips are assigned")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=3, help="with 3, leaders are killed too")
    parser.add_argument("--model", type=Path, help="use this model directory's LSTM")
    parser.add_argument("--keep", type=Path, help="keep the logs and the run directories here")
    parser.add_argument("--sabotage", choices=CHECKPOINT_BUGS, help="break checkpointing, so the harness must fail")
    options = parser.parse_args()
    model_options = ("--model", options.model, "--predictor", "lstm") if options.model else ()
    patches = (CHECKPOINT_BUGS[options.sabotage],) if options.sabotage else ()
    rng = random.Random(options.seed)
    directory_context = contextlib.nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory()
    create_broker, weights = (BrokerCluster, CLUSTER_FAULTS) if options.brokers == 3 else (Broker, FAULTS)
    with directory_context as directory, create_broker(Path(directory, "broker")) as broker:
        harness = FaultHarness(broker, Path(directory), options.files, model_options, gtfs=options.gtfs)
        statistics = harness.statistics
        while (remaining_count := options.faults - statistics.faults.total()) > 0:
            faults = rng.choices(list(weights), list(weights.values()), k=remaining_count)
            harness.run_with_faults(faults, rng.random(), min(150, 5 * remaining_count + 10), patches=patches)
            print(f"{statistics.faults.total()} faults so far, and no result differs", flush=True)
    print(*(f"{count:4} {fault}" for fault, count in statistics.faults.most_common()), sep="\n")
    print(f"{statistics.message_count:,} JSON messages, and {statistics.duplicate_count:,} duplicates")
    print(f"{statistics.headway_count:,} headways, of which the metrics counted {statistics.metric_headway_count:,.0f}")
    for victim, durations_s in (("worker", statistics.recoveries_s), ("leader", statistics.failovers_s)):
        if durations_s:
            print(
                f"routes served again after {len(durations_s)} timed kills of a {victim}:"
                f" median {median(durations_s):.1f} s, max {max(durations_s):.1f} s"
            )


if __name__ == "__main__":
    main()
