"""Builders of small synthetic GTFS feeds, whose tables a test may modify before writing them."""

import csv

STOP_COUNT, TRIP_COUNT = 6, 4
SPACING_DEG = 500 / 111_195
FIRST_DEPARTURE_S, HEADWAY_S, LINK_S = 8 * 3600, 600, 100
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def format_time(seconds):
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def build_feed(routes, start_date=20240101):
    """Return rows by table. `routes` holds (agency_id, route_id, short name, longitude); each runs north."""
    tables = {name: [] for name in ("agency", "routes", "trips", "stops", "stop_times", "shapes")}
    tables["calendar"] = [
        {"service_id": "daily", **dict.fromkeys(WEEKDAYS, 1), "start_date": start_date, "end_date": 20241231}
    ]
    for agency in dict.fromkeys(route[0] for route in routes):
        tables["agency"].append({"agency_id": agency, "agency_name": f"{agency} Transit", "agency_timezone": "UTC"})
    for agency, route_id, short_name, lon in routes:
        tables["routes"].append({"route_id": route_id, "agency_id": agency, "route_short_name": short_name})
        for index in range(STOP_COUNT):
            lat = 10 + index * SPACING_DEG
            tables["stops"].append({"stop_id": f"{lon}s{index}", "stop_lat": lat, "stop_lon": lon})
            tables["shapes"].append(
                {"shape_id": route_id, "shape_pt_lat": lat, "shape_pt_lon": lon, "shape_pt_sequence": index}
            )
        for trip in range(TRIP_COUNT):
            trip_id = f"{route_id}t{trip}"
            tables["trips"].append(
                {"route_id": route_id, "service_id": "daily", "trip_id": trip_id, "shape_id": route_id}
            )
            for index in range(STOP_COUNT):
                time = format_time(FIRST_DEPARTURE_S + trip * HEADWAY_S + index * LINK_S)
                call = {"trip_id": trip_id, "stop_id": f"{lon}s{index}", "stop_sequence": index + 1}
                tables["stop_times"].append(call | {"arrival_time": time, "departure_time": time})
    return tables


def write_feed(directory, tables):
    directory.mkdir()
    for name, rows in tables.items():
        with (directory / f"{name}.txt").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return directory
