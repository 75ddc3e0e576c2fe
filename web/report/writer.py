"""Writing of the report of a replay, backtest or simulation directory."""

from pathlib import Path
from typing import Any

import orjson
import pandas as pd
import pyarrow as pa

from ...storage.directories import write_file_atomically
from ...streams.sinks.run_directory import read_manifest
from ...transit.errors import StorageError
from .backtest import build_backtest_report
from .document import HtmlReport
from .paper import build_paper_report
from .replay import build_replay_report
from .simulation import build_simulation_report

REPORT_FILE = "report.html"


def write_report(directory: Path) -> Path:
    """Write `report.html` and its companion files into `directory`, and return the report's path."""
    try:
        report = _build_report(directory, read_manifest(directory))
    except FileNotFoundError as error:
        raise StorageError(f"{directory} is incomplete: it has no {Path(error.filename or str(error)).name}") from None
    except (orjson.JSONDecodeError, pa.ArrowInvalid) as error:
        raise StorageError(f"a file in {directory} is damaged: {str(error).splitlines()[0]}") from None
    for name, content in {**report.files, REPORT_FILE: report.render_html().encode()}.items():
        write_file_atomically(directory / name, content)
    return directory / REPORT_FILE


def _build_report(directory: Path, manifest: dict[str, Any]) -> HtmlReport:
    if manifest["kind"] not in ("backtest", "simulation"):
        return build_replay_report(directory, manifest)
    result = orjson.loads((directory / f"{manifest['kind']}.json").read_bytes())
    if manifest["kind"] == "backtest":
        return build_backtest_report(result)
    if result["scenario"] == "paper":
        return build_paper_report(result, pd.read_parquet(directory / "buses.parquet"))
    return build_simulation_report(result)
