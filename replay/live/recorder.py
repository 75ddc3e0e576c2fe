"""Write a live feed's batches as a recording, one file per hour."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Self

import pyarrow as pa

from ...storage.directories import attach_path_to_errors
from ...storage.envelope import encode_table
from ...transit.errors import ConfigError
from ...transit.network.model import Network
from ...transit.network.serialization import serialize_network
from ...transit.pings import PING_SCHEMA, Batch
from ..feeds.recording import METADATA_TABLES, RECORDING_VERSION, VERSION_KEY

SUFFIX = ".arrows"
EPOCH_NAME = re.compile(r"epoch(\d+)-.*\.arrows")  # of files written after stream time has stepped back


class BatchRecorder:
    """Flushes each batch as it is written, and never modifies an existing file."""

    def __init__(self, directory: Path, timezone: str, network: Network | None = None) -> None:
        """`network` is the current network."""
        validate_record_directory(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._timezone, self._network_source_id = timezone, ""
        matches = (EPOCH_NAME.fullmatch(path.name) for path in directory.iterdir())
        self._epoch = max((int(match[1]) for match in matches if match), default=0)
        self._schema = PING_SCHEMA
        self._network_bytes = serialize_network(network) if network else b""
        self._file: IO[bytes] | None = None
        self._writer: pa.ipc.RecordBatchStreamWriter | None = None
        self._stream_time: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close_file()

    def set_network_source_id(self, network_source_id: str) -> None:
        """Set the id of the files that the network was built from. A change starts a new file, whose header has it."""
        if network_source_id != self._network_source_id:
            self._network_source_id = network_source_id
            self.close_file()

    def write_batch(self, batch: Batch) -> None:
        stream_time = batch.stream_time
        metadata: dict[str, str | bytes] = {"clock": repr(float(stream_time))}
        if batch.network is not None:
            self._network_bytes = serialize_network(batch.network)
            if batch.network.timezone != self._timezone:
                self._timezone = batch.network.timezone
                self.close_file()
        if self._stream_time is not None and stream_time < self._stream_time:
            self._epoch, self._stream_time = self._epoch + 1, None
        is_new_file = not self._file or self._stream_time is None or stream_time // 3600 != self._stream_time // 3600
        if is_new_file:
            self._start_file(stream_time)
        # Each file starts with the current network, so that it can be replayed alone.
        if self._network_bytes and (is_new_file or batch.network is not None):
            metadata["network"] = self._network_bytes
            metadata["after"] = repr(float(self._stream_time or stream_time - 0.0005))
        metadata |= {
            name: encode_table(table).tobytes() for name in METADATA_TABLES if len(table := getattr(batch, name))
        }
        columns = [column.combine_chunks() for column in batch.pings.columns]
        assert self._file and self._writer
        with attach_path_to_errors(self._file.name):
            self._writer.write_batch(pa.record_batch(columns, schema=self._schema), custom_metadata=metadata)
            self._file.flush()
        self._stream_time = stream_time

    def close_file(self) -> None:
        file, self._file = self._file, None
        if file and self._writer:
            with attach_path_to_errors(file.name), file:
                self._writer.close()

    def _start_file(self, stream_time: float) -> None:
        self.close_file()
        stem = f"{datetime.fromtimestamp(stream_time, UTC):%Y%m%dT%H%M%SZ}"
        stem = f"epoch{self._epoch:03}-{stem}" if self._epoch else stem
        metadata = {VERSION_KEY: RECORDING_VERSION, "timezone": self._timezone, "made_from": self._network_source_id}
        self._schema = PING_SCHEMA.with_metadata(metadata | {"epoch": str(self._epoch)})
        path, copy_number = self._directory / f"{stem}{SUFFIX}", 1
        while path.exists():
            path, copy_number = self._directory / f"{stem}_{copy_number}{SUFFIX}", copy_number + 1
        self._file = path.open("xb")
        options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
        self._writer = pa.ipc.new_stream(self._file, self._schema, options=options)


def validate_record_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise ConfigError(f"--record {directory} is a file; expected a directory")
