"""Size limits of a network. A larger one indicates a misread column, and would take hours to infer."""

from ..errors import DataError

MAX_ROUTE_COUNT = 50_000
MAX_STOP_COUNT = 5_000  # per route


def check_route_count(count: int) -> None:
    if count > MAX_ROUTE_COUNT:
        raise DataError(f"the input exceeds the limit of {MAX_ROUTE_COUNT:,} routes; check the route column")


def check_stop_count(route: str, count: int) -> None:
    if count > MAX_STOP_COUNT:
        raise DataError(f"route {route!r} exceeds the limit of {MAX_STOP_COUNT:,} stops")
