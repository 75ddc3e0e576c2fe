"""Input and output of the `simulate` command: calibration from an archive, ping export and result tables."""

from collections.abc import Mapping
from math import isnan
from pathlib import Path
from typing import Any

import orjson

from ..messaging.cluster import Cluster
from ..replay.options import ReadOptions
from ..sim.scenario import Scenario, parse_time_of_day, translate_validation_error
from ..transit.settings import TrackingSettings
from ..web.report.simulation import CHANGE_FORMAT, describe_inputs
from .inputs import open_archive, prepare_network, show_batch_progress
from .options import NetworkFiles
from .simulation_options import ScenarioOverrides
from .terminal import format_cell, print_json, print_line, print_notice, print_table, sanitize_text

COLUMNS = {
    "wait_s": ("Wait\n(s)", ".0f"),
    "excess_wait_s": ("Excess\n(s)", "z.0f"),
    "ride_s": ("Ride\n(s)", ".0f"),
    "rider_cost_s": ("Cost\n(s)", ".0f"),
    "headway_cv": ("CV", ".2f"),
    "bunched_share": ("Bunched", ".1%"),
    "passed_up_share": ("Passed\nup", ".1%"),
}
PAPER_COLUMNS = {
    "min_gap": ("Least gap\n(units)", ".1f"),
    "collapses": ("Collapses", ".2f"),
    "express_share": ("Steps with\nEXPRESS", ".1%"),
    "skips": ("Stops\nskipped", ".1f"),
    "recovery_share": ("Gap\nrecovered", ".0%"),
}


def fit_twin_scenario(
    files: list[Path],
    read_options: ReadOptions,
    network_files: NetworkFiles,
    overrides: ScenarioOverrides,
    settings: TrackingSettings,
    output_directory: Path | None,
) -> tuple[Scenario, dict[str, Any]]:
    """Fit a scenario to the route in `files`, and return it with its goodness of fit."""
    from ..sim.calibration import calibrate_twin, measure_fit
    from ..sim.observed import extract_trips

    time_range = overrides.parse_hours()
    with open_archive(files, read_options, network_files, output_directory) as archive:
        network = prepare_network(archive.iter_batches, archive.timezone, network_files, settings=settings)
        batches = show_batch_progress("Tracking", archive, archive.iter_batches())
        route, observations = extract_trips(batches, network, settings)
    print_notice("Fitting the twin…")
    with translate_validation_error("the twin"):
        hours = time_range and (parse_time_of_day(time_range[0]), parse_time_of_day(time_range[1]))
        twin = calibrate_twin(route, observations, hours, overrides.riders_per_hour)
    return twin.scenario.replace_fields(timezone=network.timezone), measure_fit(twin, observations)


def export_pings(
    scenario: Scenario,
    day_count: int,
    seed: int,
    output_directory: Path | None,
    cluster: Cluster | None,
    speed: float | None,
    as_json: bool,
) -> None:
    """Simulate `day_count` days without control, and write the pings to files, to Kafka or to both."""
    from ..sim.archives import ARCHIVE_OUTPUT, replace_archives
    from ..sim.history import simulate_history
    from ..storage.directories import validate_output_directory

    if output_directory:
        validate_output_directory(output_directory, ARCHIVE_OUTPUT)
    history = simulate_history(scenario, day_count, seed)
    destinations = []
    if output_directory:
        destinations += map(str, replace_archives(history, output_directory))
    if cluster:
        from ..replay.kafka.publisher import publish

        feed_id = orjson.dumps([scenario.model_dump(), day_count, seed], option=orjson.OPT_SORT_KEYS).decode()
        publish(history.iter_batches(), history.network, cluster, feed_id, speed, notice=print_notice)
        destinations.append("Kafka")
    if as_json:
        print_json({"simulated": True, "pings": len(history.pings), "to": destinations})
    else:
        print_line(f"{len(history.pings):,} simulated pings went to {', '.join(destinations)}")


def _format_metrics(values: Mapping[str, Any], columns: Mapping[str, tuple[str, str]]) -> list[str]:
    """Format the `columns` of `values`, where NaN and None both mean that a metric is undefined."""
    return [format_cell(None if isnan(values[key] or 0) else values[key], spec) for key, (_, spec) in columns.items()]


def _print_calibration(calibration: Mapping[str, Any]) -> None:
    rows = [
        [f"{entry['direction']}: {label}", *(format(entry[source][stop], ".2f") for stop in entry["landmarks"])]
        for entry in calibration["directions"]
        for source, label in (("real", "archive"), ("twin", "twin"))
    ]
    title = f"Headway CV with no control, on the days fitted to. Demand is {calibration['demand']}."
    print_table(title, ["Direction", "Start", "Middle", "End"], rows)


def print_simulation(result: Mapping[str, Any]) -> None:
    seeds = f"{result['seeds']} seed{'s' * (result['seeds'] > 1)}"
    if inputs := describe_inputs(result):
        print_line(sanitize_text(inputs))
    if "outcomes" in result:
        rows = [
            [entry["route"], entry["policy"], *_format_metrics(entry, PAPER_COLUMNS)] for entry in result["outcomes"]
        ]
        headings = ["Ring", "Policy", *(heading for heading, _ in PAPER_COLUMNS.values())]
        print_table(f"Simulated: the paper's ring, 120 steps, means over {seeds}.", headings, rows)
        return
    if result["calibration"]:
        _print_calibration(result["calibration"])
    policies = result["policies"]
    rows = [[name, *_format_metrics(values, COLUMNS)] for name, values in policies.items()]
    title = f"Simulated: {sanitize_text(result['scenario'])}, {seeds}. Cost is twice the wait plus the ride."
    print_table(title, ["Policy", *(heading for heading, _ in COLUMNS.values())], rows)
    changes = {name: values["against_none"]["rider_cost_s"] for name, values in policies.items() if name != "none"}
    rows = [
        [name, format_cell(entry["change"], CHANGE_FORMAT), format_cell(entry["interval"], CHANGE_FORMAT)]
        for name, entry in changes.items()
    ]
    print_table("Each rider's cost against no control:", ["Policy", "Change (s)", "95% interval"], rows)
