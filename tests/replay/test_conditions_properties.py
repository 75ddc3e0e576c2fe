import orjson
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from unbunch.replay.conditions import parse_conditions_json
from unbunch.transit.conditions import CONDITION_SCHEMA
from unbunch.transit.errors import InputError

CELLS = st.none() | st.booleans() | st.integers(-(10**13), 10**13) | st.floats() | st.text(max_size=6)
property_settings = settings(max_examples=100, deadline=None, derandomize=True)


@property_settings
@given(st.integers(1_500_000_000, 2_000_000_000), st.integers(-400, 400))
def test_report_round_trips_through_json(time, tenths):
    [report] = parse_conditions_json(orjson.dumps({"time": time, "temperature": tenths / 10}), "UTC").to_pylist()
    assert (report["time"].timestamp(), report["temperature"]) == (time, approx(tenths / 10))


@property_settings
@given(st.dictionaries(st.sampled_from(CONDITION_SCHEMA.names), CELLS | st.lists(CELLS, max_size=2), max_size=4))
def test_arbitrary_object_yields_reports_or_single_line_error(cells):
    try:
        reports = parse_conditions_json(orjson.dumps({"time": "2024-03-04T08:00Z"} | cells), "UTC")
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert reports.schema == CONDITION_SCHEMA and reports["time"].null_count == 0
