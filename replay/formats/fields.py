"""The input fields of a ping, their usual headers, and the column profiles of known formats."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..tables.headers import normalize_header

_USUAL_HEADERS = {
    "time": """RecordedAtTime vehicle.timestamp timestamp_utc time_utc utc_time
        position_timestamp location_timestamp
        gps_time gps_timestamp gps_datetime fix_time event_timestamp recorded_at vtime_ms time_ms timestamp_ms
        timestamp datetime date_time time device_time report_time epoch ts tst tmstmp
        定位时间 GPS时间 时间戳 时间 上报时间 采集时间 记录时间""",
    "date": "date gps_date service_date 日期",
    "received": """received ResponseTimestamp received_at received_time header.timestamp feed_timestamp
        poll_time fetched_at server_time 接收时间 入库时间""",
    "operator": "OperatorRef agency_id agency operator operator_id 运营商 运营公司",
    "route": """PublishedLineName route_short_name route_short route line route_id line_id rid route_no
        route_number line_no line_number route_tag route_code line_code route_name line_name rt LineRef
        线路 线路编号 线路ID 线路号 线路编码 线路代码 线路名称 路线 路线编号""",
    "route_id": "LineRef",  # when there is also a route name
    "vehicle": """vehicle VehicleRef vehicle.vehicle.id vehicle_id vid bus_id bus_no bus_number vehicle_no
        vehicle_number veh_id veh fleet_number bus device_id vehicle.vehicle.label vehicle_label plate
        车辆编号 车辆ID 车辆号 车辆编码 车辆自编号 车号 车辆 车牌号 车牌 设备编号""",
    "direction": """direction DirectionRef direction_id did dir dir_tag up_down
        上下行 上下行标志 上下行标识 运行方向 行驶方向 线路方向 方向""",
    "pattern": "pattern JourneyPatternRef pattern_id shape_id gtfs_shape_id",
    "origin": "OriginName",  # with the destination, it substitutes for a pattern
    "destination": "DestinationName",
    "trip": "trip DatedVehicleJourneyRef VehicleJourneyRef trip_id journey_id journey_number 班次 班次编号",
    "start_date": "trip.start_date trip_start_date DataFrameRef",
    "start_time": "trip.start_time trip_start_time",
    "lat": "lat VehicleLocation.Latitude latitude gps_lat gps_latitude vehicle_lat northing y 纬度",
    "lon": "lon VehicleLocation.Longitude longitude lng long gps_lon gps_lng gps_longitude vehicle_lon easting x 经度",
    "lonlat": "lnglat 经纬度",
    "latlon": "latlng",
    "next_stop": """next_stop StopPointRef next_stop_id next_station_id next_stop_code stop_id
        下一站编号 下一站ID 下一站点编号 下一站点ID 下站编号 下一站序号 下一站""",
    "next_stop_name": """next_stop_name NextStopPointName StopPointName next_station next_station_name
        下一站名称 下一站点名称 下一站名""",
    "distance_to_stop": """distance_to_stop DistanceFromCall DistanceFromStop next_stop_d dist_from_stop
        distance_to_stop_m distance_to_stop_km distance_to_stop_ft remain_distance 距下一站距离 剩余距离""",
    "speed": "speed Velocity speed_kmh speed_kph speed_km_hr speed_mph speed_mps gps_speed 速度 车速 瞬时速度",
    "heading": "heading Bearing course azimuth direction_angle 方向角 航向 航向角 方位角",
    "load": "load EstimatedPassengerCount passenger_count passengers passenger_load 载客量 车内人数",
    "load_estimated": "",
    "occupancy_percentage": "",
    "occupancy": "occupancy_status",
    "feed_eta": "feed_eta ExpectedArrivalTime next_stop_eta 预计到站时间",
    "status": "ProgressStatus progress_status VehicleStatus status 运营状态",
}
PING_FIELDS = {field: headers.split() for field, headers in _USUAL_HEADERS.items()}


@dataclass(frozen=True)
class ColumnProfile:
    """The conventions of a known feed or export format."""

    name: str
    signature: tuple[str, ...]  # headers that occur together in no other profile
    timezone: str | None = None
    speed_unit: str | None = None
    route_regex: str | None = None  # extracts the route from the trip id
    received_header: str | None = None  # a header that in other formats is the time of the fix
    is_bearing_from_east: bool = False  # and anticlockwise
    null_stop_id: str | None = "-1"  # the next_stop value that means none
    is_literal: bool = False  # columns are as in the ping table, so no row affects how another is read


NEW_YORK = "America/New_York"
FEED_PROFILE = ColumnProfile("SIRI or GTFS-Realtime", (), speed_unit="m/s", null_stop_id=None)
MESSAGE_PROFILE = ColumnProfile("JSON pings", (), speed_unit="m/s", is_literal=True)
MTA_FEED_PROFILE = ColumnProfile("MTA Bus Time", (), NEW_YORK, "m/s", is_bearing_from_east=True, null_stop_id=None)
TABLE_PROFILES = (
    ColumnProfile("MTA SIRI, Kaggle layout", ("RecordedAtTime", "NextStopPointName", "OriginLong"), NEW_YORK),
    ColumnProfile(
        "MTA SIRI, flattened",
        ("RecordedAtTime", "PresentableDistance", "DistanceFromCall"),
        NEW_YORK,
        received_header="Timestamp",
        is_bearing_from_east=True,
    ),
    ColumnProfile(
        "MTA SIRI, BusWatcher layout",
        ("route_long", "next_stop_d", "gtfs_block_id"),
        NEW_YORK,
        is_bearing_from_east=True,
    ),
    ColumnProfile(
        "MTA positions",
        ("trip_start_date", "dist_along_route", "dist_from_stop"),
        NEW_YORK,
        route_regex=r"-\d+_(?P<route>[^_]+)_\d+$",
    ),
    ColumnProfile("GTFS-Realtime, flattened", ("vehicle.position.latitude",), speed_unit="m/s"),
    ColumnProfile("Chinese GPS export", ("经度", "纬度"), "Asia/Shanghai", "km/h"),
    ColumnProfile("Chinese GPS export", ("经纬度",), "Asia/Shanghai", "km/h"),
)


def detect_profile(headers: Sequence[str]) -> ColumnProfile | None:
    """Return the first of TABLE_PROFILES whose signature is among `headers`, or None."""
    names = set(map(normalize_header, headers))
    profiles = (profile for profile in TABLE_PROFILES if names.issuperset(map(normalize_header, profile.signature)))
    return next(profiles, None)
