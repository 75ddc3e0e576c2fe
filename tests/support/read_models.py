"""Read models populated from a feed, for the tests of the metrics, the API and the page."""

import json
from dataclasses import replace
from functools import cache
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets import iter_batches
from tests.support import synthetic
from unbunch.sim.history import simulate_history
from unbunch.streams.engine import Engine
from unbunch.streams.views.read_model import ReadModel
from unbunch.transit.pings import Batch
from unbunch.transit.settings import EngineSettings

UNSAFE_NAME = "=<script>alert(\"1\")</script>\n<img src=x onerror=alert('2')> & \\ {{7*7}}"


class FakeClock:
    """A wall clock that returns `seconds`, which the test sets."""

    seconds = 0.0

    def __call__(self):
        return self.seconds


@cache
def simulate_city():
    return simulate_history("city", day_count=1, seed=0)


def run_engine(pings, network, size=2000, settings=None):
    engine = Engine(network, settings)
    return [engine.process_batch(batch) for batch in iter_batches(pings, size)]


@cache
def get_morning_results():
    """Return the results of the simulated city, up to the middle of its morning peak."""
    return run_engine(simulate_city().pings[:14_000], simulate_city().network)


def create_poll_results(buses, network, interval_s=30, end_s=None):
    """Return a result for each poll of a feed that repeats each bus's latest ping, as a live feed does."""
    engine, pings = Engine(network), pd.concat(buses).sort_values("time")
    poll_results = []
    for poll_time in np.arange(pings.time.min(), (end_s or pings.time.max()) + 1, interval_s):
        latest = pings[pings.time <= poll_time].groupby("vehicle").tail(1).assign(received=poll_time)
        poll_results.append(engine.process_batch(Batch(synthetic.merge_pings(latest), synthetic.NOON + poll_time)))
    return poll_results


def create_read_model(results, wall_clock=None):
    read_model = ReadModel(EngineSettings(), wall_clock or FakeClock())
    for result in results:
        read_model.write_result(result)
    return read_model


@cache
def get_unsafe_name_results():
    """Return the morning's results with UNSAFE_NAME in the names of the busiest route, its stops and its buses."""
    pings, network = simulate_city().pings[:14_000], simulate_city().network

    def rename_pattern(pattern):
        stops = tuple(replace(stop, name=UNSAFE_NAME + stop.id) for stop in pattern.stops)
        return replace(pattern, route=UNSAFE_NAME, stops=stops) if pattern.route == "SIM1" else pattern

    for name in ("route", "vehicle"):
        column = pc.replace_substring(pings[name], "SIM1", UNSAFE_NAME).cast(pa.string())
        pings = pings.set_column(pings.schema.get_field_index(name), name, column)
    return run_engine(pings, replace(network, patterns=tuple(map(rename_pattern, network.patterns))))


@cache
def get_partitioned_results():
    """Return the morning's results on two partitions: the busiest route, and the others."""
    pings, is_busiest = simulate_city().pings[:14_000], pc.field("route") == "SIM1"
    partitions = [
        run_engine(pings.filter(condition), simulate_city().network) for condition in (is_busiest, ~is_busiest)
    ]
    stream_time = get_morning_results()[-1].tracking.stream_time
    return [
        [*earlier, replace(last, tracking=replace(last.tracking, stream_time=stream_time))]
        for *earlier, last in partitions
    ]


def fetch_response(url, path, **query):
    """Return the HTTP status and the body, parsed if it is JSON."""
    try:
        response = urlopen(f"{url}{path}?{urlencode(query)}")
    except HTTPError as error:
        response = error
    with response:
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.load(response) if is_json else response.read()
