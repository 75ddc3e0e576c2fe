"""Blocks, headsigns, dwells and stop flags: read from GTFS, stored, and absent from released networks."""

import pytest

from tests.support.gtfs_feeds import FIRST_DEPARTURE_S, LINK_S, STOP_COUNT, build_feed, format_time, write_feed
from tests.support.released import RELEASED
from unbunch.replay.gtfs.feeds import read_gtfs
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import NO_DROP_OFF, NO_PICKUP, TIMEPOINT
from unbunch.transit.network.serialization import deserialize_network, serialize_network
from unbunch.transit.schedule.trips import DWELL_STOP, PLAIN_STOP, TIMEPOINT_STOP, get_trip_index


@pytest.fixture
def tables():
    tables = build_feed([("a", "r", "1", 0)])
    for trip, block_id, headsign in zip(tables["trips"], ["x", "y", "x", ""], ["Zoo", "=Zoo", "", "Zoo"], strict=True):
        trip |= {"block_id": block_id, "trip_headsign": headsign}
    for row in tables["stop_times"]:
        index = row["stop_sequence"] - 1
        row |= {"timepoint": int(index in (0, 2, 3)), "pickup_type": int(index == 5), "drop_off_type": int(index == 0)}
    tables["stop_times"][2]["departure_time"] = format_time(FIRST_DEPARTURE_S + 2 * LINK_S + 70)
    return tables


@pytest.mark.parametrize("is_stored", [False, True])
def test_trip_details_are_read_and_stored(tmp_path, tables, is_stored):
    network = read_gtfs([write_feed(tmp_path / "feed", tables)])
    schedule = (deserialize_network(serialize_network(network)) if is_stored else network).patterns[0].schedule
    assert (schedule.blocks, schedule.headsigns) == (("x", "y", "x", ""), ("Zoo", "=Zoo", "", "Zoo"))
    assert schedule.dwells_s.tolist() == [[0, 0, 70, 0, 0, 0]] + [[0] * STOP_COUNT] * 3
    assert schedule.stop_flags.tolist() == [[TIMEPOINT | NO_DROP_OFF, 0, TIMEPOINT, TIMEPOINT, 0, NO_PICKUP]] * 4


def test_trip_index_links_blocks_and_classifies_stops(tmp_path, tables):
    arrays = get_trip_index(NetworkIndex(read_gtfs([write_feed(tmp_path / "feed", tables)]))).arrays
    assert arrays.trips[["has_block", "next_in_block"]].tolist() == [(True, 2), (False, -1), (True, -1), (False, -1)]
    stop_times = arrays.stop_times[:STOP_COUNT]
    assert stop_times["kind"].tolist() == [TIMEPOINT_STOP, PLAIN_STOP, DWELL_STOP, TIMEPOINT_STOP] + [PLAIN_STOP] * 2
    assert (stop_times["departure_s"] - stop_times["arrival_s"]).tolist() == [0, 0, 70, 0, 0, 0]


def test_released_network_has_trips_without_blocks_or_holding_points():
    trip_index = get_trip_index(NetworkIndex(deserialize_network((RELEASED / "live-links/network.bin").read_bytes())))
    stop_times = trip_index.arrays.stop_times
    assert trip_index.block_ids == [""] * len(trip_index.trip_ids) and len(trip_index.trip_ids) > 10
    assert set(stop_times["kind"]) == {PLAIN_STOP} and (stop_times["departure_s"] == stop_times["arrival_s"]).all()
