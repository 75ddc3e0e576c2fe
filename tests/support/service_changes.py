"""Versions of a GTFS feed for the line of `build_fleet_response`, whose buses run on 2024-03-14."""

import io
import zipfile

from tests.support.feeds import EIGHT_AM
from tests.support.gtfs_feeds import WEEKDAYS, format_time

TODAY = int(EIGHT_AM // 86_400)


def build_gtfs_tables(start=20240101, end=20241231, prefix="a", headway_s=300, route="5", lon=10.7, timezone="UTC"):
    """Return CSV text by table. Trips `{prefix}0` to `{prefix}19` leave from 07:30, every `headway_s`."""
    stops, trips = range(1, 8), range(20)
    times = {(trip, stop): format_time(27_000 + trip * headway_s + stop * 80) for trip in trips for stop in stops}
    rows = {
        "agency": ["agency_name,agency_timezone", f"Transit,{timezone}"],
        "routes": ["route_id,route_short_name", f"r{route},{route}"],
        "stops": ["stop_id,stop_lat,stop_lon", *(f"s{stop},{59 + stop * 400 / 111_195},{lon}" for stop in stops)],
        "calendar": [f"service_id,start_date,end_date,{','.join(WEEKDAYS)}", f"daily,{start},{end},1,1,1,1,1,1,1"],
        "trips": ["route_id,service_id,trip_id,direction_id", *(f"r{route},daily,{prefix}{trip},0" for trip in trips)],
        "stop_times": [
            "trip_id,stop_id,stop_sequence,arrival_time",
            *(f"{prefix}{trip},s{stop},{stop},{time}" for (trip, stop), time in times.items()),
        ],
    }
    return {name: "\n".join(lines) + "\n" for name, lines in rows.items()}


def encode_zip(tables):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in tables.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.txt"), text)
    return buffer.getvalue()


def build_gtfs_zip(**options):
    return encode_zip(build_gtfs_tables(**options))


def list_trip_prefixes(network, day):
    """Return the prefixes of the trips that the active patterns of `network` run on `day`."""
    schedules = [pattern.schedule for pattern in network.patterns if pattern.schedule and not pattern.is_retired]
    return {
        trip[0]
        for schedule in schedules
        for trip, service in zip(schedule.trips, schedule.services, strict=True)
        if day in schedule.service_days[service]
    }
