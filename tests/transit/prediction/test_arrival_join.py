import numpy as np
import pytest

from unbunch.transit.prediction.arrival_join import ArrivalIndex, compute_visit_keys
from unbunch.transit.tracking.records import EXTRAPOLATED, IMPUTED, OBSERVED

# Key 7 is a stop that a loop visits three times.
KEYS, TIMES = np.array([7, 3, 7, 5, 7]), np.array([100.0, 150, 200, 250, 300])
METHODS = np.array([OBSERVED, IMPUTED, OBSERVED, EXTRAPOLATED, OBSERVED])


@pytest.mark.parametrize(
    ("key", "time", "received", "expected_row"),
    [
        pytest.param(3, 100, 110, 1, id="measured"),
        pytest.param(3, 140, 150, -1, id="not after receipt"),
        pytest.param(5, 100, 110, -1, id="extrapolated"),
        pytest.param(4, 100, 110, -1, id="absent key"),
        pytest.param(9, 100, 110, -1, id="key above all others"),
        pytest.param(7, 200, 0, 2, id="at the ping time"),
        pytest.param(7, 210, 220, 4, id="third lap"),
        pytest.param(7, 310, 0, -1, id="after the last lap"),
    ],
)
def test_eta_joins_first_arrival_after_its_ping_if_valid(key, time, received, expected_row):
    rows = ArrivalIndex(KEYS, TIMES, METHODS).find_arrivals(*np.array([[key], [time], [received]]))
    assert rows.tolist() == [expected_row]


def test_empty_index_matches_nothing():
    assert ArrivalIndex(KEYS[:0], TIMES[:0], METHODS[:0]).find_arrivals(KEYS, TIMES, TIMES).tolist() == [-1] * 5


def test_visit_keys_differ_by_journey_visit_and_node():
    assert len(set(compute_visit_keys(*np.indices((3, 3, 3)).reshape(3, -1)))) == 27
