"""Naive timestamps, read with a timetable or a model. All data is synthetic."""

import zipfile
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from tests.cli.test_timetables import write_timetable
from tests.support import feeds, trained_model
from tests.support.feeds import EIGHT_AM, build_fleet_response, encode_json, serve_responses, write_file

NEW_YORK = "America/New_York"


def write_morning_timetable(path):
    """Write a feed with service from 03:30 to 05:00 in New York, where EIGHT_AM (UTC) is 04:00."""
    with zipfile.ZipFile(write_timetable(path.with_name("all-day.zip"), 2024)) as source:
        tables = {name: source.read(name).decode() for name in source.namelist()}
    tables["agency.txt"] = f"agency_name,agency_timezone\nA,{NEW_YORK}\n"
    tables["frequencies.txt"] = tables["frequencies.txt"].replace("0:00:00,24:00:00", "3:30:00,5:00:00")
    with zipfile.ZipFile(path, "w") as target:
        for name, text in tables.items():
            target.writestr(name, text)
    return path


@pytest.mark.parametrize("command", ["replay", "live"])
@pytest.mark.parametrize("zone", ["UTC", NEW_YORK])
def test_timetable_determines_whether_naive_times_are_local_or_utc(unbunch, tmp_path, monkeypatch, command, zone):
    monkeypatch.setattr(
        feeds, "format_iso", lambda timestamp: datetime.fromtimestamp(timestamp, ZoneInfo(zone)).isoformat()[:19]
    )
    responses = [build_fleet_response(poll) for poll in range(30)]
    options = "--gtfs", write_morning_timetable(tmp_path / "gtfs.zip"), "--out", tmp_path / "run"
    if command == "live":
        with serve_responses(responses) as (url, _):
            result = unbunch("live", url, "--polls", len(responses), "--interval", 0.001, *options)
    else:
        result = unbunch("replay", write_file(tmp_path, "\n".join(map(encode_json, responses))), *options)
    assert result.code == 0, result.err
    arrivals = pd.read_parquet(tmp_path / "run/stop_events.parquet").arrival
    assert str(arrivals.dt.tz) == NEW_YORK and EIGHT_AM < arrivals.min().timestamp() < EIGHT_AM + 300
    assert set(pd.read_parquet(tmp_path / "run/headways.parquet").nominal_s) == {300}
    assert ("read as UTC" in result.err) == (zone == "UTC")


def test_a_model_trained_on_local_times_predicts_the_same_on_real_timestamps(unbunch, tmp_path):
    pings = trained_model.simulate_days().pings.drop_columns(["source", "row"]).to_pandas().dropna(axis=1, how="all")
    pings = pings[pings.time < pings.time.min() + pd.Timedelta(days=2)]
    pings.to_parquet(tmp_path / "real.parquet")
    for name in pings.select_dtypes("datetimetz"):
        pings[name] = pings[name].dt.tz_convert(NEW_YORK).dt.tz_localize(None)
    pings.to_parquet(tmp_path / "local.parquet")
    result = unbunch("train", tmp_path / "local.parquet", "--out", tmp_path / "model", "--effort", 0.02)
    assert result.code == 0, result.err

    def predict_seconds(predictor, archive, *options):
        model = "--model", tmp_path / "model", "--predictor", predictor
        assert unbunch("replay", tmp_path / archive, *model, "--out", tmp_path / "run", *options).code == 0
        etas = pd.read_parquet(tmp_path / "run/etas.parquet")
        return (etas.eta - etas.time).dt.total_seconds().to_numpy()

    for predictor in ("route", "lstm"):
        expected = predict_seconds(predictor, "local.parquet")
        actual = predict_seconds(predictor, "real.parquet", "--timezone", NEW_YORK)
        np.testing.assert_allclose(actual, expected, atol=0.01)
