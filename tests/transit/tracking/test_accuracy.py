"""Compares arrivals with independent references. The figures are in docs/arrivals.md."""

from benchmarks import arrivals, sparse_polling
from benchmarks.datasets import DATASETS


def test_simulated_gps_gives_nearly_every_visit_to_within_three_seconds():
    result = arrivals.compare_hohhot(days=1)
    assert (result.found >= 0.99).all() and (result[["arrival_s", "dwell_s"]] <= 3).all(axis=None)


def test_opentransits_arrivals_are_matched(data):
    assert (arrivals.match_muni_arrivals().reason == "matched").mean() >= 0.95


def test_ten_minute_polling_has_a_fifth_of_the_published_rules_error(data):
    result = sparse_polling.compare_with_dense(DATASETS["m1-full-route"].load_pings(), "America/New_York", 10)
    assert max(result["ratio"], result["all_ratio"]) <= 0.2 and result["kept_ours"] > 0.85
