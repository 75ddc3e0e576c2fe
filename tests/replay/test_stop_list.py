import json

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from unbunch.replay.formats.coordinates import convert_to_gcj02
from unbunch.replay.options import ReadOptions
from unbunch.replay.stop_list import read_stop_list
from unbunch.transit.errors import DataError


@pytest.fixture
def stop_reader(tmp_path):
    def read_stops(text, encoding="utf-8", crs=None):
        (tmp_path / "stops.csv").write_text(text, encoding)
        return read_stop_list(tmp_path / "stops.csv", ReadOptions(), crs).to_pydict()

    return read_stops


def test_chinese_stops_and_junctions_are_sorted_by_sequence(stop_reader):
    lat, lon = (float(degrees[0]) for degrees in convert_to_gcj02(np.array([40.81]), np.array([111.67])))
    stops = stop_reader(
        "线路编号,上下行,序号,站点编号,站点名称,类型,经度,纬度\n"
        "3,上行,10,008,人民广场,站点,111.69,40.81\n"
        "3,上行,2,,,路口,111.68,40.81\n"
        f"3,上行,1,007,火车站,站点,{lon},{lat}\n",
        "gbk",
        "gcj-02",
    )
    assert stops["name"] == ["火车站", None, "人民广场"] and stops["junction"] == [False, True, False]
    assert (stops["id"][0], stops["direction"][0], stops["route"][0]) == ("007", "up", "3")
    assert (stops["lat"][0], stops["lon"][0]) == approx((40.81, 111.67), abs=1e-6)


def test_spreadsheet_export_without_ids_uses_names(stop_reader):
    stops = stop_reader("Our stops\n\nName;Latitude;Longitude\nTorget;58,417;15,624\nParken;58,410;15,621\n", "utf-16")
    assert (stops["id"], stops["lat"], stops["route"]) == (["Torget", "Parken"], [58.417, 58.41], [None, None])


def test_gtfs_location_types_other_than_stop_are_omitted(stop_reader):
    assert stop_reader("stop_id,stop_lat,stop_lon,location_type\nS,1,1,1\nA,1,1,0\nN,,,3\nB,1,2,\n")["id"] == ["A", "B"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("B,40.8,east", "column lon, line 3: 'east': the stop has no usable position"),
        ("B,40.8", "line 3: 'B,40.8' has a different number of columns"),
        ("B,111.6,40.8", "swapped"),
        ("B,181000,530000", "--stops-crs"),
    ],
)
def test_invalid_position_error_names_line_and_cause(stop_reader, rows, message):
    with pytest.raises(DataError, match=message):
        stop_reader(f"id,lat,lon\nA,40.8,111.6\n{rows}\n")


def test_the_points_of_a_geojson_file_are_stops(stop_reader):
    def format_geojson(*geometries):
        properties = {"STOP_ID": "007", "stop_name": "Torget"}
        features = [{"type": "Feature", "geometry": shape, "properties": properties} for shape in geometries]
        return json.dumps({"type": "FeatureCollection", "features": features}, indent=1)

    line = {"type": "LineString", "coordinates": [[10, 59], [11, 60]]}
    stops = stop_reader(format_geojson(line, None, {"type": "Point", "coordinates": [10.7, 59.9, 12]}))
    assert [stops[name] for name in ("id", "name", "lat", "lon")] == [["007"], ["Torget"], [59.9], [10.7]]
    with pytest.raises(DataError, match="GeoJSON with no points"):
        stop_reader(format_geojson(line))


@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(1, 89_000), st.integers(-179_000, 179_000)), min_size=1, max_size=8))
def test_arbitrary_positions_round_trip(stop_reader, positions):
    rows = "".join(f"00{index},{lat / 1000:.5f},{lon / 1000:.5f}\n" for index, (lat, lon) in enumerate(positions))
    stops = stop_reader(f"stop_id,stop_lat,stop_lon\n{rows}")
    assert np.column_stack((stops["lat"], stops["lon"])) == approx(np.array(positions) / 1000)
