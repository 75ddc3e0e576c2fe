from dataclasses import replace
from datetime import datetime

import orjson
import pytest

from tests.support.scheduled_street import schedule_trips
from tests.support.synthetic import build_street, make_gps_pings, merge_pings, split_batches
from unbunch.streams.engine import END_OF_FEED, Engine
from unbunch.streams.kafka.events import encode_advice, encode_stop_events
from unbunch.streams.sinks import tables
from unbunch.transit.network.model import Network, Stop

SPECIAL_CHARACTERS = '3路 "%b",\n  \\'


@pytest.mark.parametrize(
    ("encode_events", "build_table", "time_fields"),
    [
        (
            encode_stop_events,
            tables.build_stop_event_table,
            ("arrival", "departure", "known_at", "scheduled_arrival", "scheduled_departure"),
        ),
        (encode_advice, tables.build_advice_table, ("time", "expires")),
    ],
)
def test_messages_match_table_rows_with_special_characters(encode_events, build_table, time_fields):
    patterns = [
        replace(pattern, stops=tuple(Stop(stop.id + SPECIAL_CHARACTERS, SPECIAL_CHARACTERS) for stop in pattern.stops))
        for pattern in build_street(route=SPECIAL_CHARACTERS)
    ]
    patterns[0] = schedule_trips(patterns[0], {SPECIAL_CHARACTERS: 3600}, {SPECIAL_CHARACTERS: SPECIAL_CHARACTERS})
    buses = [
        make_gps_pings([(start, 0), (start + 300, 3000)], vehicle=f"{SPECIAL_CHARACTERS}{start}").assign(
            route=SPECIAL_CHARACTERS
        )
        for start in (0, 200, 400, 420, 800)
    ]
    engine, ids = Engine(Network(tuple(patterns), "Africa/Lagos")), []
    timepoint_count = 0
    for result in map(engine.process_batch, [*split_batches(merge_pings(*buses), [1, 50]), END_OF_FEED]):
        for key, value, row in zip(*encode_events(7, result), build_table(result).to_pylist(), strict=True):
            message = orjson.loads(value)
            ids.append(message.pop("id"))
            assert key.decode() == SPECIAL_CHARACTERS and message.pop("run") == 7
            message |= {name: message[name] and datetime.fromisoformat(message[name]) for name in time_fields}
            if row.get("service_date"):
                assert (message.pop("service_date"), message["trip_id"]) == ("2023-11-15", SPECIAL_CHARACTERS)
                timepoint_count += message["is_timepoint"]
            assert message == {name: row[name] for name in message}
    assert len(set(ids)) == len(ids) >= 5
    assert timepoint_count == (3 if encode_events is encode_stop_events else 0)
