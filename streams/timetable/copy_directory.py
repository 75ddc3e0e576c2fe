"""The temporary directory for copies of GTFS feeds, which must last as long as the process."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from time import time

MAX_TIMESTAMP_AGE_S = 3600.0


class CopyDirectory:
    def __init__(self) -> None:
        self._directory = TemporaryDirectory(prefix="unbunch-gtfs-")
        self._path = Path(self._directory.name)

    def create_subdirectory(self) -> Path:
        self._path.mkdir(mode=0o700, exist_ok=True)
        return Path(mkdtemp(dir=self._path))

    def delete_copy(self, path: Path) -> None:
        """Delete the subdirectory that contains `path`. Ignore a `path` outside this directory."""
        if path.is_relative_to(self._path):
            shutil.rmtree(path.parent, ignore_errors=True)

    def refresh_timestamps(self) -> None:
        """Prevent age-based cleaners, such as systemd-tmpfiles, from deleting the copies."""
        for path in (self._path, *self._path.rglob("*")):
            with suppress(OSError):
                if time() - path.stat().st_mtime > MAX_TIMESTAMP_AGE_S:
                    os.utime(path)
