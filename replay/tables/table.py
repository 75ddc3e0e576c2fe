"""Opens a table in any supported format, and matches its columns to the requested fields."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...transit.errors import ConfigError, DataError
from ..options import ReadOptions
from ..sources import Source, list_files, open_sources
from .chunks import TableFile
from .decoding import SAMPLE_BYTES, detect_encoding, get_codec_name
from .delimited import DelimitedFile
from .headers import HeaderAliases, format_names, match_headers
from .json_lines import JsonTableFile, convert_geojson_points
from .lines import LEADING_COMMENTS
from .rows import FieldRows, ParseContext

PERSONAL_DATA_HEADER = re.compile(r"driver|badge|employee|司机|驾驶员", re.IGNORECASE)


class NotATableError(DataError):
    """A file that is empty or binary."""


class TableReader:
    """A table file whose columns are matched to `fields`."""

    def __init__(
        self,
        source: Source,
        fields: HeaderAliases,
        options: ReadOptions,
        overrides: Mapping[str, str] | None = None,
        row_type: type[FieldRows] = FieldRows,
    ) -> None:
        """Open `source`. `overrides` maps a field to the header or column number that the user gave.

        `row_type` parses the cells: pass TypedRows for a file that follows a specification.
        """
        overrides = overrides or {}
        self.name, self._row_type = source.name, row_type
        self.encoding: str | None = None
        self.file = self._open_file(source, fields, options, overrides)
        self.headers = self.file.headers
        self.column_indexes = match_headers(self.headers, fields, overrides)
        self.columns = {field: self.headers[index] for field, index in self.column_indexes.items()}
        self.context = ParseContext(
            self.name, options, self.columns, self.file.decimal_mark, iter_column=self._iter_column
        )

    def assign_column(self, field: str, header: str) -> None:
        """Map `field` to the column `header`, if neither is mapped yet."""
        index = match_headers(self.headers, {field: [header]}, {}).get(field)
        if field not in self.column_indexes and index is not None and index not in self.column_indexes.values():
            self.column_indexes[field], self.columns[field] = index, self.headers[index]

    def remove_field(self, field: str) -> None:
        del self.column_indexes[field], self.columns[field]

    def read_first_chunk(self, *fields: str) -> list[pa.Array]:
        """Return the cells of `fields` in the first chunk."""
        chunk = next(self.file.iter_chunks([self.column_indexes[field] for field in fields]), None)
        return list(chunk.columns) if chunk else [pa.array([], pa.string()) for _ in fields]

    def require_fields(self, *fields: str) -> None:
        if missing_fields := [field for field in fields if field not in self.columns]:
            raise DataError(
                f"{self.name} has no {' or '.join(missing_fields)} column; it has {format_names(self.headers)}"
            )

    def iter_rows(self) -> Iterator[FieldRows]:
        # Rejected rows store their source line, so lines are dropped if they may identify a driver.
        has_personal_data = any(PERSONAL_DATA_HEADER.search(header) for header in self.headers) or any(
            "operator" in header.lower() and header not in self.columns.values() for header in self.headers
        )
        for chunk in self.file.iter_chunks(list(self.column_indexes.values())):
            yield self._row_type(
                dict(zip(self.column_indexes, chunk.columns, strict=True)),
                chunk.row_numbers,
                self.context,
                None if has_personal_data else chunk.get_lines,
                dict.fromkeys(chunk.malformed_lines) if has_personal_data else chunk.malformed_lines,
            )

    def _iter_column(self, field: str) -> Iterator[pa.Array]:
        return (chunk.columns[0] for chunk in self.file.iter_chunks([self.column_indexes[field]]))

    def _open_file(
        self, source: Source, fields: HeaderAliases, options: ReadOptions, overrides: Mapping[str, str]
    ) -> TableFile:
        head = source.read_head(SAMPLE_BYTES)
        if head.startswith(b"PAR1"):
            from .parquet import ParquetTableFile  # slow to import

            return ParquetTableFile(source)
        if options.encoding:
            encoding = get_codec_name(options.encoding)
        else:  # --encoding does not apply to GTFS, so it cannot be asked for
            encoding = detect_encoding(self.name, head, allow_guess=self._row_type.is_typed)
        self.encoding = encoding
        sample = head.decode(encoding or "latin-1", "replace").removeprefix("\ufeff")
        if encoding is None or len(re.findall(r"[\0-\b\x0e-\x1a]", sample[:24])) > 3:
            raise NotATableError(f"{self.name} is binary, or text in an encoding that --encoding must name")
        if not sample.strip():
            raise NotATableError(f"{self.name} is empty")
        if sample.lstrip().startswith("{") and re.search(r'"features"\s*:\s*\[', sample):
            return JsonTableFile(convert_geojson_points(source, encoding), "utf-8", is_array=False)
        if re.match(LEADING_COMMENTS + r"(\[\s*)?\{", sample):
            return JsonTableFile(source, encoding, is_array=sample.lstrip()[0] == "[")
        named_overrides = {field: header for field, header in overrides.items() if not header.isdecimal()}
        match_fields = partial(match_headers, fields=fields, overrides=named_overrides)
        return DelimitedFile(source, encoding, sample, lambda cells: len(match_fields(cells)), self._row_type.is_typed)


def validate_column_counts(rows: FieldRows) -> None:
    """Raise DataError for the first line of `rows` that does not have one cell for each header."""
    if rows.malformed_lines:
        line_number, line = min(rows.malformed_lines.items())
        location = f"{rows.context.source_name}, line {line_number}" + (f": {line[:80]!r}" if line else "")
        raise DataError(f"{location} has a different number of columns from the header")


def read_table(
    source: Source | Path, fields: HeaderAliases, options: ReadOptions, required: Sequence[str] = ()
) -> FieldRows:
    """Read all rows of a small table, such as a stop list. The caller must call `validate_column_counts`."""
    if not isinstance(source, Source):
        if source.is_dir():
            raise ConfigError(f"{source} is a directory; expected a table file")
        with closing(open_sources(next(iter(list_files([source]))))) as sources:
            for member in sources:
                return read_table(member, fields, options, required)
        raise DataError(f"{source} holds no files")
    if source.truncation_error:
        raise DataError(f"{source.name} is damaged: {source.truncation_error}")
    table = TableReader(source, fields, options)
    table.require_fields(*required)
    if not table.columns:
        table.require_fields(*list(fields)[:3])
    chunks = list(table.iter_rows())
    if not chunks:
        raise DataError(f"{source.name} has no rows")
    if len(chunks) == 1:
        return chunks[0]
    return FieldRows(
        {field: pa.concat_arrays([rows.read_text(field) for rows in chunks]) for field in table.columns},
        np.concatenate([rows.row_numbers for rows in chunks]),
        table.context,
        malformed_lines={row: line for rows in chunks for row, line in rows.malformed_lines.items()},
    )
