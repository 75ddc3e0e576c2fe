"""Prometheus scrapes a whole deployment, and answers every query on the dashboards."""

import time
from math import isfinite

from benchmarks.datasets import write_pings
from tests.cli.test_timetables import write_timetable
from tests.support.dashboards import iter_queries
from tests.support.deployment import wait_until
from tests.support.feeds import build_activity, build_siri, serve_responses
from tests.support.processors import send_messages
from tests.support.prometheus import run_prometheus
from tests.support.read_models import simulate_city


def test_every_query_returns_data(deployment, tmp_path):
    archive = write_pings(simulate_city().pings[:14_000], tmp_path / "pings.parquet")
    bus = build_activity(FramedVehicleJourneyRef={"DatedVehicleJourneyRef": "t1"})
    with serve_responses([build_siri([bus, build_activity(vehicle="idle", line=None)])]) as (feed, _):
        gtfs = "--gtfs", write_timetable(tmp_path / "feed.zip", 2024)
        options = "--interval", 0.5, "--serve", "--port", 0, *gtfs
        live = deployment.start_embedded_command("live", feed, *options)
        urls = [process.url for process in (deployment.start_worker(*gtfs), deployment.start_control(), live)]
        with run_prometheus(tmp_path, *urls) as server:
            server.wait_for_series("unbunch_feed_polls_total")
            send_messages(deployment, "pings", b"not a ping")
            deployment.start_command("replay", archive, "--speed", 600)
            pending_queries = {
                *iter_queries("service"),
                *iter_queries("service", "(SIM1|SIM2)"),
                *iter_queries("pipeline"),
            }

            def poll_queries():
                for title, query in list(pending_queries):
                    if any(isfinite(value) for _, value in server.query_series(query)):
                        pending_queries.remove((title, query))
                time.sleep(0.5)
                return not pending_queries

            wait_until(poll_queries, lambda: f"data for {pending_queries}")
            assert len(server.query_series("unbunch_gtfs_feed_info")) == 2  # of the worker and of live
            routes = server.get_data("label/route/values", **{"match[]": "unbunch_last_bus_timestamp_seconds"})
            assert {"SIM1", "SIM2", "SIM4"} <= set(routes)
