from tests.support.feeds import EIGHT_AM, format_iso, write_file
from unbunch.replay.live.conditions import ConditionsLoader
from unbunch.replay.options import ReadOptions
from unbunch.transit.pings import PING_SCHEMA, Batch


def test_changed_file_is_reloaded_and_invalid_file_keeps_earlier_reports(tmp_path):
    path, notices = write_file(tmp_path, f"time,temperature\n{format_iso(EIGHT_AM)},5\n"), []
    batches = (Batch(PING_SCHEMA.empty_table(), EIGHT_AM + 30 * poll) for poll in range(5))
    loader = ConditionsLoader([path], None, ReadOptions(), notices.append)

    def read_temperatures():
        return loader.add_conditions(next(batches), "UTC").conditions["temperature"].to_pylist()

    assert [read_temperatures(), read_temperatures()] == [[5], []]
    path.write_text(f"{path.read_text()}{format_iso(EIGHT_AM + 80)},7\n")
    assert [read_temperatures(), read_temperatures()] == [[5], [7]]
    path.write_text("")
    assert read_temperatures() == [5, 7] and len(notices) == 1
