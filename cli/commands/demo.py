from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from time import perf_counter
from typing import Annotated

from typer import Option

from ..options import AddressGroup, EngineGroup, JsonFlag

DEFAULT_SPEED = 15.0
WARM_UP_S = 5400.0  # replayed unpaced, so that the live page shows a full fleet from the start


def run_demo(
    *,
    out: Annotated[Path | None, Option(metavar="DIR", help="Keep the archives, models and run here.")] = None,
    exit_on_end: Annotated[bool, Option("--exit", help="Replay at full speed, serve nothing, and end.")] = False,
    speed: Annotated[float | None, Option(min=0.1, help="Times real time. By default, 15.")] = None,
    settings: EngineGroup,
    address: AddressGroup,
    as_json: JsonFlag = False,
) -> None:
    """Simulate a small city, train on its history, replay a morning and serve the results."""
    started_at = perf_counter()
    from ...replay.pacing import pace_batches
    from ...sim import demo as demo_city
    from ...streams.engine import Engine, Sink
    from ...streams.runners.embedded import run_embedded
    from ...streams.sinks.run_directory import RunDirectory
    from ...streams.sinks.summary import RunSummary
    from ...transit.pings import Batch, split_batch
    from ...transit.timestamps import to_seconds
    from ..process import configure_training_process
    from ..server import serve_read_model
    from ..terminal import print_json, print_notice, print_summary

    with ExitStack() as stack:
        output_directory = out or Path(stack.enter_context(TemporaryDirectory(prefix="unbunch-demo-")))
        pending_output = demo_city.open_output_directory(output_directory)
        summary = RunSummary(settings.headways, started_at)
        sinks: list[Sink] = [summary]
        if not exit_on_end:
            sinks.append(read_model := stack.enter_context(serve_read_model(settings, address)))
            stack.enter_context(suppress(KeyboardInterrupt))  # the usual way to end it
            read_model.label = "Simulated city"
        writers = stack.enter_context(ExitStack())
        directory = writers.enter_context(pending_output)
        sinks.append(writers.enter_context(RunDirectory(directory, settings, bool(out), summary=summary, demo=True)))

        print_notice(f"Simulating {demo_city.HISTORY_DAYS + 1} mornings of four routes. Nothing here is real data.")
        demo_city.write_demo_archives(directory)
        print_notice("Learning the stops from the pings.")
        network = demo_city.learn_network(directory, settings.tracking)
        print_notice("Training on the history, while the last morning replays. A first run also compiles.")
        trainer = writers.enter_context(
            demo_city.BackgroundTrainer(directory, network, settings, configure_training_process)
        )
        engine = Engine(network, settings, trainer)

        def generate_batches() -> Iterator[Batch]:
            archive = demo_city.open_demo_archive(directory / "today", *demo_city.DEMO_FEEDS)
            first, *later_batches = writers.enter_context(archive)()
            warm_up_batch, remainder = split_batch(first, to_seconds(first.pings["received"])[0] + WARM_UP_S)
            yield warm_up_batch
            if not as_json:
                print_notice("First results, with ETAs from recent link times:")
                print_summary(summary.build_report())
            for batch in pace_batches([remainder, *later_batches], speed or (None if exit_on_end else DEFAULT_SPEED)):
                if names := trainer.load_models(block=exit_on_end):
                    print_notice(f"Trained: ETAs now come from {names[0]} on the SIRI routes and {names[1]} on SIM3.")
                yield batch
            trainer.load_models(block=bool(out))  # the run is complete only once its models are written

        run_embedded(generate_batches(), engine, sinks)
        writers.close()
        (print_json if as_json else print_summary)(summary.build_report())
        if out:
            print_notice(f"The run is in {out}. `unbunch report {out}` draws it.")
        if not exit_on_end:
            print_notice("The morning is over. Still serving; Ctrl-C to stop.")
            Event().wait()
