"""A ping archive: input files that are read once, and then replayed in receipt order any number of times."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ..storage.limits import MEBIBYTE
from ..storage.spool import TableSpool
from ..transit.arrow import pc
from ..transit.errors import ConfigError, DataError
from ..transit.network.model import Network
from ..transit.network.serialization import deserialize_network
from ..transit.pings import PING_SCHEMA, REJECTED_SCHEMA, Batch, build_table
from ..transit.rejection_rate import count_reasons
from ..transit.rejections import format_json_rows
from .epochs import RecordingEpoch, replay_epochs
from .feeds.recording import RecordingFile, apply_revisions
from .formats.conversion import ParsedPings
from .formats.window import AmbiguousDateOptionError
from .options import ReadOptions
from .ordering import DEFAULT_MEMORY_BYTES, PingSorter, get_received_ms
from .outliers import TimeCoverage, TimeSpan
from .ping_files import PingFile
from .reader import FileFormat, PingReader
from .receipts import ReceiptCorrector
from .tables.times import AmbiguousDateError

BATCH_ROWS = 50_000
NO_REJECTED_ROWS = REJECTED_SCHEMA.empty_table()


class Archive:
    """A context manager that reads and sorts the ping files at `paths` on entry."""

    def __init__(
        self,
        paths: Sequence[Path | str],
        options: ReadOptions | None = None,
        on_progress: Callable[[int, float], None] | None = None,
        memory_bytes: int = DEFAULT_MEMORY_BYTES,
        lenient: bool = False,
    ) -> None:
        """Configure the archive.

        `on_progress` receives the row count so far and the completed ratio, 0 to 1. With `lenient`, files that are not
        pings are skipped, and an archive with no usable row is not an error.
        """
        self.paths, self.options, self.on_progress = paths, options or ReadOptions(), on_progress
        self._memory_bytes, self._is_lenient = memory_bytes, lenient
        self._reset_state()

    def _reset_state(self) -> None:
        self.row_count = 0  # usable or not
        self.rejected_counts: Counter[str] = Counter()
        self.timezone = "UTC"
        self.has_zoneless_times = self.has_unknown_zone = False  # the latter if they were read as UTC
        self.notices: list[str] = []
        self.start_time, self.end_time = np.inf, -np.inf  # the first receipt time, and the last stream time
        self.formats: list[FileFormat] = []
        self.routes: list[str] = []
        self.network_source_id = ""  # identifies the files that a recording's network came from
        self._epochs: dict[int, RecordingEpoch] = defaultdict(RecordingEpoch)  # of recordings
        self._source_codes: dict[str, int] = {}
        self._outlier_spans: list[TimeSpan] = []
        self._sorter = PingSorter(self._memory_bytes)
        self._receipt_corrector = ReceiptCorrector(self._memory_bytes // 4)
        self._rejected_spool = TableSpool(32 * MEBIBYTE)

    def __enter__(self) -> Self:
        try:
            try:
                self._load_files(self.options)
            except (AmbiguousDateError, AmbiguousDateOptionError):
                if not (date_order := PingReader(self.paths, self.options).detect_date_order()):
                    raise
                self.__exit__()
                self._reset_state()
                self._load_files(replace(self.options, date_order=date_order))
            if not self.routes and not self._is_lenient:
                self._raise_no_pings_error()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._sorter.close()
        self._receipt_corrector.close()
        self._rejected_spool.close()

    @cached_property
    def network(self) -> Network | None:
        """The initial network of a recorded live run, or None for other inputs."""
        revisions = self._epochs[min(self._epochs)].revisions if self._epochs else []
        first_revision = min(revisions, key=lambda revision: revision.after_time, default=None)
        return first_revision and deserialize_network(first_revision.network)

    def spill_to_disk(self) -> None:
        """Move the sorted pings to disk, for a caller that makes many passes and needs the memory."""
        self._sorter.spill_to_disk()

    def iter_batches(self, size: int = BATCH_ROWS, include_networks: bool = False) -> Iterator[Batch]:
        """Yield batches of at most `size` pings.

        With `include_networks`, a recording's network revisions are attached at their original stream times.
        """
        epochs = [self._epochs[number] for number in sorted(self._epochs)] if include_networks else []
        if len(epochs) < 2:
            return apply_revisions(self._iter_epoch_batches(size, self.end_time), epochs[0].revisions if epochs else ())
        return replay_epochs(
            epochs, lambda epoch: self._iter_epoch_batches(size, min(epoch.end_time, self.end_time), epoch, epochs)
        )

    def _iter_epoch_batches(
        self, size: int, end_time: float, epoch: RecordingEpoch | None = None, epochs: Sequence[RecordingEpoch] = ()
    ) -> Iterator[Batch]:
        """Yield all pings, or those of `epoch`. Sources that belong to no epoch go with the first of `epochs`."""
        source_names = pa.array(list(self._source_codes), pa.string())
        is_first = epoch is None or epoch is epochs[0]
        is_included = np.array([is_first] * len(source_names), bool)
        for other_epoch in epochs:
            codes = [self._source_codes[name] for name in other_epoch.sources & self._source_codes.keys()]
            is_included[codes] = other_epoch is epoch
        rejected_tables = iter(self._rejected_spool if is_first else ())
        stream_time, outlier_tables = -np.inf, []
        for table in self._sorter:
            if epoch:
                table = table.filter(is_included[table["source"].to_numpy()])
            if self._outlier_spans:
                table = self._drop_outliers(table, source_names, outlier_tables)
            for offset in range(0, len(table), size):
                pings = table.slice(offset, size)
                columns = dict(zip(pings.column_names, pings.columns, strict=True))
                codes = pc.dictionary_encode(pings["source"].combine_chunks())
                columns["source"] = pa.DictionaryArray.from_arrays(codes.indices, source_names.take(codes.dictionary))
                stream_time = float(get_received_ms(pings)[-1] / 1000)
                yield Batch(build_table(PING_SCHEMA, columns), stream_time, next(rejected_tables, NO_REJECTED_ROWS))
        for table in chain(rejected_tables, outlier_tables, [NO_REJECTED_ROWS] if stream_time < end_time else []):
            yield Batch(PING_SCHEMA.empty_table(), max(end_time, stream_time), table)

    def _drop_outliers(self, pings: pa.Table, source_names: pa.Array, rejected_tables: list[pa.Table]) -> pa.Table:
        """Return `pings` without time outliers, which are appended to `rejected_tables`."""
        times_ms = get_received_ms(pings)
        is_outlier = np.logical_or.reduce([span.contains_times(times_ms) for span in self._outlier_spans])
        if not is_outlier.any():
            return pings
        outliers = pings.filter(is_outlier)
        columns = {
            "source": source_names.take(outliers["source"]),
            "row": outliers["row"],
            "reason": ["implausible_time"] * len(outliers),
            "record": format_json_rows(outliers.drop_columns(["source", "row"])),
        }
        rejected_tables.append(build_table(REJECTED_SCHEMA, columns))
        return pings.filter(~is_outlier)

    def _load_files(self, options: ReadOptions) -> None:
        reader = PingReader(self.paths, options, self._register_recording, self._is_lenient)
        coverage, routes, self.formats = TimeCoverage(), set(), reader.formats
        pending_rejected: list[pa.Table] = []
        for parsed in reader:
            self.row_count += len(parsed.pings) + len(parsed.rejected)
            if len(parsed.pings):
                pings = self._add_source_column(parsed)
                # A recording must replay as it ran, and a column named with --column is trusted.
                if not (isinstance(reader.current_file, RecordingFile) or "received" in options.columns):
                    pings = self._receipt_corrector.buffer_suspects(pings)
                self._add_pings(pings, coverage)
                routes.update(pc.unique(parsed.pings["route"]).to_pylist())
            if len(parsed.rejected):
                pending_rejected.append(parsed.rejected)
            if len(pending_rejected) > 500 or sum(map(len, pending_rejected)) >= BATCH_ROWS:
                self._flush_rejected(pending_rejected)
            if self.on_progress:
                self.on_progress(self.row_count, reader.progress_ratio)
        self._flush_rejected(pending_rejected)
        for pings in self._receipt_corrector.release_suspects():
            self._add_pings(pings, coverage)
        if self.on_progress:
            self.on_progress(self.row_count, 1.0)
        covered_spans, self._outlier_spans = coverage.classify_spans()
        self.rejected_counts += Counter(implausible_time=sum(span.ping_count for span in self._outlier_spans))
        if covered_spans:
            self.start_time = covered_spans[0].first_ms / 1000
            self.end_time = max(self.end_time, covered_spans[-1].last_ms / 1000)
        self.routes, self.timezone, self.notices = sorted(routes), reader.timezone or "UTC", reader.notices
        self.has_zoneless_times = reader.has_zoneless_times
        self.has_unknown_zone = reader.has_zoneless_times and not reader.timezone
        if corrected_count := self._receipt_corrector.corrected_count:
            self.notices.append(
                f"the time of receipt of {corrected_count:,} pings contradicts the fleet's fixes;"
                " the time of each fix was used instead"
            )
        if self.rejected_counts["bad_encoding"]:
            self.notices.append("some rows are not in the encoding of the rest; if it is wrong, pass --encoding")

    def _add_source_column(self, parsed: ParsedPings) -> pa.Table:
        code = self._source_codes.setdefault(parsed.source, len(self._source_codes))
        return parsed.pings.append_column("source", pa.array(np.full(len(parsed.pings), code, np.int32)))

    def _add_pings(self, pings: pa.Table, coverage: TimeCoverage) -> None:
        if len(pings):
            self._sorter.add_pings(pings)
            coverage.add_times(get_received_ms(pings))

    def _flush_rejected(self, tables: list[pa.Table]) -> None:
        table = pa.concat_tables([NO_REJECTED_ROWS, *tables]).combine_chunks()
        tables.clear()
        self.rejected_counts.update(count_reasons(table))
        self._rejected_spool.append_blocks(table, 4 * BATCH_ROWS)

    def _register_recording(self, file: PingFile) -> None:
        if isinstance(file, RecordingFile):
            self.network_source_id = file.network_source_id
            self._epochs[file.epoch].add_file(file)
            if not self.options.end:
                self.end_time = max(self.end_time, file.stream_time)

    def _raise_no_pings_error(self) -> None:
        names = ", ".join(map(str, self.paths[:3])) + (" and the rest" if len(self.paths) > 3 else "")
        if not self.row_count:
            raise DataError(f"{names} holds no pings")
        reason = self.rejected_counts.most_common(1)[0][0]
        if reason == "filtered":
            raise ConfigError(
                f"--route, --from and --to leave none of the {self.row_count:,} rows of {names};"
                " unbunch inspect shows its routes and dates"
            )
        tables = (table.filter(pc.equal(table["reason"], reason)) for table in self._rejected_spool)
        rows = next(filter(len, tables))
        example = rows.slice(0, 1).to_pylist()[0]
        raise DataError(
            f"no row of {names} is a usable ping: {self.rejected_counts[reason]:,} are rejected as {reason},"
            f" such as row {example['row']}: {(example['record'] or '')[:160]!r}"
        )
