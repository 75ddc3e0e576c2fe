"""Request settings: the `[live]` table of the settings file, or the `UNBUNCH_LIVE__*` variables."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LiveSettings:
    key: str | int = field(default="", repr=False)
    key_parameter: str = "key"  # the query parameter that carries the key
    key_header: str = ""  # if set, the header that carries it instead
    headers: dict[str, str] | str = field(default="", repr=False)  # as text, a `Name: value` on each line
    timeout_s: float = 25  # for a complete response
    longest_backoff_s: float = 300
    checkpoint_s: float = 300  # wall-clock interval; the run's tables become readable at each checkpoint
    gtfs_interval_s: float = 900  # between requests for a --gtfs URL
    gtfs_timeout_s: float = 300  # for a complete download
    gtfs_headers: dict[str, str] | str = field(default="", repr=False)  # as `headers`, for --gtfs URLs
    gtfs_directory: str = ""  # keeps the accepted feeds for a restart; by default, a directory in --out
