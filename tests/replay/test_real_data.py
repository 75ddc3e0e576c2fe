import gzip
import zipfile

import pytest

from unbunch.replay.archive import Archive
from unbunch.replay.options import ReadOptions
from unbunch.transit.errors import DataError

SHANGHAI = ReadOptions(crs="gcj-02", columns={"time": "1", "route": "3", "lonlat": "6", "vehicle": "8"})


def count_rows(path, options=None):
    with Archive([path], options, lenient=True) as archive:
        return archive.row_count, dict(archive.rejected_counts)


@pytest.mark.parametrize(
    "pattern",
    ["mta-m1/*/*", "mta-b54/*", "mta-kaggle/**/*.csv", "mta-passenger-counts/*",
     "mta-positions/positions.csv", "muni-14/*pings*", "wmata/*.csv", "linkoping-203/*"],
)  # fmt: skip
def test_every_dataset_line_is_accepted(data, pattern):
    paths = sorted(data.glob(pattern))
    assert paths
    for path in paths:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert count_rows(path) == (len(content.splitlines()) - 1, {})


def test_toronto_and_shanghai_rows_are_accepted(data):
    assert count_rows(data / "toronto/pings.parquet") == (3_578_697, {})
    assert count_rows(data / "shanghai-71/busgps_first20.csv", SHANGHAI) == (20, {})


@pytest.mark.parametrize(
    ("name", "rejected"),
    [
        ("511/caltrain-vm.json", {}),
        ("cen/exv_vehicleMonitoring_response.xml", {}),
        ("cen/exv_vehicleMonitoring_response_simple.xml", {}),
        ("mta-fleet/vehicle-monitoring-3d9a06.json", {}),
        ("mta-v1-2012/vehicle-monitoring-long.xml", {}),
        ("mta-v1-2012/vehicle-monitoring.json", {}),
        ("mta-v1-2012/vehicle-monitoring-simple.xml", {}),
        ("mta-v1-2012/vehicle-monitoring-simple-plus-vehicle-activity.json", {"no_vehicle": 2}),
        ("norway/VehicleMonitoringAnswer.xml", {"unassigned": 241, "no_position": 9}),
        ("uk-bods/good_packet.xml", {}),
        ("uk-bods/missing_mvj.xml", {"no_vehicle": 1}),
        ("uk-bods/missing_vehicle_location.xml", {"no_position": 1}),
        ("uk-bods/missing_vj_ref.xml", {}),
    ],
)
def test_every_vehicle_of_a_siri_document_is_counted(data, name, rejected):
    path = data / "siri-documents" / name
    text = path.read_text("utf-8-sig")
    vehicles = text.count("</VehicleActivity>") or text.count('"RecordedAtTime"')
    assert count_rows(path) == (vehicles, rejected)


def test_mta_poll_of_all_routes_is_accepted(data):
    path = data / "siri-documents/mta-poll-2021.zip"
    with zipfile.ZipFile(path) as poll:
        assert count_rows(path) == (sum(poll.read(name).count(b'"RecordedAtTime"') for name in poll.namelist()), {})


def test_gtfs_realtime_vehicles_are_counted(data):
    assert count_rows(data / "gtfs-realtime/nyc-vehicle-positions.pb.bz2") == (3018, {"unassigned": 10})
    assert count_rows(data / "gtfs-realtime/mbta-vehiclepositions.pb") == (48, {})


@pytest.mark.parametrize(
    ("name", "file_type"),
    [
        ("siri-documents/israel-sm/394-01.xml", "StopMonitoring"),
        ("siri-documents/mta-v1-2012/stop-monitoring.json", "StopMonitoring"),
        ("siri-documents/mta-v2/stop-monitoring.json", "StopMonitoring"),
        ("siri-documents/foli/siri_vm_excerpt.json", "neither SIRI nor GTFS-Realtime"),
        ("siri-documents/uk-bods/missing_vmd.xml", "no delivery"),
        ("gtfs-realtime/raba-trip-updates.pb", "TripUpdates"),
        ("gtfs-realtime/raba.zip", "GTFS timetable"),
        ("kandy-654/bus_stop_times_2021-10.csv", "stop events"),
        ("toronto/stops.csv", "list of stops"),
        ("shanghai-71/busline.json", "GeoJSON"),
    ],
)
def test_non_ping_file_type_is_reported(data, name, file_type):
    with pytest.raises(DataError, match=file_type):
        count_rows(data / name)
