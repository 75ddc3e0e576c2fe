import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from tests.support.feeds import (
    CSV_HEADER,
    EIGHT_AM,
    build_activity,
    build_siri,
    collect_rows,
    encode_json,
    read_archive,
    write_file,
)
from unbunch.replay import ordering
from unbunch.replay.archive import Archive
from unbunch.replay.tables import lines
from unbunch.storage import limits
from unbunch.transit.errors import ConfigError, DataError

ROWS = [f"{EIGHT_AM + step // 3 * 20},bus{step % 7},{step % 2 + 5},{step % 11 + 1},2" for step in range(600)]


def format_csv(rows=ROWS):
    return "\n".join([CSV_HEADER, *rows, ""])


def build_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def build_tar(member):
    content, entry = io.BytesIO(), tarfile.TarInfo("day/pings.csv.gz")
    entry.size = len(member := gzip.compress(member))
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(member))
    return content.getvalue()


@pytest.mark.parametrize("memory_bytes", [1 << 28, 20_000])
@pytest.mark.parametrize("arrangement", ["shuffled", "by vehicle", "reversed"])
def test_output_is_independent_of_row_order_and_spilling(tmp_path, monkeypatch, arrangement, memory_bytes):
    rows = [*ROWS, *(row[:-1] + "3" for row in ROWS[::9])]  # the same bus and time, with another position
    expected = read_archive(write_file(tmp_path, format_csv(rows))).content
    random.Random(0).shuffle(rows)
    if arrangement != "shuffled":
        rows.sort(key=lambda row: row.split(",")[arrangement == "by vehicle"], reverse=True)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(ordering, "BLOCK_ROWS", 16)
    monkeypatch.setattr(ordering, "MERGE_STEP_ROWS", 32)
    paths = [write_file(tmp_path, format_csv(rows[part::2]), f"{part}.csv") for part in (1, 0)]
    with Archive(paths, memory_bytes=memory_bytes) as archive:
        first, second = collect_rows(archive, size=50), collect_rows(archive, size=7)
        archive.spill_to_disk()
        assert collect_rows(archive, size=50).batches == first.batches
    assert first.content == second.content == expected
    assert (np.diff(first.column("received")) >= 0).all()
    assert max(len(batch.pings) for batch in second.batches) == 7
    assert all(batch.stream_time == batch.pings["received"][-1].as_py().timestamp() for batch in first.batches)


def test_spill_to_disk_releases_memory(tmp_path):
    path = write_file(tmp_path, format_csv([f"{EIGHT_AM + second},a,5,1,2" for second in range(20_000)]))
    baseline_bytes = pa.total_allocated_bytes()
    with Archive([path]) as archive:
        loaded_bytes = pa.total_allocated_bytes() - baseline_bytes
        archive.spill_to_disk()
        assert pa.total_allocated_bytes() - baseline_bytes < loaded_bytes / 10
        assert sum(len(batch.pings) for batch in archive.iter_batches()) == 20_000


def test_mixed_formats_are_merged_by_receipt_time(tmp_path):
    write_file(tmp_path, format_csv([f"{EIGHT_AM + 5},a,5,1,2"]), "a.csv")
    write_file(tmp_path, encode_json(build_siri([build_activity(EIGHT_AM)], EIGHT_AM + 10)), "b.json")
    result = read_archive(tmp_path)
    assert result.column("vehicle") == ["a", "007"]
    assert result.column("source") == [str(tmp_path / "a.csv"), str(tmp_path / "b.json")]


@pytest.mark.parametrize(
    "pack",
    [gzip.compress, bz2.compress, lzma.compress, build_tar,
     lambda plain: pa.compress(plain, "zstd", asbytes=True),
     lambda plain: build_zip({"a/pings.csv": plain, "__MACOSX/a/._pings.csv": b"\0"})],
)  # fmt: skip
def test_compression_is_detected_from_content(tmp_path, pack):
    result = read_archive(write_file(tmp_path, pack(format_csv().encode()), "packed"))
    assert result.content == read_archive(write_file(tmp_path, format_csv())).content and not result.notices


def test_truncated_file_is_read_to_last_complete_row(tmp_path):
    packed = gzip.compress(format_csv().encode())
    result = read_archive(write_file(tmp_path, packed[: len(packed) // 2]))
    assert 100 < len(result.pings) < 500 and result.reasons == [(0, "unreadable")]
    assert "damaged" in result.notices and set(result.column("lon")) == {2}


def test_oversized_input_raises_limit_error(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 1 << 20)
    with pytest.raises(limits.LimitError, match="expands past"):
        read_archive(write_file(tmp_path, bz2.compress(bytes(3 << 20))))
    nested = format_csv().encode()
    for _ in range(4):
        nested = gzip.compress(nested)
    with pytest.raises(limits.LimitError, match="nests archives"):
        read_archive(write_file(tmp_path, nested))
    with pytest.raises(limits.LimitError, match="line over the limit"):
        read_archive(write_file(tmp_path, format_csv() + "x" * (limits.MAX_LINE_CHARACTERS + 1)))


def test_non_ping_files_in_directory_are_skipped_with_notice(tmp_path):
    write_file(tmp_path, format_csv())
    write_file(tmp_path, encode_json(build_siri([build_activity()]))[:-5], "polls/cut.json")
    timetable = {"stops.txt": "stop_id,stop_name\n1,A", "stop_times.txt": "trip_id,arrival_time\n1,8:00:00"}
    write_file(tmp_path, build_zip(timetable), "gtfs.zip")
    result = read_archive(tmp_path)
    assert len(result.pings) == len(ROWS) and result.reasons == [(1, "unreadable")]
    assert "gtfs.zip is a GTFS timetable" in result.notices and "cut.json is not valid JSON" in result.notices
    with pytest.raises(DataError, match="is a GTFS timetable"):
        read_archive(tmp_path / "pings.csv", tmp_path / "gtfs.zip")


def test_run_directory_is_not_read_as_pings(tmp_path):
    write_file(tmp_path, format_csv())
    write_file(tmp_path, "{}", "run/run.json")
    write_file(tmp_path, f"time,vehicle,route,stop_id\n{EIGHT_AM},a,5,A\n", "run/etas/part.csv")
    result = read_archive(tmp_path)
    assert len(result.pings) == len(ROWS) and "results of a run" in result.notices


def test_duplicate_path_is_read_once(tmp_path):
    assert read_archive(write_file(tmp_path, format_csv()), tmp_path).archive.row_count == len(ROWS)


@pytest.mark.parametrize("years", [-19.6, 12])
def test_time_outlier_does_not_extend_archive_range(tmp_path, years):
    result = read_archive(write_file(tmp_path, format_csv([*ROWS, f"{EIGHT_AM + years * 31_557_600:.0f},bus1,5,1,2"])))
    assert result.reasons == [(602, "implausible_time")]
    assert (result.archive.start_time, result.archive.end_time) == (EIGHT_AM, EIGHT_AM + 3980)
    assert max(batch.stream_time for batch in result.batches) == EIGHT_AM + 3980


def test_second_period_is_not_an_outlier(tmp_path):
    later = [f"{EIGHT_AM + 31_557_600 + step},bus1,5,1,2" for step in range(5)]
    assert not read_archive(write_file(tmp_path, format_csv(ROWS + later))).rejected


def test_route_and_time_filters_count_excluded_rows(tmp_path):
    times = ["13 23:59:59", "14 00:00:00", "14 23:59:59", "15 00:00:00"]
    path = write_file(
        tmp_path, format_csv([f"2024-03-{time},a,{route},1,2" for time in times for route in ("M1", "M2")])
    )
    result = read_archive(path, timezone="Asia/Tokyo", routes=("m1",), start="2024-03-14", end="14.03.2024")
    assert result.column("row") == [4, 6] and result.archive.rejected_counts == {"filtered": 6}
    assert read_archive(path, start="2024-03-14 00:00", end="2024-03-14 12:00").column("row") == [4, 5]
    for options, message in [
        ({"routes": ("M3",)}, "leave none of the 8 rows"),
        ({"start": "soon"}, "--from soon is not a date"),
        ({"start": "2024-03-15", "end": "2024-03-13"}, "is not before"),
    ]:
        with pytest.raises(ConfigError, match=message):
            read_archive(path, **options)


def test_input_without_pings_reports_cause(tmp_path):
    with pytest.raises(ConfigError, match="holds no files"):
        read_archive(tmp_path)
    with pytest.raises(ConfigError, match="no such file"):
        read_archive(tmp_path / "absent.csv")
    with pytest.raises(DataError, match="1 are rejected as bad_time, such as row 2: 'noon,a"):
        read_archive(write_file(tmp_path, format_csv(["noon,a,5,1,2"])))
    with pytest.raises(DataError, match="Excel workbook"):
        read_archive(write_file(tmp_path, build_zip({"xl/workbook.xml": "<workbook/>"}), "pings.xlsx"))


def test_progress_increases_to_one(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 4000)
    updates = []
    with Archive([write_file(tmp_path, format_csv())], on_progress=lambda *step: updates.append(step)):
        assert updates == sorted(updates) and updates[-1] == (600, 1) and 0 < updates[0][1] < 0.5
