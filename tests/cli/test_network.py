import orjson
import pandas as pd
import pytest
import shapely.geometry

from benchmarks.datasets import write_pings
from tests.support.fleets import drop_positions, make_stop_row, simulate_buses
from tests.support.synthetic import merge_pings


@pytest.fixture
def archive(tmp_path):
    return write_pings(merge_pings(simulate_buses(make_stop_row("ABC"), direction="0")), tmp_path / "pings.parquet")


def test_the_learned_network_is_geojson_with_longitude_first(unbunch, archive):
    line, *stops = orjson.loads(unbunch("network", archive).out)["features"]
    assert line["properties"]["stops"] == [stop["properties"]["stop_id"] for stop in stops] == list("ABC")
    assert shapely.geometry.shape(line["geometry"]).bounds == pytest.approx((0, 0, 0.0072, 0), abs=1e-4)


def test_a_feed_with_no_coordinates_gives_features_with_no_geometry(unbunch, tmp_path):
    archive = write_pings(merge_pings(drop_positions(simulate_buses(make_stop_row("ABC")))), tmp_path / "pings.parquet")
    assert [f["geometry"] for f in orjson.loads(unbunch("network", archive).out)["features"]] == [None] * 4


def test_export_overwrites_only_an_earlier_export(unbunch, archive, tmp_path):
    assert [unbunch("network", archive, "--out", tmp_path / "map.json").code for _ in range(2)] == [0, 0]
    expected = archive.read_bytes()
    result = unbunch("network", archive, "--out", archive)
    assert result.code == 1 and "choose another --out" in result.err and archive.read_bytes() == expected


def test_wmata_replays_against_its_timetable(unbunch, data, tmp_path):
    directory = data / "wmata"
    result = unbunch(
        "replay",
        directory / "wmata_gtfsrt_021626.csv",
        "--gtfs",
        directory / "gtfs.zip",
        "--no-etas",
        "--out",
        tmp_path,
    )
    assert result.code == 0
    headways = pd.read_parquet(tmp_path / "headways.parquet").groupby("route", observed=True)
    assert headways.headway_s.median().between(600, 2000).all()
    assert len(headways) == 3
