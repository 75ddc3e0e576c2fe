"""The real data sets as ping tables. `python -m benchmarks.datasets NAME OUT.parquet` writes one."""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from unbunch.transit.pings import Batch, ServiceStatus, build_ping_table
from unbunch.transit.timestamps import to_seconds

DATA_DIRECTORY = Path(os.environ.get("UNBUNCH_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Dataset:
    load: Callable[[], pa.Table]
    timezone: str
    test_from: str | None = None  # the first local day that is never trained or tuned on
    stops: Path | None = None
    gtfs: tuple[Path, ...] = ()

    def load_pings(self) -> pa.Table:
        """Return the pings in the engine's processing order."""
        return self.load().sort_by([("received", "ascending"), ("vehicle", "ascending")])

    def split_pings(self) -> tuple[pa.Table, pa.Table]:
        """Return the pings of the training days and those of the test days."""
        pings = self.load_pings()
        is_training = to_seconds(pings["time"]) < pd.Timestamp(self.test_from, tz=self.timezone).timestamp()
        return pings.filter(is_training), pings.filter(~is_training)


def downsample_pings(pings: pa.Table, interval_s: float, phase_s: float = 0) -> pa.Table:
    """Simulate polling every `interval_s`: keep each vehicle's last ping before each poll."""
    polls = pd.DataFrame(
        {"vehicle": pings["vehicle"].to_numpy(), "poll": (to_seconds(pings["time"]) + phase_s) // interval_s}
    )
    return pings.filter(~polls.duplicated(keep="last").to_numpy())


def iter_batches(pings: pa.Table, size: int = 65_536) -> Iterator[Batch]:
    for start in range(0, len(pings), size):
        part = pings.slice(start, size)
        yield Batch(part, float(to_seconds(part["received"])[-1]))


def write_pings(pings: pa.Table, path: Path) -> Path:
    """Write `pings` as a Parquet ping table, which every command reads without options."""
    non_null_columns = [name for name in pings.column_names if pings[name].null_count < len(pings)]
    pq.write_table(pings.select(non_null_columns), path)
    return path


def load_beijing() -> pa.Table:
    """Load ring route 368 (Kunpeng Ning and Hai Jiang, KunpengNing/ReduceBusBunching)."""
    rows = pd.concat(
        pd.read_csv(file, encoding="gbk", dtype={"Bus_No": str}).assign(day=file.name.split("-")[1])
        for file in sorted((DATA_DIRECTORY / "beijing-368" / "pings").glob("*.csv"))
    )
    time = pd.to_datetime(rows.day + " " + rows.Time, format="%Y%m%d %H:%M:%S").dt.tz_localize("Asia/Shanghai")
    return _build_ping_table(
        time=time,
        route="368",
        vehicle=rows.Bus_No,
        # The ring's last stop, 51, is its first again.
        next_stop=rows.Station_No.replace(51, 1).astype(str),
        next_stop_name=rows.Next_station,
        distance_to_stop=rows.Remain_distance,
    )


def load_m1(subdirectory: str) -> pa.Table:
    """Load New York's M1 (MTA, ywnch/NYC-bus-LTT-prediction)."""
    rows = pd.concat(
        pd.read_csv(file, dtype=str) for file in sorted((DATA_DIRECTORY / "mta-m1" / subdirectory).glob("*.csv"))
    )
    rows = rows.drop_duplicates(["VehicleRef", "RecordedAtTime"])
    is_layover = rows.ProgressStatus.fillna("").str.contains("layover|prevTrip")
    return _build_ping_table(
        time=pd.to_datetime(rows.RecordedAtTime, utc=True),
        route=rows.PublishedLineName,
        vehicle=rows.VehicleRef,
        direction=rows.DirectionRef,
        pattern=rows.JourneyPatternRef,
        trip=rows.DatedVehicleJourneyRef,
        lat=rows.Latitude.astype(float),
        lon=rows.Longitude.astype(float),
        next_stop=rows.StopPointRef,
        next_stop_name=rows.StopPointName,
        distance_to_stop=rows.DistanceFromCall.astype(float),
        feed_eta=pd.to_datetime(rows.ExpectedArrivalTime, utc=True),
        status=np.where(is_layover, ServiceStatus.LAYOVER, ServiceStatus.IN_SERVICE),
    )


def load_kaggle() -> pa.Table:
    """Load the head of "New York City Bus Data" (MTA, alexandrejuma/NewYourBus_GeoTimelapse)."""
    rows = pd.read_csv(DATA_DIRECTORY / "mta-kaggle" / "mta_1706_head10k.csv", dtype=str, on_bad_lines="skip")
    return _build_ping_table(
        time=pd.to_datetime(rows.RecordedAtTime).dt.tz_localize("America/New_York"),
        route=rows.PublishedLineName,
        vehicle=rows.VehicleRef,
        direction=rows.DirectionRef,
        lat=rows["VehicleLocation.Latitude"].astype(float),
        lon=rows["VehicleLocation.Longitude"].astype(float),
        next_stop=rows.NextStopPointName,
        distance_to_stop=rows.DistanceFromStop.astype(float),
    )


def load_kingston() -> pa.Table:
    """Load seven fragments of Kingston's feed (Kingston Transit, RealLordzombieboy/Bussing-AI-KingHacks)."""
    rows = pd.read_parquet(DATA_DIRECTORY / "kingston" / "pings.parquet").dropna(subset="route_id")
    return _build_ping_table(
        time=rows.vehicle_timestamp * 1000,
        received=rows.feed_timestamp * 1000,
        route=rows.route_id,
        vehicle=rows.vehicle_id,
        trip=rows.trip_id,
        lat=rows.lat,
        lon=rows.lon,
        heading=rows.bearing,
    )


def load_muni() -> pa.Table:
    """Load San Francisco's 14 Mission (SFMTA, trynmaps/open-data-day)."""
    rows = pd.read_csv(DATA_DIRECTORY / "muni-14" / "route14_week_pings.csv.gz", dtype={"rid": str, "vid": str})
    return _build_ping_table(
        time=rows.vtime_ms, route=rows.rid, vehicle=rows.vid, direction=rows.did, lat=rows.lat, lon=rows.lon
    )


def load_toronto() -> pa.Table:
    """Load a week of 89 routes (TTC, curtischong/TTC_Headway_Archive_Dec11-Dec18)."""
    rows = pq.read_table(DATA_DIRECTORY / "toronto" / "pings.parquet").rename_columns({"time_ms": "time"})
    return build_ping_table(**dict(zip(rows.column_names, rows.columns, strict=True)))


def load_vilnius() -> pa.Table:
    """Load 21 mornings of eight routes (City of Vilnius, vycius/gtfs-realtime-lithuania)."""
    rows = pd.read_parquet(DATA_DIRECTORY / "vilnius" / "pings.parquet")
    return _build_ping_table(
        time=rows.timestamp * 1000,
        received=rows.Gauta * 1000,
        route=rows.route_id,
        vehicle=rows.MasinosNumeris.astype(str),
        trip=rows.ReisoID,
        lat=rows.Platuma / 1e6,
        lon=rows.Ilguma / 1e6,
        heading=rows.Azimutas,
    )


def load_wmata() -> pa.Table:
    """Load three routes in Washington (WMATA, UTEL-UIUC/transittraj)."""
    rows = pd.read_csv(DATA_DIRECTORY / "wmata" / "wmata_gtfsrt_021626.csv", dtype=str)
    return _build_ping_table(
        time=rows["vehicle.timestamp"].astype(int) * 1000,
        route=rows["vehicle.trip.route_id"],
        vehicle=rows["vehicle.vehicle.id"],
        direction=rows["vehicle.trip.direction_id"].str[0],
        trip=rows["vehicle.trip.trip_id"],
        next_stop=rows["vehicle.stop_id"],
        lat=rows["vehicle.position.latitude"].astype(float),
        lon=rows["vehicle.position.longitude"].astype(float),
    )


def _build_ping_table(**columns: object) -> pa.Table:
    rows = pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False)
    return build_ping_table(**{name: rows[name] for name in columns})


DATASETS = {
    "m1": Dataset(lambda: load_m1("corridor"), "America/New_York", "2018-04-10"),
    "m1-full-route": Dataset(lambda: load_m1("full-route"), "America/New_York"),
    "kaggle": Dataset(load_kaggle, "America/New_York"),
    "beijing": Dataset(load_beijing, "Asia/Shanghai", "2023-03-13"),
    "muni": Dataset(
        load_muni, "America/Los_Angeles", "2019-01-18", DATA_DIRECTORY / "muni-14" / "route14_week_stops.csv"
    ),
    "toronto": Dataset(load_toronto, "America/Toronto", "2016-12-16", DATA_DIRECTORY / "toronto" / "stops.csv"),
    "vilnius": Dataset(load_vilnius, "Europe/Vilnius", "2022-05-04", gtfs=(DATA_DIRECTORY / "vilnius" / "gtfs.zip",)),
    "kingston": Dataset(load_kingston, "America/Toronto", gtfs=(DATA_DIRECTORY / "kingston" / "gtfs.zip",)),
    "wmata": Dataset(load_wmata, "America/New_York", gtfs=(DATA_DIRECTORY / "wmata" / "gtfs.zip",)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=DATASETS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, help="thin to this polling interval")
    arguments = parser.parse_args()
    table = DATASETS[arguments.name].load_pings()
    write_pings(downsample_pings(table, arguments.minutes * 60) if arguments.minutes else table, arguments.out)
