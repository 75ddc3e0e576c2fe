"""The default runner: all stages in this process, with no broker."""

from collections.abc import Iterable, Sequence
from itertools import chain

from ...transit.pings import Batch
from ..engine import END_OF_FEED, Engine, Sink


def run_embedded(batches: Iterable[Batch], engine: Engine, sinks: Sequence[Sink]) -> None:
    """Process `batches` to the end of the feed. Sinks are called in order, so a slow one slows the reader."""
    engine.control.forecasts_every_fix = any(sink.reads_every_eta for sink in sinks)
    for batch in chain(batches, [END_OF_FEED]):
        result = engine.process_batch(batch)
        for sink in sinks:
            sink.write_result(result)
    for sink in sinks:
        sink.finish_output()
