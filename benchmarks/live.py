"""`unbunch live` on a SIRI feed of simulated buses, served on loopback and polled without a pause.

The time between two requests is the full cost of a poll: fetching, decoding, the engine and writing.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.commands import measure_command
from benchmarks.kafka_city import POLL_MS, replicate_city, select_pings
from tests.support.feeds import build_activity, build_siri, serve_responses
from unbunch.transit.timestamps import to_seconds

WARM_UP_POLLS = 10


def _build_activity(ping: dict[str, Any]) -> dict[str, Any]:
    call = {"StopPointRef": ping["next_stop"], "DistanceFromStop": ping["distance_to_stop"]}
    journey = {
        "DirectionRef": ping["direction"],
        "FramedVehicleJourneyRef": {"DatedVehicleJourneyRef": ping["trip"]},
        "Bearing": ping["heading"],
        "MonitoredCall": call,
    }
    return build_activity(ping["time"].timestamp(), ping["vehicle"], ping["route"], ping["lat"], ping["lon"], **journey)


def build_responses(pings: pa.Table) -> list[bytes]:
    polled_at = np.ceil(to_seconds(pings["received"]) * 1000 / POLL_MS) * POLL_MS / 1000
    return [
        orjson.dumps(build_siri(list(map(_build_activity, pings.filter(polled_at == at).to_pylist())), at))
        for at in np.unique(polled_at)[1:-1]  # the first and last have only part of the fleet
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buses", type=int, nargs="+", default=[200, 6000])
    parser.add_argument("--minutes", type=int, default=30)
    options = parser.parse_args()
    pings = select_pings(120, options.minutes)
    for bus_count in options.buses:
        with TemporaryDirectory() as directory:
            os.chdir(directory)
            city = replicate_city(pings, -(-bus_count // len(pings["vehicle"].unique())), "route", Path(directory))
            bodies = build_responses(city.pings)
            with serve_responses(bodies) as (url, requests):
                measure_command(f"live {url} --model model --out run --interval 0.001 --polls {len(bodies)}")
            summary = orjson.loads(Path("run", "summary.json").read_bytes())
        assert summary["eta_sources"]["route"] > summary["read"] / 2, "most pings should have had ETAs"
        poll_ms = 1000 * np.diff([request.at for request in requests])[WARM_UP_POLLS:]
        vehicle_count, megabytes = len(city.pings["vehicle"].unique()), np.mean(list(map(len, bodies))) / 1e6
        print(
            f"{vehicle_count:,} simulated buses in responses of {megabytes:.1f} MB, {len(poll_ms)} polls:"
            f" median {np.median(poll_ms):.0f} ms, max {poll_ms.max():.0f} ms"
        )


if __name__ == "__main__":
    main()
