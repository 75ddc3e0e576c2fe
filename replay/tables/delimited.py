"""Delimited text with any common separator, title lines above the header, and empty or ragged rows."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ...storage import limits
from ...transit.arrow import pc
from ..sources import Source
from .cells import NULL_VALUES, convert_mask, detect_decimal_mark
from .chunks import ColumnChunk
from .lines import is_comment_line, iter_line_blocks

SEPARATORS = {",": "CSV", ";": "CSV (semicolons)", "\t": "TSV", "|": "CSV (bars)"}
MAX_TITLE_LINES = 30
SAMPLE_ROWS = 50  # below the header, from which the decimal mark is detected
MIN_CERTAIN_HEADER_FIELDS = 4  # no title line matches this many fields
MAX_CELL_LINES = 20  # a quote that stays open for longer is treated as unmatched


class DelimitedFile:
    def __init__(
        self, source: Source, encoding: str, sample: str, count_fields: Callable[[list[str]], int], is_typed: bool
    ) -> None:
        """Detect the separator, the header line and the decimal mark from `sample`.

        `count_fields` returns how many fields a line would match if it were the header. If `is_typed`, only an empty
        cell is null, and a row may omit its trailing empty cells.
        """
        self.source, self.encoding, self._is_typed = source, encoding, is_typed
        line_count = MAX_TITLE_LINES + SAMPLE_ROWS
        lines = re.split(r"\r\n?|\n", sample, maxsplit=line_count)[:line_count]
        field_count, header_index, self.separator = _detect_header(lines[:MAX_TITLE_LINES], count_fields)
        self.format = SEPARATORS[self.separator]
        self.headers = [cell.strip() for cell in _split_line(lines[header_index], self.separator)]
        column_count = len(self.headers)
        limits.check_column_count(source.name, column_count)
        self.skipped_line_count = header_index + 1
        if not field_count and any(re.search(r"\d[.:]\d\d", cell) for cell in self.headers):
            self.headers = [str(index + 1) for index in range(column_count)]  # there is no header
            self.skipped_line_count -= 1
        rows = [_split_line(line, self.separator) for line in lines[self.skipped_line_count :][:SAMPLE_ROWS]]
        # Some programs end every row but the header with a separator.
        non_empty_rows = [row for row in rows[:-1] or rows if any(row)]
        if non_empty_rows and all(row[column_count:] == [""] for row in non_empty_rows):
            self.headers.append("")
        self.decimal_mark = detect_decimal_mark(cell for row in rows for cell in row)

    def iter_chunks(self, column_indexes: Sequence[int]) -> Iterator[ColumnChunk]:
        first_line = 1
        for text in iter_line_blocks(self.source, self.encoding):
            if first_line <= self.skipped_line_count:
                *skipped_lines, text = text.split("\n", self.skipped_line_count + 1 - first_line)
                first_line += len(skipped_lines)
            if line_count := text.count("\n"):
                yield self._parse_chunk(text, first_line, line_count, column_indexes)
                first_line += line_count

    def _parse_chunk(self, text: str, first_line: int, line_count: int, column_indexes: Sequence[int]) -> ColumnChunk:
        ragged_rows: list[int] = []
        table = self._read_csv(text, column_indexes, ragged_rows)
        malformed_lines: dict[int, str] = {}
        if ragged_rows or table is None or len(table) != line_count:
            lines = text.split("\n")[:-1]
            # Only if each line gave one row, and no quote is open at the end, are `ragged_rows` line indexes.
            is_aligned = table is not None and len(table) + len(ragged_rows) == line_count
            is_aligned = is_aligned and line_count - 1 not in ragged_rows
            for index in ragged_rows if is_aligned else range(line_count):
                if not self._repair_line(lines, index):
                    malformed_lines[first_line + index], lines[index] = lines[index], ""
            table = self._read_csv("\n".join(lines) + "\n", column_indexes, [])
            assert table is not None
        columns = [table[str(index)].combine_chunks() for index in column_indexes]
        row_numbers = np.arange(first_line, first_line + line_count)
        is_dropped = np.logical_and.reduce([convert_mask(column.is_null()) for column in columns])
        first_header, last_header = self.headers[column_indexes[0]], self.headers[column_indexes[-1]]
        if first_header != str(column_indexes[0] + 1):
            # Concatenated files repeat their header.
            for index in np.flatnonzero(convert_mask(pc.equal(columns[0], first_header))):
                is_dropped[index] |= (columns[-1][index].as_py() or "").strip() == last_header
        if is_dropped.any():
            columns, row_numbers = [column.filter(~is_dropped) for column in columns], row_numbers[~is_dropped]
        return ColumnChunk(columns, row_numbers, partial(_get_lines, text, first_line), malformed_lines)

    def _read_csv(self, text: str, column_indexes: Sequence[int], ragged_rows: list[int]) -> pa.Table | None:
        """Parse `text`, or return None. Append the index of each row with a wrong cell count to `ragged_rows`."""

        def skip_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            ragged_rows.append(row.number - 1)
            return "skip"

        content = text.encode()
        names = [str(index) for index in range(len(self.headers))]
        selected_names = [names[index] for index in sorted(set(column_indexes))]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, ignore_empty_lines=False, invalid_row_handler=skip_ragged_row
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(selected_names, pa.string()),
                    include_columns=selected_names,
                    null_values=[""] if self._is_typed else NULL_VALUES,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _repair_line(self, lines: list[str], index: int) -> bool:
        """Rewrite `lines[index]` to have one cell for each header, and return whether that was unambiguous."""
        line, column_count = lines[index], len(self.headers)
        if '"' not in line and line.count(self.separator) == column_count - 1:
            return True
        end = index + 1
        while line.count('"') % 2 and end < min(index + MAX_CELL_LINES, len(lines)):
            if lines[end].count(self.separator) >= column_count - 1 and line.count(self.separator) >= column_count - 1:
                break  # two complete rows, so the quote is unmatched
            line, end = f"{line} {lines[end]}", end + 1
        if line.count('"') % 2:
            line, end = lines[index], index + 1
        cells = _split_line(line, self.separator)
        if not any(cell.strip() for cell in cells) or is_comment_line(line):
            lines[index] = ""
            return True
        if len(cells) > column_count:  # a name with an unquoted separator in its brackets
            bracketed = rf"\([^(){self.separator}]*[{self.separator}][^(){self.separator}]*\)"
            escaped = re.sub(bracketed, lambda brackets: brackets[0].replace(self.separator, "\0"), line)
            cells = [cell.replace("\0", self.separator) for cell in _split_line(escaped, self.separator)]
        if len(cells) < column_count and (self._is_typed or not any(self.headers[len(cells) :])):
            cells += [""] * (column_count - len(cells))
        if len(cells) != column_count:
            return False
        quoted = self.separator.join('"' + cell.replace('"', '""') + '"' for cell in cells)
        lines[index:end] = [quoted] + [""] * (end - index - 1)
        return True


def _detect_header(lines: list[str], count_fields: Callable[[list[str]], int]) -> tuple[int, int, str]:
    """Return the field count, line index and separator of the first line with the most fields, then the most cells."""
    candidates = []
    for index, line in enumerate(lines):
        for separator in [mark for mark in SEPARATORS if mark in line] or [","]:
            if any(cells := _split_line(line, separator)):
                candidates.append((count_fields(cells[: limits.MAX_TABLE_COLUMNS]), len(cells), -index, separator))
        if candidates and max(candidates)[0] >= MIN_CERTAIN_HEADER_FIELDS:
            break
    field_count, _, negated_index, separator = max(candidates, default=(0, 0, 0, ","))
    return field_count, -negated_index, separator


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _get_lines(text: str, first_line: int, row_numbers: np.ndarray) -> pa.Array:
    return pc.split_pattern(pa.array([text]), "\n").values.take(row_numbers - first_line)
