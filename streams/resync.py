"""Continues a live run across a backward step of stream time, or a change of time zone."""

from collections.abc import Iterator
from dataclasses import replace

from ..transit.pings import PING_SCHEMA, Batch
from ..transit.settings import TrackingSettings
from .inference import NetworkInference


def revise_network(
    batch: Batch, inference: NetworkInference, timezone: str, previous_stream_time: float, settings: TrackingSettings
) -> Iterator[Batch]:
    """Yield `batch` through `inference`, on a network in `timezone`.

    The stages require that stream time never decreases. If `batch.stream_time` is before `previous_stream_time`, an
    empty batch first expires their timers, and `batch` starts a new network epoch, which resets their state.
    """
    network = inference.network
    if batch.stream_time < previous_stream_time:
        yield Batch(PING_SCHEMA.empty_table(), previous_stream_time + settings.run_timeout_s + 1)
        patterns = tuple(pattern for pattern in network.patterns if not pattern.is_retired)
        inference.reset_state(replace(network, patterns=patterns, epoch=network.epoch + 1))
    if timezone != network.timezone:
        inference.network = replace(inference.network, timezone=timezone)
    if inference.network is not network:
        batch = replace(batch, network=inference.network)
    yield from inference.process_batch(batch)
