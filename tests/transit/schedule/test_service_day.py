from datetime import date, datetime

import numpy as np
import pytest

from unbunch.transit.schedule import service_day

TIMEZONE = "America/New_York"


@pytest.mark.parametrize(
    ("service_date", "expected_origin"),
    [
        (date(2024, 3, 9), "2024-03-09T00:00-05:00"),
        (date(2024, 3, 10), "2024-03-09T23:00-05:00"),  # daylight saving time starts
        (date(2024, 11, 3), "2024-11-03T01:00-04:00"),  # daylight saving time ends
    ],
)
def test_origin_is_noon_minus_twelve_hours_and_maps_back_to_its_date(service_date, expected_origin):
    origin = service_day.compute_service_origin(service_date, TIMEZONE)
    assert origin == datetime.fromisoformat(expected_origin).timestamp()
    assert service_day.compute_service_date(origin, TIMEZONE) == service_date


def test_service_seconds_restart_at_four_local_time():
    times = datetime.fromisoformat("1970-01-11T04:00-05:00").timestamp() + np.array([-1, 0])
    assert service_day.compute_service_seconds(times, TIMEZONE).tolist() == [863_999, 864_000]


def test_time_before_the_cutoff_belongs_to_the_previous_day():
    local_s = 10 * 86_400 + 3 * 3600 + np.array([-1, 0])
    assert service_day.compute_service_days(local_s, service_day.EARLY_CUTOFF_S).tolist() == [9, 10]
