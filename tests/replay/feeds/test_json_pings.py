import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unbunch.messaging.messages import Message
from unbunch.replay.feeds import json_pings
from unbunch.replay.feeds.json_pings import FIELDS, MAX_PING_BYTES, parse_json_ping, validate_json_pings
from unbunch.storage.envelope import DecodeError

NOW = 1_700_000_000
VALID_PING = {"time": NOW - 5, "route": "14", "vehicle": "007", "lat": 37.76, "lon": -122.42, "speed": 4.5}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def validate_objects(*objects, now=NOW):
    messages = [Message(0, offset, now, orjson.dumps(json_object), ()) for offset, json_object in enumerate(objects)]
    return validate_json_pings([parse_json_ping(message) for message in messages], "pings", "America/Los_Angeles", 600)


def test_all_time_formats_give_the_same_ping():
    times = [NOW - 5, (NOW - 5) * 1000, "2023-11-14T22:13:15Z", "2023-11-14 14:13:15", str(NOW - 5)]
    pings = validate_objects(*(VALID_PING | {"time": time} for time in times)).pings.drop_columns("row").to_pylist()
    assert pings == validate_objects(VALID_PING).pings.drop_columns("row").to_pylist() * len(times)
    assert (pings[0]["vehicle"], pings[0]["received"].timestamp()) == ("007", NOW)


@pytest.mark.parametrize(
    ("overrides", "others", "column", "value"),
    [
        ({"status": 2}, [{"feed_eta": NOW + 60}], "status", 2),
        ({"direction": 1}, [{"direction": degrees} for degrees in range(20)], "direction", "1"),
        ({}, [{"direction": "14_0_14A"}] * 3, "status", None),
        ({"load": True}, [{"load": 2.5}], "load", None),
    ],
)
def test_ping_decoding_is_independent_of_its_batch(overrides, others, column, value):
    for neighbours in ([], others):
        assert (
            validate_objects(*(VALID_PING | other for other in neighbours), VALID_PING | overrides)
            .pings[column][-1]
            .as_py()
            == value
        )


@pytest.mark.parametrize("date", ["03/02/2026", "13/02/2026", "2.13.26"])
def test_date_without_leading_year_is_rejected(date):
    with pytest.raises(DecodeError, match="use ISO 8601"):
        validate_objects(VALID_PING | {"time": f"{date} 10:00:00"})


@pytest.mark.parametrize("received_field", [{}, {"received": "2023-11-05 01:30:01"}])
@pytest.mark.parametrize("instant", [1_699_173_000, 1_699_176_600])
def test_broker_timestamp_resolves_repeated_dst_hour(instant, received_field):
    (ping,) = validate_objects(
        VALID_PING | {"time": "2023-11-05 01:30:00"} | received_field, now=instant + 2
    ).pings.to_pylist()
    assert (ping["time"].timestamp(), ping["received"].timestamp()) == (instant, instant + 2 - len(received_field))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=3))
def test_arbitrary_ping_is_counted_and_does_not_affect_others(changes):
    parsed = validate_objects(VALID_PING, VALID_PING | changes, VALID_PING)
    assert len(parsed.pings) + len(parsed.rejected) == 3
    rows = parsed.pings.drop_columns("row").to_pylist()
    assert [rows[0], rows[-1]] == validate_objects(VALID_PING).pings.drop_columns("row").to_pylist() * 2


@pytest.mark.parametrize("column", ["vehicle", "route", "trip", "next_stop"])
def test_ids_are_verbatim(column):
    ids = ["NA", "12.0", "12", "1,234", "None", "null", "007", "1e3", "'7", "-"]
    assert validate_objects(*(VALID_PING | {column: value} for value in [*ids, 7])).pings[column].to_pylist() == [
        *ids,
        "7",
    ]


def get_parse_result(value):
    """Return the object that `value` holds, or the reason for its refusal."""
    try:
        return parse_json_ping(Message(0, 0, NOW, value, ())).values
    except DecodeError as error:
        return error.reason


@settings(derandomize=True, deadline=None)
@given(VALUES | st.dictionaries(st.sampled_from(["route", "lat", "note"]), VALUES), st.data())
def test_any_bytes_are_an_object_or_have_a_reason(value, data):
    encoded = orjson.dumps(value)
    expected = json.loads(encoded) if isinstance(value, dict) else "wrong_schema"
    assert get_parse_result(encoded) == get_parse_result(b"\xef\xbb\xbf" + encoded) == expected
    index = data.draw(st.integers(0, len(encoded) - 1))
    assert get_parse_result(encoded[:index] + b"\xff" + encoded[index:]) == "bad_bytes"
    if isinstance(value, dict | list):
        assert get_parse_result(encoded[:index]) == "bad_bytes"
    assert get_parse_result(encoded.ljust(MAX_PING_BYTES)) == expected
    assert get_parse_result(encoded.ljust(MAX_PING_BYTES + 1)) == "too_large"


def test_out_of_range_coordinates_are_rejected_without_bisection(monkeypatch):
    """Bisecting the batch would make the worker fall behind a producer with this fault."""
    monkeypatch.setattr(json_pings, "validate_json_pings", lambda *_: pytest.fail("the batch was bisected"))
    parsed = validate_objects(*[VALID_PING | {"lat": VALID_PING["lon"], "lon": VALID_PING["lat"]}] * 7, VALID_PING)
    assert (len(parsed.pings), parsed.rejected["reason"].to_pylist()) == (1, ["bad_position"] * 7)
