import numpy as np
import pytest

from tests.support.synthetic import build_street, make_path_pings, merge_pings, split_batches
from unbunch.streams.engine import Engine
from unbunch.transit.network.model import Network
from unbunch.transit.prediction.etas import SOURCE_LSTM
from unbunch.transit.state import State

(BATCH,) = split_batches(merge_pings(make_path_pings([(0, 0), (3000, 0)])), [])


class FaultyPredictor:
    def __init__(self, fault):
        self.state, self._fault = State(), fault

    def predict_etas(self, tracking, etas):
        etas.seconds[:] += 100
        etas.source[:] = SOURCE_LSTM
        self._fault(etas)


def run_engine(model=None):
    return Engine(Network(build_street()), predictor=model).process_batch(BATCH)


def test_a_model_that_raises_leaves_the_etas_from_link_times(caplog):
    baseline, failed = run_engine(), run_engine(FaultyPredictor(lambda _: 1 / 0))
    assert all(map(np.array_equal, failed.etas, baseline.etas))
    assert failed.fallback_count == np.count_nonzero(np.diff(baseline.etas.offsets)) > 10
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("column", ["seconds", "low", "high"])
def test_only_the_ping_with_a_bad_number_falls_back(column, value):
    baseline, repaired = run_engine(), run_engine(FaultyPredictor(lambda etas: getattr(etas, column).put(20, value)))
    is_failed_row = baseline.etas.get_fix_indexes() == baseline.etas.get_fix_indexes()[20]
    assert repaired.fallback_count == 1
    assert np.array_equal(repaired.etas.seconds[is_failed_row], baseline.etas.seconds[is_failed_row])
    assert np.array_equal(repaired.etas.source == SOURCE_LSTM, ~is_failed_row)
