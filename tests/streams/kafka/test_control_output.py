import shutil

from tests.support.assertions import assert_same_runs
from tests.support.deployment import wait_until
from tests.support.processors import publish_and_interrupt, publish_city, record_next_run, run_predictions


def test_control_keeps_an_earlier_replay_through_a_kill_and_then_replaces_it(deployment, city):
    output_directory = shutil.copytree(city.lstm, deployment.directory / "run")
    publish_and_interrupt(deployment, city, city.batches[:10])
    run_predictions(deployment)
    control = deployment.start_control("--out", output_directory)
    wait_until((output_directory / ".staging" / ".checkpoint").exists, lambda: control.output)
    control.kill()
    assert_same_runs(output_directory, city.lstm)

    publish_city(deployment, city)
    run_predictions(deployment)
    assert_same_runs(record_next_run(deployment), city.plain)
    assert not list(output_directory.glob(".*"))
