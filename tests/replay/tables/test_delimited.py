import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.feeds import CSV_HEADER, EIGHT_AM, read_archive, write_file
from unbunch.replay.options import ReadOptions
from unbunch.replay.sources import Source
from unbunch.replay.tables import lines, table
from unbunch.replay.tables.table import TableReader
from unbunch.transit.errors import ConfigError, DataError

REFERENCE_CSV = """time,vehicle,route,lat,lon,next_stop,distance_to_stop
2024-03-14 08:00:00,007,5,48.8712,-2.3319,Opéra,1234.5
2024-03-14 08:00:30,007,5,48.8721,-2.3325,Gare du Nord,80.25
"""
SEMICOLONS = REFERENCE_CSV.replace(",", ";")
VARIANTS = {
    "semicolons": SEMICOLONS,
    "tabs": REFERENCE_CSV.replace(",", "\t"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands commas": REFERENCE_CSV.replace("1234.5", '"1,234.5"'),
    "thousands spaces": REFERENCE_CSV.replace("1234.5", "1\xa0234.5"),
    "typographic minus": REFERENCE_CSV.replace(",-", ",−"),
    "degrees west": REFERENCE_CSV.replace("-2.3319", "2.3319°W"),
    "capitals": REFERENCE_CSV.replace("time,vehicle", "TIME,Vehicle ID").replace("lat,", "Latitude (deg),"),
    "spaces after commas": REFERENCE_CSV.replace(",", ", "),
    "title": "Fleet export, March\n\n" + REFERENCE_CSV,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "empty rows": REFERENCE_CSV.replace("\n", "\n\n,,,,,,\n  \n"),
    "windows": REFERENCE_CSV.replace("\n", "\r\n"),
    "old mac": REFERENCE_CSV.replace("\n", "\r"),
    "no last line end": REFERENCE_CSV.rstrip(),
    "comma after every row": REFERENCE_CSV.replace("5\n", "5,\n"),
    "joined files": REFERENCE_CSV.replace(
        "\n2024-03-14 08:00:30", f"\n{REFERENCE_CSV.split()[0]}\n2024-03-14 08:00:30"
    ),
    "ids as floats": REFERENCE_CSV.replace(",5,", ",5.0,"),
    "ids kept from excel": REFERENCE_CSV.replace(",007,", ',"=""007""",'),
    "decomposed accent": REFERENCE_CSV.replace("é", "e\u0301"),
    "line break in a name": REFERENCE_CSV.replace("Gare du Nord", '"Gare du\nNord"'),
    "bom": b"\xef\xbb\xbf" + REFERENCE_CSV.encode(),
    "utf-16": REFERENCE_CSV.replace(",", "\t").encode("utf-16"),
    "utf-16, big-endian": b"\xfe\xff" + REFERENCE_CSV.encode("utf-16-be"),
    "windows-1252": REFERENCE_CSV.encode("cp1252"),
}


def test_reference_csv_is_parsed(tmp_path):
    first = read_archive(write_file(tmp_path, REFERENCE_CSV)).pings[0]
    assert (first["time"], first["vehicle"], first["lon"]) == (EIGHT_AM, "007", -2.3319)
    assert (first["next_stop"], first["distance_to_stop"], first["row"]) == ("Opéra", 1234.5, 2)


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variant_equals_reference(tmp_path, variant):
    result = read_archive(write_file(tmp_path, VARIANTS[variant]))
    assert result.content == read_archive(write_file(tmp_path, REFERENCE_CSV, "clean.csv")).content
    assert not result.rejected


def test_typographic_punctuation_is_normalized(tmp_path):
    text = REFERENCE_CSV.replace("Opéra", "King\u2019s Cross \u2013 N").replace("Gare du Nord", "King's Cross - N")
    assert read_archive(write_file(tmp_path, text)).column("next_stop") == ["King's Cross - N"] * 2


def test_unquoted_comma_in_brackets_is_repaired(tmp_path):
    result = read_archive(write_file(tmp_path, REFERENCE_CSV.replace("Opéra", "Depot (non-public,for GEO)")))
    assert result.column("next_stop") == ["Depot (non-public,for GEO)", "Gare du Nord"]
    assert result.column("distance_to_stop") == [1234.5, 80.25]


@pytest.mark.parametrize("malformed_cells", ["Opéra,Sud,1234.5", '"Opéra,1234.5', "Opéra"])
def test_malformed_line_rejects_only_its_row(tmp_path, malformed_cells):
    text = REFERENCE_CSV.replace("Opéra,1234.5", malformed_cells)
    result = read_archive(write_file(tmp_path, text))
    assert result.reasons == [(2, "malformed")]
    assert result.rejected[0]["record"] == text.split("\n")[1]
    assert result.column("row") == [3]


def test_encoding_change_after_sample_produces_notice(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "SAMPLE_BYTES", 100)
    rows = [f"{EIGHT_AM + index:.0f},a,5,{stop}" for index, stop in enumerate(["A"] * 30 + ["六里桥南"])]
    result = read_archive(write_file(tmp_path, "\n".join(["time,vehicle,route,next_stop", *rows]), encoding="gbk"))
    assert result.reasons == [(32, "bad_encoding")] and "--encoding" in result.notices


@pytest.mark.parametrize("sample_bytes", range(300, 306))
def test_a_sample_that_ends_inside_a_character_is_still_utf_8(tmp_path, monkeypatch, sample_bytes):
    monkeypatch.setattr(table, "SAMPLE_BYTES", sample_bytes)
    rows = [f"{EIGHT_AM + index:.0f},a,5,六里桥南站" for index in range(30)]
    path = write_file(tmp_path, "\n".join(["time,vehicle,route,next_stop", *rows]))
    assert set(read_archive(path).column("next_stop")) == {"六里桥南站"}


@pytest.mark.parametrize(("name", "encoding"), [("K1线", "gbk"), ("Арбат", "cp1251"), ("Łódź", "cp1250")])
def test_ambiguous_encoding_requires_option(tmp_path, name, encoding):
    rows = [f"{EIGHT_AM + index:.0f},a,5,{name}" for index in range(200)]
    path = write_file(tmp_path, "\n".join(["time,vehicle,route,next_stop", *rows]), encoding=encoding)
    write_file(tmp_path, REFERENCE_CSV, "another day.csv")
    with pytest.raises(DataError, match="--encoding"):
        read_archive(tmp_path)
    assert set(read_archive(path, encoding=encoding).column("next_stop")) == {name}


@pytest.mark.parametrize("name", ["火车站", "人民广场", "上行", "K1线", "蒙A12345", "东"])
def test_one_chinese_name_among_english_ones_is_never_read_as_windows_1252(tmp_path, name):
    rows = [f"{EIGHT_AM + index:.0f},a,5,{name if index == 100 else 'Main St'}" for index in range(200)]
    path = write_file(tmp_path, "\n".join(["time,vehicle,route,next_stop", *rows]), encoding="gbk")
    with pytest.raises(DataError, match="--encoding"):
        read_archive(path)
    assert read_archive(path, encoding="gbk").column("next_stop")[100] == name


@pytest.mark.parametrize(
    ("name", "encoding"),
    [(name, "gbk") for name in ("人民广场", "新华广场火车站")]
    + [(name, "cp1252") for name in ("Linköping", "Größe", "São João", "Île")],
)
def test_the_encoding_of_names_is_detected(tmp_path, name, encoding):
    rows = [f"{EIGHT_AM + index:.0f},a,5,{name}" for index in range(200)]
    path = write_file(tmp_path, "\n".join(["time,vehicle,route,next_stop", *rows]), encoding=encoding)
    assert read_archive(path).column("next_stop")[100] == name


def test_encoding_option_overrides_detection(tmp_path):
    path = write_file(tmp_path, REFERENCE_CSV.replace("Opéra", "Арбат"), encoding="cp1251")
    assert read_archive(path, encoding="cp1251").column("next_stop")[0] == "Арбат"
    wrong = read_archive(path, encoding="utf-8")
    assert wrong.reasons == [(2, "bad_encoding")] and "--encoding" in wrong.notices
    with pytest.raises(ConfigError, match="klingon is not a known encoding"):
        read_archive(path, encoding="klingon")


def test_ambiguous_comma_requires_decimal_mark_option(tmp_path):
    path = write_file(tmp_path, f"time;vehicle;route;next_stop;distance_to_stop\n{EIGHT_AM:.0f};a;5;A;1,234\n")
    with pytest.raises(DataError, match=r"column distance_to_stop, line 2: '1,234'.*--decimal-mark"):
        read_archive(path)
    assert read_archive(path, decimal_mark=".").column("distance_to_stop") == [1234]
    assert read_archive(path, decimal_mark=",").column("distance_to_stop") == [pytest.approx(1.234)]


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"column vehicle, line 3: '1.38001E\+11': a spreadsheet has rounded"):
        read_archive(write_file(tmp_path, f"{CSV_HEADER}\n{EIGHT_AM},7,5,1,2\n{EIGHT_AM},1.38001E+11,5,1,2\n"))


WORDS = st.text("ab,;\t\"' é上(", min_size=1, max_size=6).map(lambda word: f"x{word}x")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-16", "gbk"]),
    st.integers(16, 300),
)
def test_csv_writer_output_round_trips_at_any_block_size(rows, separator, line_terminator, encoding, block_bytes):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_terminator).writerows([("one", "two", "three"), *rows])
    source = Source.from_bytes("rows", text.getvalue().encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        chunks = list(TableReader(source, {"one": [], "three": []}, ReadOptions(encoding=encoding)).iter_rows())
    assert [cell for chunk in chunks for cell in chunk.read_text("three").to_pylist()] == [row[2] for row in rows]
    assert [row for chunk in chunks for row in chunk.row_numbers] == list(range(2, len(rows) + 2))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text('a1,"\0 .#', max_size=9), max_size=6))
def test_malformed_lines_do_not_affect_adjacent_rows(malformed_lines):
    text = "\n".join(["one,two,three", "first,b,c", *malformed_lines, "last,b,c"])
    (rows,) = TableReader(
        Source.from_bytes("rows", text.encode()), {"one": [], "two": []}, ReadOptions(encoding="utf-8")
    ).iter_rows()
    cells = rows.read_text("one").to_pylist()
    assert (cells[0], cells[-1], rows.row_numbers[-1]) == ("first", "last", len(malformed_lines) + 3)
