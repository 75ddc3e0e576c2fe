"""A live feed that is published through Kafka, with a restart of the publisher."""

from urllib.request import urlopen

from tests.broker import find_free_port
from tests.support.assertions import read_sorted_table, read_summary
from tests.support.deployment import wait_until
from tests.support.feeds import EIGHT_AM, build_fleet_response, serve_responses
from tests.support.processors import run_predictions

POLL_COUNT = 50


def test_live_arrivals_match_a_replay_of_the_recording(deployment, unbunch, tmp_path):
    cluster = deployment.cluster
    target = ("--kafka", cluster.address, "--topic-prefix", cluster.prefix, "--record", tmp_path / "recording")
    with serve_responses([build_fleet_response(poll) for poll in range(POLL_COUNT)]) as (url, _):
        for poll_count in (30, POLL_COUNT - 30):
            result = unbunch("live", url, *target, "--interval", 0.001, "--polls", poll_count)
            assert result.code == 0, result.err
    assert unbunch("replay", tmp_path / "recording", "--out", tmp_path / "embedded").code == 0
    run_predictions(deployment)
    control = deployment.start_control("--out", tmp_path / "kafka")
    wait_until(
        lambda: control.read_metric("unbunch_pings_total") == read_summary(tmp_path / "embedded")["read"], "every ping"
    )
    control.stop_process()

    def read_arrivals(directory):
        rows = read_sorted_table(tmp_path / directory, "stop_events").to_pylist()
        known_rows = (row for row in rows if row["known_at"].timestamp() < EIGHT_AM + 30 * (POLL_COUNT - 1))
        return sorted((row["vehicle"], row["stop_id"], row["arrival"]) for row in known_rows)

    assert len(read_arrivals("kafka")) > 15 and read_arrivals("kafka") == read_arrivals("embedded")


def test_publisher_exposes_failed_poll_metric(deployment, unbunch):
    port, cluster, scraped = find_free_port(), deployment.cluster, []

    def scrape_endpoints(_):
        for page in ("metrics", "readyz"):
            with urlopen(f"http://127.0.0.1:{port}/{page}") as response:
                scraped.append(response.read().decode())
        return build_fleet_response(1)

    with serve_responses([build_fleet_response(0), (503, {}, b""), scrape_endpoints]) as (url, _):
        target = ("--kafka", cluster.address, "--topic-prefix", cluster.prefix, "--serve", "--port", port)
        assert unbunch("live", url, *target, "--interval", 0.001, "--polls", 3).code == 0
    assert len(scraped) == 2 and 'unbunch_feed_polls_total{outcome="failed"} 1.0' in scraped[0]
