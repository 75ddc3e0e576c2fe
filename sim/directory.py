"""A simulation's output directory: `run.json`, its tables and scenario, and `simulation.json`, written last."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from ..storage.directories import OutputSpec, validate_output_directory
from ..storage.staging import replace_directory
from ..streams.sinks.run_directory import FORMAT_VERSION, MANIFEST_FILE, has_run_kind
from .scenario import Scenario, save_scenario

RESULT_FILE, SCENARIO_FILE = "simulation.json", "scenario.toml"
SIMULATION_FILES = {MANIFEST_FILE, RESULT_FILE, SCENARIO_FILE, "seeds.parquet", "buses.parquet", "report.html"}
SIMULATION_OUTPUT = OutputSpec(
    lambda path: path.name in SIMULATION_FILES, RESULT_FILE, is_replaceable=partial(has_run_kind, kind="simulation")
)


def write_simulation(
    output_directory: Path, result: Mapping[str, Any], scenario: Scenario | None, **tables: pa.Table
) -> None:
    """Replace the contents of `output_directory` with `result`, `scenario` and a Parquet file per table."""
    validate_output_directory(output_directory, SIMULATION_OUTPUT)
    with replace_directory(output_directory, SIMULATION_OUTPUT) as staging:
        (staging / MANIFEST_FILE).write_bytes(orjson.dumps({"unbunch_run": FORMAT_VERSION, "kind": "simulation"}))
        if scenario:
            save_scenario(scenario, staging / SCENARIO_FILE)
        for name, table in tables.items():
            pq.write_table(table, staging / f"{name}.parquet")
        content = orjson.dumps(result, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY)
        (staging / RESULT_FILE).write_bytes(content)
