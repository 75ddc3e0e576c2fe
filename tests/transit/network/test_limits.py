import numpy as np
import pytest

from tests.support.synthetic import build_pattern, split_batches
from unbunch.streams.network_source import build_network
from unbunch.transit.errors import InputError
from unbunch.transit.network.index import NetworkIndex
from unbunch.transit.network.model import Network
from unbunch.transit.pings import build_ping_table


@pytest.mark.parametrize(("column", "message"), [("route", "50,000 routes"), ("next_stop", "5,000 stops")])
def test_a_column_of_row_numbers_is_refused(column, message):
    rows = np.arange(50_001)
    names = dict.fromkeys(("route", "vehicle", "next_stop"), ["1"] * len(rows))
    pings = build_ping_table(time=1_700_000_000_000 + rows * 100, **names | {column: rows.astype(str)})
    with pytest.raises(InputError, match=message):
        build_network(lambda: split_batches(pings, []), "UTC")


def test_a_provided_pattern_with_too_many_stops_is_refused():
    with pytest.raises(InputError, match="5,000 stops"):
        NetworkIndex(Network((build_pattern([(0, 0), (6000, 0)], [(str(index), index) for index in range(5001)]),)))
