"""Run each command in a separate process, as users do, and measure wall time, CPU time and peak memory."""

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.datasets import DATA_DIRECTORY

UNBUNCH = Path(sys.executable).with_name("unbunch")
MUNI = "{data}/muni-14/route14_week_pings.csv.gz --stops {data}/muni-14/route14_week_stops.csv"
MUNI += " --timezone America/Los_Angeles"
TORONTO = "--stops {data}/toronto/stops.csv --timezone America/Toronto"

Case = tuple[str, str, int]  # name, arguments, repeats


def list_small_cases() -> Iterator[Case]:
    yield "--help", "--help", 5
    yield "inspect MTA's 2,289-bus reply", "inspect {data}/siri-documents/mta-fleet", 3
    yield "replay B54, no model", "replay {data}/mta-b54 --out b54", 5
    yield ("replay WMATA with GTFS", "replay {data}/wmata/wmata_gtfsrt_021626.csv --gtfs {data}/wmata/gtfs.zip", 3)
    yield "replay the Kaggle head", "replay {data}/mta-kaggle/mta_1706_head10k.csv --out kaggle", 3
    yield "train M1", "train {data}/mta-m1 --out m1-model", 1
    yield "replay M1, default model", "replay {data}/mta-m1 --model m1-model --out m1", 3
    yield "report M1", "report m1", 3
    yield "backtest M1", "backtest {data}/mta-m1 --test-from 2018-04-10", 1
    yield "simulate", "simulate", 1
    yield "history M1", "history {data}/mta-m1 --out history", 1
    yield "demo", "demo --out demo --exit", 1


def list_medium_cases() -> Iterator[Case]:
    yield "network of Muni", f"network {MUNI} --out muni.geojson", 1
    yield "train Muni", f"train {MUNI} --out muni-model", 1
    yield "train Toronto", f"train {{data}}/toronto/pings.parquet {TORONTO} --out toronto-model", 1
    yield ("replay Toronto, default model", "replay {data}/toronto/pings.parquet --model toronto-model --out to", 3)
    yield "report Toronto", "report to", 1


def prepare_toronto_cases() -> Iterator[Case]:
    generate_archive("write_shuffled_toronto(Path('ten.parquet'), 10)")
    yield "train Toronto × 10, shuffled", f"train ten.parquet {TORONTO} --out ten-model", 1
    yield "replay Toronto × 10, shuffled", "replay ten.parquet --model ten-model --out ten", 1


def prepare_kaggle_cases() -> Iterator[Case]:
    generate_archive("write_long_kaggle(Path('kaggle.csv'), 5e9)")
    yield "train 5 GB of Kaggle CSV", "train kaggle.csv --out kaggle-model", 1
    yield "replay 5 GB of Kaggle CSV", "replay kaggle.csv --model kaggle-model --out long", 1


def generate_archive(call: str) -> None:
    """Evaluate `call` in a separate process, since a child inherits its parent's peak memory."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "UNBUNCH_DATA": str(DATA_DIRECTORY)}
    script = f"from benchmarks.large_archives import *; {call}"
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def measure_command(arguments: str) -> tuple[float, float, float]:
    """Run `unbunch` with `arguments`, and return wall seconds, CPU seconds and peak memory in GB."""
    argv = [word.format(data=DATA_DIRECTORY) for word in shlex.split(arguments)]
    with Path("output.log").open("w+") as log:
        started_at = perf_counter()
        process = subprocess.Popen([UNBUNCH, *argv], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"unbunch {arguments} failed:\n{Path(log.name).read_text()}")
    return perf_counter() - started_at, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


if __name__ == "__main__":
    sizes = {
        "small": list_small_cases,
        "medium": list_medium_cases,
        "toronto_times_ten": prepare_toronto_cases,
        "kaggle_5_gb": prepare_kaggle_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=sizes)
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--directory", type=Path, help="work here, and keep what is written")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary_directory:
        os.chdir(options.directory or temporary_directory)
        print(f"{'':34}{'wall s':>9}{'CPU s':>9}{'GB':>7}")
        for name, arguments, repeats in sizes[options.size]():
            if options.only in name:
                wall, cpu, peak = map(median, zip(*(measure_command(arguments) for _ in range(repeats)), strict=True))
                print(f"{name:34}{wall:9.2f}{cpu:9.2f}{peak:7.2f}", flush=True)
