"""A straight route with a timetable, for the tests of the API and the feeds. Times are seconds from noon."""

from dataclasses import replace

import numpy as np
from google.transit.gtfs_realtime_pb2 import FeedMessage

from tests.support import synthetic
from tests.support.read_models import create_read_model, run_engine
from unbunch.transit.network.model import Network, PatternSchedule
from unbunch.web.feeds.gtfs_realtime import build_trip_updates

TODAY = np.array([int(synthetic.NOON // 86_400)])
LENGTH_M = 6000
OUT, BACK = synthetic.build_street(spacing=1000)  # stops A to G, and g to a; 100 s apart at the usual speed


def add_schedule(pattern, starts, block="", dwells_s=None, **fields):
    """Return `pattern` with a trip at 10 m/s for each id and start time in `starts`, or each pair in it."""
    trip_ids, starts_s = zip(*(starts.items() if isinstance(starts, dict) else starts), strict=True)
    shape = len(trip_ids), len(pattern.stops)
    dwells_s = np.zeros(shape) + (dwells_s or 0)
    schedule = PatternSchedule(
        trips=trip_ids,
        times=43_200 + np.array(starts_s)[:, None] + pattern.offsets / 10 + dwells_s.cumsum(axis=1) - dwells_s,
        services=np.zeros(shape[0], int),
        service_days=(TODAY,),
        route_id=f"r{pattern.route}",
        stop_sequences=np.tile(np.arange(1, shape[1] + 1) * 10, (shape[0], 1)),
        blocks=(block,) * shape[0],
        headsigns=(f"Via {pattern.route} {pattern.direction}",) * shape[0],
        dwells_s=dwells_s,
        **{"frequency_types": np.zeros(shape[0], int), **fields},
    )
    return replace(pattern, schedule=schedule)


def build_block(next_route="1"):
    """Return the patterns of block b1: trip `out` at noon on route 1, and `back` at 12:15 on `next_route`."""
    return add_schedule(OUT, {"out": 0}, "b1"), add_schedule(replace(BACK, route=next_route), {"back": 900}, "b1")


def drive_outbound(start_s, end_s, speed=10, **columns):
    """Return the pings until `end_s` of a bus that leaves A at `start_s`, and stands at G once it is there."""
    arrival_s = start_s + LENGTH_M / speed
    waypoints = [(start_s, 0), (arrival_s, LENGTH_M), (max(end_s, arrival_s) + 1, LENGTH_M)]
    pings = synthetic.make_gps_pings(waypoints, **columns)
    return pings[pings.time <= end_s]


def run_buses(patterns, *buses):
    """Return a read model that has received the pings of `buses`."""
    return create_read_model(run_engine(synthetic.merge_pings(*buses), Network(tuple(patterns))))


def iter_snapshots(patterns, *buses, batch_size=3):
    read_model = create_read_model([])
    for result in run_engine(synthetic.merge_pings(*buses), Network(tuple(patterns)), batch_size):
        read_model.write_result(result)
        yield read_model.get_snapshot()


def parse_trip_updates(snapshot, peer_feeds=()):
    """Return the TripUpdates of `snapshot` by entity id."""
    feed = FeedMessage.FromString(build_trip_updates(snapshot, list(peer_feeds)))
    return {entity.id: entity.trip_update for entity in feed.entity}
