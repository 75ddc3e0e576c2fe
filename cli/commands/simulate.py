import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...transit.errors import ConfigError
from ..kafka_options import OptionalClusterGroup
from ..options import JsonFlag, NetworkGroup, ReadGroup, SpeedOption, ThresholdGroup
from ..simulation_options import OverrideGroup, get_changed_settings

DEFAULT_POLICIES = ("consensus", "even-headway", "balanced")


def simulate_policies(
    files: Annotated[list[Path] | None, Argument(metavar="[FILE...]", help="Pings, with --calibrate.")] = None,
    *,
    scenario: Annotated[
        str | None, Option(help="route (the default), small, city, hohhot, paper or a TOML file.")
    ] = None,
    calibrate: Annotated[bool, Option("--calibrate", help="Simulate a twin of the route in FILE...")] = False,
    policy: Annotated[list[str] | None, Option(help="A policy to set beside none. Repeatable.")] = None,
    seeds: Annotated[int, Option(min=1, max=10_000, help="Days to run under each policy.")] = 30,
    seed: Annotated[int, Option(min=0, max=999_999, help="The first seed.")] = 0,
    overrides: OverrideGroup,
    model: Annotated[Path | None, Option(metavar="DIR", help="Predict with a model from `train`.")] = None,
    jobs: Annotated[int | None, Option(min=1, max=256, help="Processes. By default, one a core.")] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the results and a report here.")] = None,
    archive: Annotated[
        Path | None, Option(metavar="DIR", help="Compare nothing, and write uncontrolled pings here.")
    ] = None,
    days: Annotated[int, Option(min=1, max=366, help="Days of pings for --archive or --kafka.")] = 1,
    cluster: OptionalClusterGroup,
    speed: SpeedOption = None,
    network_files: NetworkGroup,
    read_options: ReadGroup,
    settings: ThresholdGroup,
    as_json: JsonFlag = False,
) -> None:
    """Compare control policies on a scenario, or on a twin of the route in an archive."""
    if calibrate != bool(files) or (calibrate and scenario):
        raise ConfigError("give either --scenario NAME, or --calibrate and the files of an archive")
    if out and (archive or cluster):
        raise ConfigError("--archive and --kafka give pings and no comparison, so there is nothing for --out")
    if scenario == "paper" and (policy or model or archive or cluster or overrides.values_by_flag):
        raise ConfigError("the paper's ring is fixed: it takes only --seeds, --seed, --settings, --out and --json")
    import pyarrow as pa

    from ...sim.directory import SIMULATION_OUTPUT, write_simulation
    from ...sim.scenario import load_scenario
    from ...storage.directories import validate_output_directory
    from ...transit.control.registry import create_policy
    from .. import simulation
    from ..terminal import print_json, print_notice, show_stage_progress

    if out:
        validate_output_directory(out, SIMULATION_OUTPUT)
    for name in policy or ():
        create_policy(name, settings.control)
    seed_range = range(seed, seed + seeds)

    if scenario == "paper":
        from ...sim.paper import run_experiment

        with show_stage_progress() as progress:
            result, buses = run_experiment(seed_range, settings, progress)
        resolved_scenario, tables = None, {"buses": pa.Table.from_pandas(buses)}
    else:
        from ...sim.comparison import build_policy_settings, build_seed_table, compare_policies, summarise_trials

        if files:
            resolved_scenario, calibration = simulation.fit_twin_scenario(
                files, read_options, network_files, overrides, settings.tracking, out
            )
        else:
            resolved_scenario, calibration = load_scenario(scenario or "route"), None
        resolved_scenario = overrides.apply_to_scenario(resolved_scenario, is_calibrated=calibrate)
        if archive or cluster:
            simulation.export_pings(resolved_scenario, days, seed, archive, cluster, speed, as_json)
            return
        with show_stage_progress() as progress:
            policies = build_policy_settings(policy or DEFAULT_POLICIES, settings)
            job_count = jobs or os.cpu_count() or 1
            trials = compare_policies(
                resolved_scenario, policies, seed_range, model, job_count, lambda ratio: progress("Simulating", ratio)
            )
        result = {**summarise_trials(resolved_scenario, trials), "calibration": calibration}
        tables = {"seeds": build_seed_table(trials, seed_range)}

    options = {"--seed": seed, "--model": model and str(model)}
    result["options"] = {flag: value for flag, value in options.items() if value} | overrides.values_by_flag
    result["settings"] = get_changed_settings(settings)
    if out:
        write_simulation(out, result, resolved_scenario, **tables)
    (print_json if as_json else simulation.print_simulation)(result)
    if out:
        from ...web.report.writer import write_report

        print_notice(f"The charts are in {write_report(out)}")
    else:
        print_notice("With --out DIR, the results are kept and drawn.")
