import gc
import weakref
from dataclasses import replace

from tests.support.synthetic import build_street, make_gps_pings, merge_pings, split_batches
from unbunch.streams.engine import Engine
from unbunch.streams.kafka.events import encode_stop_events
from unbunch.streams.sinks import tables
from unbunch.transit.network.index import cache_per_index
from unbunch.transit.network.model import Network
from unbunch.transit.schedule.index import ScheduleIndex
from unbunch.web.axes import get_direction_axes


def test_replaced_index_is_freed_without_garbage_collection():
    network = Network(build_street())
    first, second = split_batches(merge_pings(make_gps_pings([(0, 0), (300, 3000)])), [20])
    Engine(network).process_batch(first)  # compilation creates reference cycles
    engine = Engine(network)
    gc.disable()
    try:
        result = engine.process_batch(first)
        index_ref = weakref.ref(result.tracking.network_index)
        tables.build_stop_event_table(result), encode_stop_events(0, result)
        get_direction_axes(index_ref()), cache_per_index(ScheduleIndex)(index_ref())
        result = engine.process_batch(replace(second, network=network.replace_routes(build_street())))
        assert index_ref() is None
    finally:
        gc.enable()
