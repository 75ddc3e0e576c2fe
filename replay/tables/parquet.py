"""Parquet files as tables, with struct columns flattened."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ...storage.limits import check_document_size, check_expansion
from ...transit.arrow import pc
from ...transit.errors import DataError
from ..sources import Source
from .chunks import ColumnChunk

CHUNK_ROWS = 1 << 17
CELL_BYTES = 8  # of a number, or of a string's offset and index


class ParquetTableFile:
    format = "Parquet"
    decimal_mark: str | None = "."

    def __init__(self, source: Source) -> None:
        self.source = source
        try:
            schema = _flatten_structs(pq.ParquetFile(source.stream).schema_arrow.empty_table()).schema
        except (pa.ArrowException, OSError) as error:
            raise self._build_corruption_error(error) from None
        self.columns = [column for column in schema if not pa.types.is_nested(column.type)]
        self.headers = [column.name for column in self.columns]

    def iter_chunks(self, column_indexes: Sequence[int]) -> Iterator[ColumnChunk]:
        selected_columns = [self.columns[index] for index in column_indexes]
        names = list(dict.fromkeys(column.name for column in selected_columns))
        text_columns = [column.name for column in selected_columns if column.type in (pa.string(), pa.large_string())]
        first_row, text_bytes = 1, 0
        file_bytes = self.source.stream.seek(0, io.SEEK_END)
        try:
            file = pq.ParquetFile(self.source.stream, read_dictionary=text_columns, pre_buffer=False)
            cell_bytes = CELL_BYTES * len(selected_columns) * file.metadata.num_rows
            check_expansion(self.source.name, file_bytes, cell_bytes)
            for batch in file.iter_batches(CHUNK_ROWS, columns=names, use_threads=False):
                table = _flatten_structs(pa.table(batch))
                chunk_bytes = sum(_count_text_bytes(table[name]) for name in text_columns)
                text_bytes += chunk_bytes
                check_expansion(self.source.name, file_bytes, cell_bytes + text_bytes)
                check_document_size(f"the text of {len(table):,} rows of {self.source.name}", chunk_bytes)
                row_numbers = np.arange(first_row, first_row + len(table))
                yield ColumnChunk([table[column.name].combine_chunks() for column in selected_columns], row_numbers)
                first_row += len(table)
        except (pa.ArrowException, OSError) as error:
            raise self._build_corruption_error(error) from None

    def _build_corruption_error(self, error: Exception) -> DataError:
        return DataError(f"{self.source.name} is a damaged Parquet file: {' '.join(str(error).split())}")


def _count_text_bytes(column: pa.ChunkedArray) -> int:
    """Return the size that a dictionary-encoded `column` has once it is decoded."""
    lengths = (pc.binary_length(chunk.dictionary).take(chunk.indices) for chunk in column.chunks)
    return sum(pc.sum(chunk_lengths).as_py() or 0 for chunk_lengths in lengths)


def _flatten_structs(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(data_type) for data_type in table.schema.types):
        table = table.flatten()
    return table
