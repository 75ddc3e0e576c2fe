"""Writes one table as a directory of Parquet part files, each of which appears atomically."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .directories import attach_path_to_errors, write_file_atomically

ROW_GROUP_SIZE = 500_000
MAX_BUFFERED_TABLES = 1000
SCHEMA_PART = "part-000000-schema.parquet"  # sorts before every numbered part


class ParquetPartWriter:
    """Buffers rows into row groups, and appends them to a hidden file until `finish_part`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._buffered_tables: list[pa.Table] = []
        self._buffered_row_count = 0
        self._writer: pq.ParquetWriter | None = None
        self._schema: pa.Schema | None = None
        # From the highest part number, since the user may have moved a long run's old parts away.
        self.part_count = max((int(part.stem[5:]) + 1 for part in directory.glob("part-*[0-9].parquet")), default=0)

    @property
    def _pending_path(self) -> Path:
        return self._directory / ".part"  # Parquet readers skip hidden files

    def append_rows(self, table: pa.Table) -> None:
        if (self._buffered_tables or self._writer) and table.schema != self._schema:
            self.finish_part()  # the network's time zone has changed
        if self._schema is None:
            self._publish_added_columns(table.schema)
        self._schema = table.schema
        if len(table):
            self._buffered_tables.append(table)
            self._buffered_row_count += len(table)
        if self._buffered_row_count >= ROW_GROUP_SIZE or len(self._buffered_tables) >= MAX_BUFFERED_TABLES:
            self._write_row_group()

    def finish_part(self) -> None:
        """Make all appended rows readable. A table with no rows gets one empty part, which stores its schema."""
        if self._buffered_tables or (self._schema is not None and not self._writer and not self.part_count):
            self._write_row_group()
        if self._writer:
            with attach_path_to_errors(self._directory), self._pending_path.open("rb") as file:
                self._writer.close()
                self._writer = None
                os.fsync(file.fileno())
            self._pending_path.rename(self._get_part_path(self.part_count))
            self.part_count += 1

    def truncate_parts(self, part_count: int) -> None:
        """Delete all but the first `part_count` parts."""
        while self.part_count > part_count:
            self.part_count -= 1
            self._get_part_path(self.part_count).unlink(missing_ok=True)

    def _publish_added_columns(self, schema: pa.Schema) -> None:
        """If the first part lacks a column of `schema`, put an empty part with `schema` before it.

        Readers take the columns from the first part. Rewriting months of parts would delay a live run's restart.
        """
        first_part = min(self._directory.glob("part-*.parquet"), default=None)
        with attach_path_to_errors(self._directory):
            if first_part and set(schema.names) - set(pq.read_schema(first_part).names):
                pq.write_table(schema.empty_table(), content := pa.BufferOutputStream())
                write_file_atomically(self._directory / SCHEMA_PART, content.getvalue().to_pybytes())

    def _get_part_path(self, number: int) -> Path:
        return self._directory / f"part-{number:06}.parquet"

    def _write_row_group(self) -> None:
        assert self._schema is not None
        tables = self._buffered_tables
        rows = pa.concat_tables(tables).unify_dictionaries() if tables else self._schema.empty_table()
        self._buffered_tables, self._buffered_row_count = [], 0
        with attach_path_to_errors(self._directory):
            if self._writer is None:
                self._directory.mkdir(exist_ok=True)
                self._writer = _open_writer(self._pending_path, self._schema)
            self._writer.write_table(rows, row_group_size=4 * ROW_GROUP_SIZE)


def _open_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Delta encoding suits timestamps and integers. The default, dictionary encoding, is several times slower.
    delta_columns = [f.name for f in schema if pa.types.is_timestamp(f.type) or pa.types.is_integer(f.type)]
    text_columns = [f.name for f in schema if f.type == pa.string() or pa.types.is_dictionary(f.type)]
    options: dict[str, Any] = {
        "use_dictionary": text_columns,
        "column_encoding": dict.fromkeys(delta_columns, "DELTA_BINARY_PACKED"),
        "write_statistics": ["time", "arrival"],
        "write_batch_size": 65_536,
    }
    return pq.ParquetWriter(path, schema, **options)
