"""A GTFS feed for one simulated day, with blocks that move from one route to another."""

import pandas as pd

from tests.support.gtfs_feeds import WEEKDAYS, format_time, write_feed

TIMEPOINT_INTERVAL = 5  # stops


def write_interlined_feed(history, directory):
    """Write a feed of the trips of `history`. Each bus's trips in the second half of the day go to another's block.

    The first route's trip ids differ from those in the pings, so its assignments depend on the state.
    """
    events, timezone = history.stop_events.to_pandas(), history.network.timezone
    local_times = events.arrival.fillna(events.departure).dt.tz_convert(timezone)
    events["trip"] = events.trip.mask(events.route == events.route.min(), "planned-" + events.trip)
    events["seconds"] = (local_times - local_times.dt.normalize()).dt.total_seconds()
    start_s = events.groupby("trip").seconds.transform("min")
    events["elapsed_s"] = events.seconds - start_s
    usual_s = events.groupby(["route", "direction", "stop_index"]).elapsed_s.transform("median")
    times = (start_s // 60 * 60 + usual_s).astype(int).map(format_time)

    trips, routes = events.drop_duplicates("trip"), sorted(set(events.route))
    block_routes = (trips.route.map(routes.index) + (trips.seconds > trips.seconds.median())) % len(routes)
    day = local_times.min().strftime("%Y%m%d")
    stops = {stop.id: stop for pattern in history.network.patterns for stop in pattern.stops}
    tables = {
        "agency": [{"agency_name": "Simulated", "agency_timezone": timezone}],
        "routes": [{"route_id": route, "route_short_name": route} for route in routes],
        "stops": [{"stop_id": id, "stop_lat": stop.lat, "stop_lon": stop.lon} for id, stop in stops.items()],
        "calendar": [{"service_id": 1, **dict.fromkeys(WEEKDAYS, 1), "start_date": day, "end_date": day}],
        "shapes": [
            {"shape_id": f"{p.route}-{p.direction}", "shape_pt_lat": lat, "shape_pt_lon": lon, "shape_pt_sequence": i}
            for p in history.network.patterns
            for i, (lat, lon) in enumerate(zip(p.path.lat, p.path.lon, strict=True))
        ],
        "trips": {
            "route_id": trips.route,
            "service_id": 1,
            "trip_id": trips.trip,
            "direction_id": trips.direction,
            "shape_id": trips.route + "-" + trips.direction,
            "block_id": block_routes.astype(str) + trips.vehicle.str[-4:],
        },
        "stop_times": {
            "trip_id": events.trip,
            "arrival_time": times,
            "departure_time": times,
            "stop_id": events.stop_id,
            "stop_sequence": events.stop_index,
            "timepoint": (events.stop_index % TIMEPOINT_INTERVAL == 0).astype(int),
        },
    }
    return write_feed(directory, {name: pd.DataFrame(rows).to_dict("records") for name, rows in tables.items()})
