import pytest

from tests.support.synthetic import build_street
from unbunch.transit.errors import InputError
from unbunch.transit.network import serialization
from unbunch.transit.network.model import Network


def test_round_trip_preserves_timezone_labels_and_retired_patterns():
    network = Network(build_street(labels=("p",)), "Asia/Shanghai").replace_routes(build_street("XYZ"))
    restored = serialization.deserialize_network(serialization.serialize_network(network))
    assert restored.timezone == "Asia/Shanghai"
    assert [(p.labels, p.is_retired, p.offsets[-1]) for p in restored.patterns[1:3]] == [
        (("p",), True, 3000),
        ((), False, 1000),
    ]


def test_another_format_version_is_refused(monkeypatch):
    stored = serialization.serialize_network(Network())
    monkeypatch.setattr(serialization, "FORMAT_VERSION", 2)
    with pytest.raises(InputError, match="format version 1"):
        serialization.deserialize_network(stored)


def test_a_truncated_file_is_refused():
    with pytest.raises(InputError, match="damaged"):
        serialization.deserialize_network(serialization.serialize_network(Network(build_street()))[:-20])
