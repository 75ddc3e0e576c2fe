"""The entry point: registers the commands, and reports a user error as one line."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer.core import TyperGroup, TyperOption

from ..transit.errors import InputError
from .commands import backtest, control, demo, history, inspect, live, network, replay, report, simulate, train, worker
from .groups import expand_option_groups
from .process import configure_openmp, configure_process
from .settings import ENV_PREFIX, get_setting_name

COMMANDS: dict[str, Callable[..., None]] = {
    "backtest": backtest.backtest_models,
    "control": control.run_controller,
    "demo": demo.run_demo,
    "history": history.export_history,
    "inspect": inspect.inspect_files,
    "live": live.follow_feed,
    "network": network.export_network,
    "replay": replay.replay_archive,
    "report": report.render_report,
    "simulate": simulate.simulate_policies,
    "train": train.train_models,
    "worker": worker.run_worker,
}
TRAINING_COMMANDS = ("backtest", "demo", "simulate", "train")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"unbunch {version('unbunch')}")
        raise typer.Exit


def _prepare_command(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    # Runs before the command's options are parsed, since validating --device may import PyTorch.
    if context.invoked_subcommand in TRAINING_COMMANDS:
        configure_openmp()


def build_application() -> TyperGroup:
    """Return the command group, with an `UNBUNCH_*` environment variable bound to each option."""
    app = typer.Typer(
        help="Stop arrivals, ETAs, headways and advice against bus bunching, from raw pings.",
        epilog="Every option is also a variable, such as UNBUNCH_TIMEZONE, and a key of the --settings file.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_prepare_command)
    for name, function in COMMANDS.items():
        app.command(name)(expand_option_groups(function))
    group = typer.main.get_group(app)
    for command in group.commands.values():
        for option in command.params:
            if isinstance(option, TyperOption) and (name := get_setting_name(option.opts)):
                option.envvar, option.show_envvar = ENV_PREFIX + name.upper(), False
    return group


def main() -> None:
    configure_process()
    try:
        build_application()(prog_name="unbunch")
    except InputError as error:
        sys.exit(f"unbunch: {error}")
    except OSError as error:
        sys.exit(f"unbunch: {error.filename}: {error.strerror}" if error.filename else f"unbunch: {error}")
