"""The scheduled trips of one GTFS feed."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...transit.arrow import pc
from ...transit.network.model import Stop
from ...transit.network.route_matching import KnownRoute
from ...transit.schedule.patterns import Itinerary, ScheduledTrip
from .calendar import parse_seconds
from .files import GtfsFeed, iterate_rows, read_tables
from .stop_times import read_stop_times

MAX_DEPARTURE_COUNT = 2000  # from one row of frequencies.txt: a bus a minute all day is 1,440
NO_DAYS = np.zeros(0, np.int64)


def read_trips(feed: GtfsFeed, routes: Mapping[str, KnownRoute], days: Mapping[str, np.ndarray]) -> list[ScheduledTrip]:
    """Return the trips of `routes`, which are by route_id. `days` are by service_id."""
    trips = feed.tables["trips"].drop_columns("line")
    trips = trips.filter(pc.is_in(trips["route_id"], pa.array(routes, pa.string())))
    trips = trips.filter(trips["trip_id"].is_valid())
    if not len(trips):
        return []
    filters = {column: pc.unique(trips[column]).drop_null() for column in ("trip_id", "shape_id")}
    departures = _expand_frequencies(feed)
    large_tables = read_tables(feed.path, {"stop_times", "shapes"}, filters, feed.defects)
    shapes = _pack_shapes(large_tables["shapes"])
    stop_rows = iterate_rows(feed.tables["stops"], "stop_id", "stop_name", "stop_lat", "stop_lon")
    stops = [Stop(id, name or id, lat, lon) for id, name, lat, lon in stop_rows]

    # A trip_id that is listed under two services runs on the days of both.
    rows = defaultdict(list)
    for trip_id, *row in dict.fromkeys(iterate_rows(trips, *trips.column_names)):
        rows[trip_id].append(row)
    itineraries: dict[tuple, Itinerary] = {}
    scheduled_trips = []
    for stop_times in read_stop_times(feed, large_tables["stop_times"]):
        for route_id, service_id, direction, shape_id, block, headsign in rows[stop_times.trip_id]:
            key = (route_id, direction, shape_id, stop_times.stop_indices.tobytes())
            if key not in itineraries:
                route = routes[route_id]
                itineraries[key] = Itinerary(
                    operator=route.operator,
                    route=route.name,
                    route_id=route_id,
                    route_labels=route.labels,
                    direction=direction or "",
                    stops=tuple(stops[index] for index in stop_times.stop_indices),
                    shape_id=shape_id or "",
                    shape=shapes.get(shape_id, b""),
                )
            service_days = days.get(service_id, NO_DAYS)
            for start_s, frequency in departures.get(stop_times.trip_id, [(stop_times.start_s, 0)]):
                times = stop_times.times - stop_times.start_s + start_s
                scheduled_trips.append(
                    ScheduledTrip(
                        id=stop_times.trip_id,
                        itinerary=itineraries[key],
                        times=times,
                        days=service_days,
                        stop_sequences=stop_times.sequences,
                        frequency_type=frequency,
                        block="" if frequency else block or "",  # one frequency-based trip stands for many buses
                        headsign=headsign or "",
                        dwells_s=stop_times.dwells_s,
                        stop_flags=stop_times.flags,
                    )
                )
    if not scheduled_trips and len(large_tables["stop_times"]):
        raise feed.defects.create_error("no usable trip")
    return scheduled_trips


def _pack_shapes(table: pa.Table) -> dict[str, bytes]:
    """Return each shape's valid points, taking the first where a shape_pt_sequence is repeated."""
    shape_ids = table["shape_id"].combine_chunks().dictionary_encode()
    codes, sequences = shape_ids.indices.to_numpy(), table["shape_pt_sequence"].to_numpy()
    points = np.stack([table["shape_pt_lat"].to_numpy(), table["shape_pt_lon"].to_numpy()], axis=1)
    order = np.lexsort((sequences, codes))
    order = order[(np.abs(points[order]) <= (90, 180)).all(axis=1) & np.isfinite(sequences[order])]
    order = order[(np.diff(codes[order], prepend=-1) != 0) | (np.diff(sequences[order], prepend=-1) != 0)]
    parts = np.split(points[order], np.cumsum(np.bincount(codes[order])))
    return {id: part.tobytes() for id, part in zip(shape_ids.dictionary.to_pylist(), parts, strict=False)}


def _expand_frequencies(feed: GtfsFeed) -> dict[str, list[tuple[float, int]]]:
    """Return (departure seconds, frequency type) pairs by trip_id. The type is 1 if exact, 2 if headway-based."""
    table = feed.tables["frequencies"]
    starts, ends = (parse_seconds(table, "frequencies", name, feed.defects) for name in ("start_time", "end_time"))
    headways = table["headway_secs"].to_numpy()
    is_valid = (headways > 0) & (starts <= ends) & (ends - starts < MAX_DEPARTURE_COUNT * headways)
    problem = f"the row does not give between 1 and {MAX_DEPARTURE_COUNT} departures"
    feed.defects.add_defect("frequencies", table["line"].to_numpy()[~is_valid], problem)
    rows = list(iterate_rows(table, "trip_id", "exact_times"))
    departures: dict[str, list[tuple[float, int]]] = defaultdict(list)
    for index in sorted(np.flatnonzero(is_valid), key=lambda index: starts[index]):
        (trip_id, exact_times), start, end = rows[index], starts[index], ends[index]
        # Where periods overlap, the one that starts later applies.
        retained = [departure for departure in departures[trip_id] if not start <= departure[0] < end]
        frequency = 1 if exact_times == "1" else 2
        departures[trip_id] = retained + [(time, frequency) for time in np.arange(start, end, headways[index])]
    return departures
