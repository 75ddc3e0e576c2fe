"""A list of tables that spills to an unlinked temporary file, which no crash can leave behind."""

import io
import tempfile
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from .directories import attach_path_to_errors, close_temporary_file


class TableSpool:
    """Holds tables in memory up to `memory_bytes`, and the rest on disk."""

    def __init__(self, memory_bytes: int) -> None:
        self._remaining_bytes = memory_bytes
        self._blocks: list[pa.Table | tuple[int, int]] = []  # a block, or its byte offset and length in the file
        self._file: IO[bytes] | None = None

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator[pa.Table]:
        return (self[index] for index in range(len(self)))

    def append_blocks(self, table: pa.Table, block_rows: int) -> None:
        """Append `table` in blocks of `block_rows`. They reference its buffers, so all stay in memory or none does."""
        self._remaining_bytes -= table.nbytes
        for offset in range(0, len(table), block_rows):
            block = table.slice(offset, block_rows)
            self._blocks.append(block if self._remaining_bytes >= 0 else self._write_block(block))

    def __getitem__(self, index: int) -> pa.Table:
        entry = self._blocks[index]
        if not isinstance(entry, tuple):
            return entry
        assert self._file
        offset, byte_count = entry
        self._file.seek(offset)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(self._file.read(byte_count), options=options).read_all()

    def close(self) -> None:
        self._blocks.clear()
        if self._file:
            close_temporary_file(self._file)

    def _write_block(self, table: pa.Table) -> tuple[int, int]:
        """Append `table` to the file, and return its byte offset and length."""
        self._file = self._file or tempfile.TemporaryFile(prefix="unbunch-")  # noqa: SIM115
        start = self._file.seek(0, io.SEEK_END)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with attach_path_to_errors(tempfile.gettempdir()):
            with pa.ipc.new_stream(self._file, table.schema, options=options) as writer:
                writer.write_table(table)
            self._file.flush()
        return start, self._file.tell() - start
