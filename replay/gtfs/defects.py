"""The defects of a GTFS feed. A defective row is repaired or skipped, and the rest of the feed is used."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...transit.errors import DataError, InputError

logger = logging.getLogger(__name__)


class DefectLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._messages: list[tuple[str, str]] = []

    def add_defect(
        self, table: str, lines: Sequence[int] | np.ndarray, problem: str, remedy: str = "it is left out"
    ) -> None:
        """Record that `lines` of `table`, if any, have `problem`, which describes the first of them."""
        if len(lines):
            suffix = f" (and {len(lines) - 1:,} more)" if len(lines) > 1 else ""
            self._messages.append((f"{self._path}/{table}.txt, line {lines[0]}{suffix}: {problem}", remedy))

    def log_warnings(self) -> None:
        for problem, remedy in self._messages:
            logger.warning("%s; %s", problem, remedy)

    def create_error(self, consequence: str) -> InputError:
        """Return the error for a feed that its defects leave unusable."""
        causes = "; ".join(problem for problem, _ in self._messages[-3:])
        return DataError(f"{self._path} has {consequence}" + (f": {causes}" if causes else ""))
