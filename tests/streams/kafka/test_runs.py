"""Consecutive runs on the same topics, and changes during a run."""

from dataclasses import replace
from math import inf

import pytest

from tests.support.assertions import assert_same_runs, deduplicate_by_id, read_sorted_table, read_summary
from tests.support.deployment import wait_until
from tests.support.processors import publish_and_interrupt, publish_city, record_next_run, run_predictions
from tests.support.scheduled_street import build_scheduled_street, make_trip_pings
from tests.support.synthetic import merge_pings, split_batches
from unbunch.messaging.admin import open_admin_client
from unbunch.messaging.topics import create_topics
from unbunch.models.registry.directory import ModelFolder
from unbunch.replay.kafka.publisher import fetch_current_network, get_stream_time, publish
from unbunch.streams.engine import Engine
from unbunch.streams.runners.embedded import run_embedded
from unbunch.streams.sinks.run_directory import RunDirectory
from unbunch.streams.sinks.summary import RunSummary
from unbunch.transit.errors import BrokerError
from unbunch.transit.network.model import Network
from unbunch.transit.settings import EngineSettings


def test_republished_archive_is_a_new_run(deployment, city):
    first, second = publish_city(deployment, city), publish_city(deployment, city)
    assert second.run_id > first.run_id and not second.is_resumed
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment, "first"), city.plain)
    assert_same_runs(record_next_run(deployment, "second"), city.plain)
    assert {message["run"] for message in deployment.read_json("advice")} == {first.run_id, second.run_id}


def test_earlier_data_on_another_network_replaces_an_unfinished_run(deployment, city):
    other = replace(city.network, patterns=city.network.patterns[::-1])
    publish(city.batches[10:], other, deployment.cluster, "a live feed", live=True)
    run_predictions(deployment)
    publish_city(deployment, city)
    run_predictions(deployment)
    control = deployment.start_control("--exit", "--json").assert_success()
    assert "was replaced before it ended" in control.output
    assert f'"accepted": {read_summary(city.plain)["accepted"]},' in control.output


def test_completed_run_directory_is_not_reused_for_the_next_run(deployment, city):
    publish_city(deployment, city), publish_city(deployment, city)
    run_predictions(deployment)
    control = deployment.start_control("--out", deployment.directory / "run")
    assert control.wait_for_exit() == 1 and "give control another --out" in control.output
    assert_same_runs(deployment.directory / "run", city.plain)


def test_recorder_started_midway_records_the_full_replay(deployment, city):
    publish_and_interrupt(deployment, city, city.batches[:10])
    run_predictions(deployment)
    first_control = deployment.start_control()
    wait_until(lambda: first_control.read_metric("unbunch_pings_total") == 5000, "the first half")
    first_control.stop_process()
    assert publish_city(deployment, city).is_resumed
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment), city.plain)
    messages = deployment.read_json("stop-events")
    assert len(messages) == len(deduplicate_by_id(messages)) == len(read_sorted_table(city.plain, "stop_events"))


def test_two_control_consumers_divide_the_routes_and_count_each_headway_once(deployment, city):
    controls = [deployment.start_control() for _ in range(2)]
    for control in controls:
        control.expect_output(r"Controlling partitions \d\.")
    publish_and_interrupt(deployment, city, city.batches[:10])
    run_predictions(deployment)
    wait_until(lambda: sum(control.read_metric("unbunch_pings_total") for control in controls) == 5000, "both")
    for control in controls:
        wait_until(
            lambda control=control: all(f'"SIM{n}"' in control.fetch_text("/api/v1/routes") for n in "124"),
            "every route on each page",
        )
    first_count = controls[0].read_metric("unbunch_headway_seconds_count")
    assert first_count > 0
    controls[0].kill()
    publish_city(deployment, city)
    run_predictions(deployment)
    remaining_count = len(read_sorted_table(city.plain, "headways")) - first_count
    wait_until(lambda: controls[1].read_metric("unbunch_headway_seconds_count") >= remaining_count, "the rest")
    assert controls[1].read_metric("unbunch_headway_seconds_count") == remaining_count


def test_second_feed_is_refused_while_the_first_is_publishing(deployment, city):
    def generate_batches():
        yield city.batches[0]
        wait_until(lambda: all(deployment.fetch_end_offsets("frames")), "the first frames")
        with pytest.raises(BrokerError, match="another feed was publishing"):
            publish_city(deployment, city, "another")
        yield from city.batches[1:]

    assert publish(generate_batches(), city.network, deployment.cluster, "first").ping_count > 0


def test_changed_number_of_partitions_is_refused(deployment):
    with pytest.raises(BrokerError, match="has 2 partitions where 3 are expected"):
        create_topics(replace(deployment.cluster, partitions=3))
    with open_admin_client(deployment.cluster) as admin:
        admin.create_partitions({deployment.cluster.add_prefix("frames"): 3})

    def is_refused():
        try:
            create_topics(replace(deployment.cluster, partitions=None))
        except BrokerError as error:
            return "has 2 partitions where 3 are expected" in str(error)

    wait_until(is_refused, "a refusal")


def test_model_is_rolled_out_without_losing_vehicle_state(deployment, city):
    publish_and_interrupt(deployment, city, city.batches[:10])
    run_predictions(deployment)
    publish_city(deployment, city)
    run_predictions(deployment, lambda: ModelFolder(city.model[1]).create_predictor("lstm"))
    directory = record_next_run(deployment)
    assert read_sorted_table(directory, "stop_events").equals(read_sorted_table(city.plain, "stop_events"))
    assert 0 < read_summary(directory)["eta_sources"]["lstm"] < read_summary(city.lstm)["eta_sources"]["lstm"]


def record_embedded_run(deployment, city, batches):
    summary, path = RunSummary(EngineSettings().headways), deployment.directory / "embedded"
    with RunDirectory(path, EngineSettings(), summary=summary) as run_directory:
        run_embedded(batches, Engine(city.network), [summary, run_directory])
    return path


def test_new_network_epoch_gives_the_embedded_results(deployment, city):
    next_network = replace(city.network, patterns=city.network.patterns[::-1], epoch=1)
    batches = [*city.batches[:10], replace(city.batches[10], network=next_network), *city.batches[11:]]
    expected_directory = record_embedded_run(deployment, city, batches)
    publish(batches, city.network, deployment.cluster, "a recording")
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment), expected_directory)


def test_each_scheduled_trip_has_one_row_across_a_new_network_epoch(deployment):
    starts, routes = {"written": 600, "pending": 5000, "later": 7000}, "123"
    network = Network(tuple(build_scheduled_street(starts, route) for route in routes))
    buses = [
        make_trip_pings(start, route + trip_id, route=route, trip=trip_id)
        for route in routes
        for trip_id, start in starts.items()
    ]
    pings = merge_pings(*buses)
    first, second = split_batches(pings, [len(pings) * 2 // 3])
    next_network = replace(network, patterns=network.patterns[::-1], epoch=1)
    publish([first, replace(second, network=next_network)], network, deployment.cluster, "a recording")
    run_predictions(deployment)
    assert read_sorted_table(record_next_run(deployment), "trips")["status"].to_pylist() == ["complete"] * 9


@pytest.mark.parametrize("interrupted_at", [None, 13])
def test_stream_time_can_decrease_with_a_new_network_epoch(deployment, city, interrupted_at):
    next_network = replace(city.network, epoch=1)
    batches = [*city.batches[:10], replace(city.batches[0], network=next_network), *city.batches[1:]]
    expected_directory = record_embedded_run(deployment, city, batches)
    if interrupted_at:
        publish_and_interrupt(deployment, city, batches[:interrupted_at])
    publish(batches, city.network, deployment.cluster, "city")
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment), expected_directory)
    assert not deployment.read_json("dead-letters")


def test_restarted_live_feed_keeps_vehicle_state_on_a_revised_network(deployment, city):
    def publish_live(batches, network):
        return publish(batches, network, deployment.cluster, "a live feed", live=True)

    first = publish_live(city.batches[:10], city.network)
    renamed = tuple(replace(pattern, labels=("new",)) for pattern in city.network.patterns)
    revised = fetch_current_network(deployment.cluster, "a live feed", replace(city.network, patterns=renamed))
    assert get_stream_time(deployment.cluster, "a live feed") == city.batches[9].stream_time
    assert get_stream_time(deployment.cluster, "another feed") == -inf
    assert len(revised.patterns) == 2 * len(renamed)
    assert publish_live(city.batches[10:], revised) == (first.run_id, read_summary(city.plain)["read"] - 5000, True)
    run_predictions(deployment)
    control = deployment.start_control("--out", deployment.directory / "run")
    wait_until(lambda: control.read_metric("unbunch_pings_total") == read_summary(city.plain)["read"], "every ping")
    control.stop_process()

    def read_arrivals(directory):
        rows = read_sorted_table(directory, "stop_events").to_pandas()
        rows = rows[rows["known_at"].map(lambda timestamp: timestamp.timestamp()) < city.batches[-1].stream_time]
        return rows[["vehicle", "stop_id", "arrival"]].to_numpy().tolist()

    assert read_arrivals(deployment.directory / "run") == read_arrivals(city.plain)
    assert not (deployment.directory / "run" / "summary.json").exists()
