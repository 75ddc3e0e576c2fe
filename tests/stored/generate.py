"""Writes simulated fixtures of everything that unbunch stores, with the version that is to be pinned.

From the root of a checkout of that version, with its interpreter:

    PYTHONPATH=. .venv/bin/python PATH/TO/tests/stored/generate.py PATH/TO/tests/stored/COMMIT

It uses that checkout's modules, and is written for commit 11a69ae. Never regenerate a released version's
fixtures with later code: copy this script's steps for the next release, and keep both sets.
"""

import base64
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import write
from tests import broker
from tests.deployment import Deployment, until
from tests.feeds import activity, serving, siri
from tests.formats import STORED, stored_pings
from tests.streams.kafka.lanes import forecast, send, station_of, work_through
from tests.test_docs import write_gtfs
from unbunch.models.folder import ModelFolder, write_model
from unbunch.replay.kafka.topics import checkpoints_of
from unbunch.sim.history import simulate
from unbunch.sim.scenario import load_scenario
from unbunch.streams.checkpoint import checkpoint_from_bytes
from unbunch.streams.kafka.framing import FramingLane
from unbunch.streams.kafka.reports import ReportLane
from unbunch.streams.learning import starting_network
from unbunch.transit.settings import TrackingSettings

# The feed's clock is cut off from the machine's, so that each reply is received at exactly its timestamp.
MAIN = """import time
from unbunch.cli.main import main
from unbunch.replay.live.clock import FeedClock
FeedClock.__init__.__defaults__ = (float("-inf"), lambda: 0.0, time.time)
main()"""
UNBUNCH = sys.executable, "-c", MAIN
POLL_INTERVAL_S = 30
JOURNAL_REPLY_COUNT, REMAINING_REPLY_COUNT = 4, 20
JSON_PING_CUTS = (0, 900, 1000, 1100)  # control, the forecasting lane and the framing lane stop at these


def run_unbunch(*arguments):
    subprocess.run([*UNBUNCH, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def write_gzip_json(path, content):
    path.write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))


def write_timetable(path):
    history = simulate("small")
    write_gtfs(history, path)
    with zipfile.ZipFile(path) as feed:
        tables = {name: pd.read_csv(feed.open(name), dtype=str) for name in feed.namelist()}
    tables["trips.txt"]["shape_id"] = tables["trips.txt"]["direction_id"]
    tables["shapes.txt"] = pd.DataFrame(
        {"shape_id": pattern.direction, "shape_pt_lat": lat, "shape_pt_lon": lon, "shape_pt_sequence": index}
        for pattern in history.network.patterns
        for index, (lat, lon) in enumerate(zip(pattern.path.lat, pattern.path.lon, strict=True))
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as feed:
        for name, table in tables.items():
            feed.writestr(name, table.to_csv(index=False))


def write_graph_model(directory, temporary_directory):
    """Pings every 6 s show dwell times, so the model has both of its nets."""
    scenario = load_scenario("small")
    route = scenario.routes[0].model_dump()
    route["feed"] |= {"format": "hohhot", "interval_s": 6, "delay_s": 1}
    archive = write(simulate(scenario.but(routes=[route]), days=2).pings, temporary_directory / "dense.parquet")
    options = "--gtfs", directory / "gtfs.zip", "--predictor", "graph", "--effort", 0.1
    run_unbunch("train", archive, *options, "--out", model_directory := temporary_directory / "graph-model")
    # Each large weight matrix repeats its first values, so that 2.7 MB compress well. Accuracy is not tested.
    model = ModelFolder(model_directory)
    arrays = model.weights["graph"].arrays
    for name, array in arrays.items():
        if array.size > 1000 and ".usual." not in name:
            arrays[name] = np.resize(array.ravel()[:101], array.shape)
    write_model(model, model_directory)
    shutil.make_archive(str(directory / "graph-model"), "zip", model_directory)
    return model_directory


def create_replies():
    replies = {}
    for ping in stored_pings().to_pylist():
        call = {"StopPointRef": ping["next_stop"], "DistanceFromStop": ping["distance_to_stop"]}
        fields = ping["time"].timestamp(), ping["vehicle"], ping["route"], ping["lat"], ping["lon"]
        bus = activity(*fields, DirectionRef=ping["direction"], MonitoredCall=call)
        received = (ping["received"].timestamp() // POLL_INTERVAL_S + 1) * POLL_INTERVAL_S
        replies.setdefault(received, {})[ping["vehicle"]] = bus
    return [siri(list(buses.values()), received) for received, buses in replies.items()]


def write_live_directory(output_directory, replies, *options):
    """Stop `live` once, which writes a checkpoint, and then kill it with some replies in its journal."""
    checkpoint_count = len(replies) - JOURNAL_REPLY_COUNT

    def kill_process(_):
        time.sleep(3)
        process.send_signal(signal.SIGKILL)

    with serving([*replies, kill_process]) as (url, _):
        arguments = "live", url, "--interval", 0.001, "--no-etas", "--out", output_directory, *options
        run_unbunch(*arguments, "--polls", checkpoint_count)
        process = subprocess.Popen([*UNBUNCH, *map(str, arguments)])
        assert process.wait() == -signal.SIGKILL
    (output_directory / ".lock").unlink(missing_ok=True)


def write_live_directories(directory, graph_model):
    replies = create_replies()
    earlier, later = replies[:-REMAINING_REPLY_COUNT], replies[-REMAINING_REPLY_COUNT:]
    write_gzip_json(directory / "replies.json.gz", {"earlier": earlier, "later": later})
    gtfs = "--gtfs", directory / "gtfs.zip"
    write_live_directory(directory / "live-links", earlier, *gtfs)
    for name, model in (("lstm", STORED / "model-1"), ("route", STORED / "model-1"), ("graph", graph_model)):
        write_live_directory(directory / f"live-{name}", earlier, "--model", model, "--predictor", name)
    with serving(earlier[:40]) as (url, _):
        run_unbunch("live", url, "--interval", 0.001, "--polls", 40, *gtfs, "--record", directory / "recording")


def write_topics(directory, address, temporary_directory):
    """JSON pings and reports, with every lane's checkpoint and a backlog after each of them."""
    rows = stored_pings().drop_columns(["source", "row"]).to_pylist()
    pings = [json.dumps({key: value for key, value in row.items() if value is not None}, default=str) for row in rows]
    network = starting_network("UTC", None, [directory / "gtfs.zip"])
    with Deployment(address, temporary_directory, partitions=1, checkpoint_s=0.5) as deployment:

        def read_checkpoint_offset(topic):
            messages = deployment.messages(checkpoints_of(topic))
            return checkpoint_from_bytes(messages[-1].value).notes["offset"] if messages else 0

        for step in range(3):
            report = {"time": str(rows[-1 - step]["time"]), "weather": "rain", "temperature": 10 + step}
            send(deployment, "conditions", json.dumps(report).encode())
            send(deployment, "pings", *map(str.encode, pings[JSON_PING_CUTS[step] : JSON_PING_CUTS[step + 1]]))
            with station_of(deployment) as station:
                work_through(ReportLane(station, 0, network.timezone))
                work_through(FramingLane(station, 0, network, None, network.timezone, TrackingSettings()))
            if step < 2:
                forecast(deployment)
            if step < 1:
                control = deployment.control("--out", directory / "control", "--no-etas")
                until(lambda: [read_checkpoint_offset("forecasts")] == deployment.ends("forecasts"), "control")
                control.stop()

        topics = {"networks": deployment.messages("networks")}
        offsets = {}
        for topic in ("pings", "conditions", "frames", "forecasts"):
            offsets[topic] = read_checkpoint_offset(topic)
            topics[topic] = deployment.messages(topic)[offsets[topic] :]
            topics[checkpoints_of(topic)] = deployment.messages(checkpoints_of(topic))[-1:]
    messages = {
        topic: [base64.b64encode(message.value).decode() for message in messages] for topic, messages in topics.items()
    }
    content = {"first_offsets": offsets, "messages": messages, "later_pings": pings[JSON_PING_CUTS[-1] :]}
    write_gzip_json(directory / "topics.json.gz", content)


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    directory = Path(sys.argv[1]).resolve()
    directory.mkdir()
    write_timetable(directory / "gtfs.zip")
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        write_live_directories(directory, write_graph_model(directory, temporary_directory))
        with broker.Broker(temporary_directory / "broker") as running:
            write_topics(directory, running.address, temporary_directory / "logs")


if __name__ == "__main__":
    main()
