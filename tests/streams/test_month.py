"""Thirty days of a live feed whose vehicle, trip and route ids are new every day."""

import gc
import tracemalloc
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from prometheus_client import generate_latest

from benchmarks.datasets import iter_batches
from unbunch.sim.history import simulate_history
from unbunch.sim.scenario import load_scenario
from unbunch.storage.checkpoint import serialize_checkpoint
from unbunch.streams.engine import Engine
from unbunch.streams.inference import NetworkInference
from unbunch.streams.views.read_model import ReadModel
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network
from unbunch.transit.settings import EngineSettings

DAY_MS = 86_400_000


def shift_to_day(pings, day):
    columns = dict(zip(pings.column_names, pings.columns, strict=True))
    for name in ("route", "vehicle", "trip"):
        columns[name] = pc.binary_join_element_wise(pings[name], str(day), "/")
    for name in ("time", "received", "feed_eta"):
        columns[name] = pc.add(pings[name], pa.scalar(day * DAY_MS, pa.duration("ms")))
    return pa.table(columns, schema=pings.schema)


@pytest.fixture(scope="module")
def month():
    """The measurements at the end of each day."""
    pings = simulate_history(load_scenario("small").replace_route_fields(feed={"interval_s": 60})).pings
    engine, read_model = Engine(Network()), ReadModel(EngineSettings())
    days = SimpleNamespace(memory=[], checkpoint=[], series=[], headways=[0])

    def iter_month_batches():
        for day in range(30):
            if day == 1:
                tracemalloc.start()  # by now the compiled code is loaded
            yield from iter_batches(shift_to_day(pings, day))
            gc.collect()
            network = serialize_network(engine.pipeline.network_index.network)
            days.checkpoint.append(len(serialize_checkpoint(engine.state.create_snapshot())) + len(network))
            days.series.append(generate_latest(read_model.registry).count(b"\n"))
            days.memory.append(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - initial_arrow_bytes)
            days.headways.append(0)

    gc.collect()  # what earlier tests left would otherwise be freed during the month
    initial_arrow_bytes = pa.total_allocated_bytes()
    try:
        for batch in NetworkInference(Network()).process_batches(iter_month_batches()):
            read_model.write_result(result := engine.process_batch(batch))
            days.headways[-1] += len(result.control.headways)
    finally:
        tracemalloc.stop()
    return days


@pytest.mark.parametrize("measurement", ["memory", "checkpoint", "series"])
def test_size_does_not_grow_in_the_last_ten_days(month, measurement):
    sizes = getattr(month, measurement)
    assert max(sizes[20:]) <= 1.15 * max(sizes[:20])


def test_compaction_loses_no_headways(month):
    assert min(month.headways[1:30]) >= 0.95 * max(month.headways[1:30]) > 100
