"""The location of a GTFS feed: a URL, or a file or directory that may be replaced."""

import atexit
import hashlib
import re
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from http.client import responses
from pathlib import Path
from tempfile import mkdtemp
from time import monotonic

from ...storage.directories import attach_path_to_errors
from ...transit.errors import DataError
from ..sources import DECOMPRESSORS, list_files
from .endpoint import Endpoint
from .settings import LiveSettings

URL_PREFIX = re.compile(r"\s*(\w{2,}://|\$\{\w+\}$)")  # a variable alone holds an entire URL
HEAD_BYTES = 512
ID_HASH_ITERATIONS = 600_000


class GtfsSource(ABC):
    name: str  # for messages and metrics; it contains no credentials
    id: str  # stable across restarts
    location: str  # complete, with any credentials: never log or store it

    @abstractmethod
    def fetch_copy(self, directory: Path) -> Path | None:
        """Copy the feed into `directory` and return its path, or None if it has not changed since the last copy."""

    @abstractmethod
    def get_local_path(self) -> Path:
        """Return a path from which to read the feed, for a command that does not follow its changes."""

    @abstractmethod
    def is_due(self) -> bool:
        """Return whether to call `fetch_copy` now."""

    @abstractmethod
    def reset_validators(self) -> None:
        """Make the next `fetch_copy` unconditional."""

    def format_error(self, error: Exception, copy_path: Path | None = None) -> str:
        """Return the message of `error`, with `name` in place of `copy_path`."""
        return str(error).replace(str(copy_path), self.name) if copy_path else str(error)


class UrlSource(GtfsSource):
    def __init__(self, url: str, settings: LiveSettings) -> None:
        # The key and the headers of the vehicle feed are for its host only.
        self._endpoint = Endpoint(url, LiveSettings(headers=settings.gtfs_headers))
        self.name, self.id, self._settings = self._endpoint.name, self._endpoint.file_fingerprint, settings
        self.location = f"{self._endpoint.url} {self._endpoint.headers.get('Authorization', '')}"
        self._conditional_headers: dict[str, str] = {}
        self._due_at = 0.0

    def fetch_copy(self, directory: Path) -> Path | None:
        import asyncio

        from .client import fetch_feed  # aiohttp is slow to import

        self._due_at = monotonic() + self._settings.gtfs_interval_s
        response = asyncio.run(fetch_feed(self._endpoint, self._conditional_headers, self._settings.gtfs_timeout_s))
        self._due_at = max(self._due_at, monotonic() + response.retry_after_s)
        if response.status == 304 and self._conditional_headers:
            return None
        if response.status != 200:
            raise DataError(f"{self.name} answers {response.status} {responses.get(response.status, '')}".rstrip())
        _reject_markup(self.name, response.body[:HEAD_BYTES])
        if not response.body.startswith((b"PK", *DECOMPRESSORS)):
            raise DataError(f"{self.name} sent {len(response.body):,} bytes that are not a zip file")
        path = directory / re.sub(r"[^\w.-]", "_", self.name)
        with attach_path_to_errors(path):
            path.write_bytes(response.body)
        self._conditional_headers = response.conditional_headers
        return path

    def get_local_path(self) -> Path:
        directory = mkdtemp(prefix="unbunch-gtfs-")
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        path = self.fetch_copy(Path(directory))
        assert path
        return path

    def is_due(self) -> bool:
        return monotonic() >= self._due_at

    def reset_validators(self) -> None:
        self._conditional_headers = {}

    def format_error(self, error: Exception, copy_path: Path | None = None) -> str:
        return self._endpoint.redact_secrets(super().format_error(error, copy_path))


class FileSource(GtfsSource):
    def __init__(self, path: Path) -> None:
        self.path, self.name, self.location = path, str(path), str(path.absolute())
        self.id = hashlib.sha256(bytes(path.absolute())).hexdigest()[:12]
        self._copied_signature: object = None
        self._polled_signature = self._read_signature()

    def fetch_copy(self, directory: Path) -> Path | None:
        if (signature := self._read_signature()) == self._copied_signature:
            return None
        copy_path = directory / (self.path.name or "gtfs")
        for file in list_files([self.path]):
            target = copy_path / file.relative_to(self.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with file.open("rb") as reader, attach_path_to_errors(target), target.open("wb") as writer:
                if file == self.path:
                    _reject_markup(self.name, reader.peek(HEAD_BYTES))
                shutil.copyfileobj(reader, writer)
        if self._read_signature() != signature:
            raise DataError(f"{self.name} changed while it was being read")
        self._copied_signature = signature
        return copy_path

    def get_local_path(self) -> Path:
        return self.path

    def is_due(self) -> bool:
        """Return whether the files are unchanged since the previous call, so that no write is in progress."""
        previous_signature, self._polled_signature = self._polled_signature, self._read_signature()
        return previous_signature == self._polled_signature

    def reset_validators(self) -> None:
        self._copied_signature = None

    def _read_signature(self) -> list[tuple[Path, int, int, int]]:
        try:
            files = filter(Path.is_file, sorted(self.path.rglob("*"))) if self.path.is_dir() else [self.path]
            return [(file, (stat := file.stat()).st_ino, stat.st_mtime_ns, stat.st_size) for file in files]
        except OSError:
            return []


def create_gtfs_source(location: str, settings: LiveSettings) -> GtfsSource:
    return UrlSource(location, settings) if URL_PREFIX.match(location) else FileSource(Path(location))


def create_gtfs_sources(locations: Sequence[str], settings: LiveSettings) -> list[GtfsSource]:
    """Return one source for each distinct location, each with a unique id."""
    sources = {source.location: source for source in (create_gtfs_source(location, settings) for location in locations)}
    id_counts = Counter(source.id for source in sources.values())
    for source in sources.values():
        if id_counts[source.id] > 1:
            # The URLs differ only in their credentials. The id is stored, so it is derived with a password hash.
            digest = hashlib.pbkdf2_hmac("sha256", source.location.encode(), source.id.encode(), ID_HASH_ITERATIONS)
            source.id = digest.hex()[:12]
    return list(sources.values())


def _reject_markup(name: str, head: bytes) -> None:
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise DataError(f"{name} is an HTML or XML page, where a zip file is expected")
