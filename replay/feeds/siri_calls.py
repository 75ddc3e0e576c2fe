"""Decides whether a SIRI MonitoredCall is the stop ahead of the bus or the one behind it.

The CEN standard defines it as the stop last visited. MTA, 511 and others use it for the next stop, and no field
identifies the dialect, so each call is classified by its content.
"""

from contextlib import suppress
from datetime import datetime
from typing import Any

DISTANCE_TAGS = ("DistanceFromStop", "NumberOfStopsAway", "ArrivalProximityText")
EXPECTED_TAGS = ("ExpectedArrivalTime", "ExpectedDepartureTime")
CALL_TAGS = {"ActualArrivalTime", "ActualDepartureTime", "VehicleAtStop", *DISTANCE_TAGS, *EXPECTED_TAGS}


def unwrap_text(value: object) -> Any:
    """Return the scalar in "x", ["x"], {"value": "x"} or [{"value": "x"}]."""
    if type(value) is list:
        value = value[0] if value else None
    if type(value) is dict:
        value = value.get("value")
    return None if type(value) in (list, dict) else value


def is_call_passed(call: dict[str, Any], onward_call: dict[str, Any], recorded_at: object) -> bool:
    """Return whether the bus has left `call`. With no evidence either way, `call` is the next stop."""
    if not onward_call and CALL_TAGS.isdisjoint(call):
        return False
    if unwrap_text(call.get("ActualDepartureTime")):
        return True
    at_stop = str(unwrap_text(call.get("VehicleAtStop"))).strip().lower()
    if at_stop in ("true", "1") or any(unwrap_text(call.get(tag)) not in (None, "") for tag in DISTANCE_TAGS):
        return False
    is_away = at_stop in ("false", "0")
    if is_away and unwrap_text(call.get("ActualArrivalTime")):
        return True
    if any(_is_at_or_after(call.get(tag), recorded_at) for tag in EXPECTED_TAGS):
        return False
    if onward_stop := unwrap_text(onward_call.get("StopPointRef")):
        return onward_stop != unwrap_text(call.get("StopPointRef"))
    return is_away


def _is_at_or_after(time: object, reference: object) -> bool:
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(unwrap_text(time)) >= datetime.fromisoformat(unwrap_text(reference))
    return False
