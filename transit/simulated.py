"""The marker of simulated data: the simulator gives every stop a name that starts with STOP_NAME_PREFIX.

Pings and stop lists carry those names into the network, so the marker reaches every runner, model and run
directory, whatever the input files are called.
"""

from .network.index import NetworkIndex, cache_per_index

STOP_NAME_PREFIX = "Simulated stop "
SIMULATED_NOTICE = "Simulated data: these are not real buses."


@cache_per_index
def get_simulated_routes(network_index: NetworkIndex) -> frozenset[tuple[str, str]]:
    """Return the operator and route of each simulated route in `network_index`."""
    return frozenset(
        (pattern.operator, pattern.route)
        for pattern in network_index.network.patterns
        if any(stop.name.startswith(STOP_NAME_PREFIX) for stop in pattern.stops)
    )
