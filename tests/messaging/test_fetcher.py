from itertools import accumulate

import pytest

from unbunch.messaging import fetcher


def compute_intervals(costs_s, monkeypatch):
    monkeypatch.setattr(fetcher, "process_time", accumulate(costs_s, initial=0.0).__next__)
    return [interval for _, interval in zip(costs_s, fetcher._generate_intervals(), strict=False)]


@pytest.mark.parametrize(("cost_s", "interval_s"), [(0.001, 0.03), (0.03, 0.06), (2.0, 0.1)])
def test_fetch_interval_follows_cpu_cost_within_limits(monkeypatch, cost_s, interval_s):
    assert compute_intervals([cost_s] * 3, monkeypatch) == pytest.approx([interval_s] * 3)


def test_fetch_interval_ignores_one_outlier_and_follows_a_trend(monkeypatch):
    intervals = compute_intervals([0.02] * 20 + [1.0] + [0.02] * 5 + [0.04] * 10, monkeypatch)
    assert intervals[:26] == pytest.approx([0.04] * 26)
    assert intervals[-1] == pytest.approx(0.08)
