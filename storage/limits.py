"""Input size limits, each set well above the largest real feed."""

from ..transit.errors import DataError

MEBIBYTE = 1 << 20

MAX_DOCUMENT_BYTES = 256 * MEBIBYTE  # one SIRI or GTFS-Realtime response, decompressed
MAX_DOCUMENT_VEHICLES = 200_000
MAX_LINE_CHARACTERS = 16 * MEBIBYTE  # one line of a table
MAX_TABLE_COLUMNS = 2_000
MAX_ARCHIVE_DEPTH = 3  # such as a .gz in a .tar.gz
MAX_EXPANSION_RATIO = 500  # decompressed to compressed size; applies above MAX_DOCUMENT_BYTES
MAX_PINGS_PER_INSTANT = 500_000  # they are sorted together in memory


class LimitError(DataError):
    """Input that exceeds a documented limit. Unlike a corrupt file, it is never skipped."""


def check_document_size(name: str, size_bytes: int) -> None:
    if size_bytes > MAX_DOCUMENT_BYTES:
        raise LimitError(f"{name} has {size_bytes:,} bytes, over the limit of {MAX_DOCUMENT_BYTES // MEBIBYTE} MiB")


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_TABLE_COLUMNS:
        raise LimitError(f"{name} is over the limit of {MAX_TABLE_COLUMNS:,} columns")


def check_vehicle_count(name: str, vehicle_count: int) -> None:
    if vehicle_count > MAX_DOCUMENT_VEHICLES:
        raise LimitError(f"{name} has {vehicle_count:,} vehicles, over the limit of {MAX_DOCUMENT_VEHICLES:,}")


def check_expansion(name: str, file_bytes: int, decoded_bytes: int) -> None:
    if decoded_bytes > max(MAX_DOCUMENT_BYTES, file_bytes * MAX_EXPANSION_RATIO):
        raise LimitError(f"{name} expands past the limit of {MAX_EXPANSION_RATIO} times its size")


def check_simultaneous_pings(received_at: object, ping_count: int) -> None:
    if ping_count > MAX_PINGS_PER_INSTANT:
        raise LimitError(
            f"more than {MAX_PINGS_PER_INSTANT:,} pings, which is the limit, were received at {received_at}:"
            " check the time column, and remove repeated rows"
        )
