"""`train` and `backtest`, as a user runs them."""

import orjson
import pandas as pd
import pytest

from benchmarks.datasets import write_pings
from tests.support import synthetic, trained_model
from unbunch.models.registry.directory import ModelFolder
from unbunch.models.trainer import Recipe
from unbunch.streams.training.pipeline import train
from unbunch.transit.network.model import Network
from unbunch.transit.network.serialization import serialize_network

FAST_OPTIONS = ("--effort", 0.05, "--timezone", "America/New_York")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return write_pings(trained_model.simulate_days().pings, tmp_path_factory.mktemp("days") / "pings.parquet")


def get_date(day_index):
    return pd.Timestamp(trained_model.simulate_days().pings["time"][0].as_py()).date() + pd.Timedelta(days=day_index)


def test_train_then_replay_with_each_predictor(unbunch, archive, tmp_path):
    result = unbunch("train", archive, "--out", tmp_path / "model", *FAST_OPTIONS)
    assert result.code == 0 and f"From {get_date(3)}" in result.out and "default predictor is route" in result.out
    for option, source in (((), "route"), (("--predictor", "lstm"), "lstm")):
        replay = unbunch("replay", archive, "--model", tmp_path / "model", *option, "--json")
        assert next(iter(orjson.loads(replay.out)["eta_sources"])) == source


def test_model_worse_than_link_times_is_not_the_default():
    # At a steady pace, link times are exact.
    pings = synthetic.merge_pings(
        *(synthetic.make_gps_pings([(300 * n, 0), (300 * n + 300, 3000)], vehicle=str(n)) for n in range(40))
    )
    model = train(
        lambda: synthetic.split_batches(pings, []), Network(synthetic.build_street()), Recipe(("lstm",), effort=0.01)
    )
    assert model.default is None and model.predictor() is None and model.predictor("lstm")


def test_backtest_scores_everything_on_the_same_rows(unbunch, archive, tmp_path):
    result = unbunch("backtest", archive, "--test-from", get_date(3), *FAST_OPTIONS, "--out", tmp_path, "--json")
    scores = orjson.loads(result.out)
    assert scores == orjson.loads((tmp_path / "backtest.json").read_bytes())
    by_name = {entry["name"]: entry for entry in scores["predictors"]}
    assert {"route", "lstm", "historical", "last vehicle", "kalman", "blend", "route mean"} < set(by_name)
    assert {entry["overall"]["rows"] for entry in by_name.values()} == {scores["coverage"]["rows"]}
    assert scores["coverage"]["pings"] < 0.3 * len(trained_model.simulate_days().pings)
    assert by_name["route"]["overall"]["mae_s"] < by_name["last vehicle"]["overall"]["mae_s"]
    stops = pd.read_parquet(tmp_path / "stops.parquet")
    assert set(stops.groupby("predictor").rows.sum()) == {scores["coverage"]["rows"]}
    assert unbunch("report", tmp_path).code == 0
    assert f"{by_name['route']['overall']['mae_s']:.1f} s" in (tmp_path / "report.html").read_text()
    default, link_times = scores["rider_view"]["predictors"][:2]
    assert (default["name"], link_times["name"]) == (scores["default"], "link times")
    assert default["all_stops"]["mae_s"] != link_times["all_stops"]["mae_s"]
    assert f"{default['all_stops']['availability']:.1%}" in (tmp_path / "report.html").read_text()


def test_backtest_excludes_test_days_from_training(unbunch, archive, monkeypatch):
    recorded = []

    def record_training_inputs(batches, network, *arguments):
        recorded.extend([max(batch.stream_time for batch in batches()), network])
        return train(batches, network, *arguments)

    monkeypatch.setattr("unbunch.streams.training.backtest.train", record_training_inputs)
    output = unbunch("backtest", archive, "--test-from", get_date(2), "--predictor", "route", *FAST_OPTIONS).out
    assert "historical" in output and "Better on routes" in output and "Never happened" in output
    assert recorded[0] == pd.Timestamp(get_date(2), tz="America/New_York").timestamp()
    unbunch(
        "train", archive, "--to", get_date(1), "--predictor", "route", *FAST_OPTIONS, "--out", archive.parent / "model"
    )
    assert serialize_network(recorded[1]) == serialize_network(ModelFolder(archive.parent / "model").network)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("backtest",), "needs --test-from"),
        (("backtest", "--test-from", "1999-01-01"), "is not inside the archive"),
        (("backtest", "--test-from", "soon"), "is not a date"),
        (("train", "--out", "model", "--predictor", "tree"), "takes route, lstm or graph"),
        (("train", "--out", "model", "--device", "cuda:99"), "no such GPU"),
        (("train", "--out", "model", "--effort", "0"), "--effort must be above 0"),
        (("train", "--out", "."), "contains unexpected file 'mine.txt'"),
        (("backtest", "--test-from", "2024-01-01", "--out", "."), "contains unexpected file 'mine.txt'"),
        (("replay", "--model", "."), "is not a model directory"),
        (("replay", "--model", "absent"), "is not a directory"),
    ],
)
def test_invalid_argument_gives_one_line_error(unbunch, archive, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").write_text("mine")
    result = unbunch(*arguments, archive)
    assert result.code == 1 and message in result.err and result.err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_train_rejects_too_short_archive(unbunch, tmp_path):
    archive_path = write_pings(trained_model.simulate_days().pings[:120], tmp_path / "short.parquet")
    result = unbunch("train", archive_path, "--out", tmp_path / "model")
    assert result.code == 1 and "give a longer archive" in result.err and not (tmp_path / "model").exists()


def test_m1_is_labelled_and_gives_a_model(unbunch, data, tmp_path):
    result = unbunch(
        "train", data / "mta-m1" / "corridor", "--to", "2018-04-09", "--out", tmp_path, *FAST_OPTIONS, "--json"
    )
    counts = orjson.loads(result.out)["coverage"]
    assert counts["labelled"] >= 0.9 * counts["pings"]
    assert set(ModelFolder(tmp_path).weights) == {"route", "lstm"}
