"""Keeps the accepted versions of each GTFS feed across a restart, when its source may offer only a later one."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import orjson

from ...storage.directories import attach_path_to_errors, write_file_atomically
from ...transit.errors import InputError
from ..gtfs.versions import FeedVersion, read_version

INDEX_FILE = "versions.json"


class GtfsStore:
    """A directory with a subdirectory for each version, and an index that lists them by source id."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def load_versions(self, source_id: str) -> list[FeedVersion]:
        """Return the stored versions of a source in order of publication, without any that is damaged."""
        versions = []
        for version_id in self._read_index()["sources"].get(source_id, ()):
            try:
                version = read_version(next((self._directory / version_id).iterdir()))
            except (InputError, OSError, StopIteration):
                continue
            if version.id == version_id:
                versions.append(version)
        return versions

    def load_day(self) -> int:
        """Return the service day of the last save, or 0."""
        return self._read_index()["day"]

    def get_path(self, version: FeedVersion) -> Path:
        """Return the path at which `save_versions` stores `version`."""
        return self._directory / version.id / version.path.name

    def save_versions(self, versions: Mapping[str, Sequence[FeedVersion]], day: int) -> None:
        """Store `versions`, which are by source id, and delete all others."""
        stored_index = self._read_index()
        index = {"day": day, "sources": {key: [version.id for version in group] for key, group in versions.items()}}
        retained_ids = {version.id for group in versions.values() for version in group}
        stored_ids = {version_id for ids in stored_index["sources"].values() for version_id in ids}
        for version in chain.from_iterable(versions.values()):
            if version.path.parent != (target := self.get_path(version).parent):
                with attach_path_to_errors(target):
                    shutil.copytree(version.path.parent, target, dirs_exist_ok=True)
        write_file_atomically(self._directory / INDEX_FILE, orjson.dumps(index))
        for path in self._directory.iterdir():
            if path.name in stored_ids - retained_ids:
                shutil.rmtree(path, ignore_errors=True)

    def _read_index(self) -> dict:
        try:
            return orjson.loads((self._directory / INDEX_FILE).read_bytes())
        except (OSError, ValueError):
            return {"day": 0, "sources": {}}
