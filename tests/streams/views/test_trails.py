from tests.support.synthetic import NOON, build_street, make_gps_pings, merge_pings, split_batches
from unbunch.streams.engine import Engine
from unbunch.streams.views import trails
from unbunch.transit.network.model import Network


def build_trails(pings, ends):
    engine, route_trails = Engine(Network(build_street())), trails.Trails()
    for batch in split_batches(pings, ends):
        route_trails.add_result(engine.process_batch(batch), batch.stream_time)
    return route_trails, trails.get_route_points(route_trails.get_pages(), 0, batch.stream_time)


def test_the_last_hour_is_kept_across_pages_and_older_pages_are_dropped(monkeypatch):
    pings = merge_pings(*(make_gps_pings([(at, 0), (at + 300, 3000)], vehicle=f"{at}") for at in range(0, 10_800, 300)))
    expected = build_trails(pings, [])[1]
    monkeypatch.setattr(trails, "PAGE_SIZE", 16)
    route_trails, paged = build_trails(pings, range(0, len(pings), 50))
    assert len(expected) > 150 and expected["time"].min() > NOON + 7200
    assert paged[["time", "journey", "position"]].tolist() == expected[["time", "journey", "position"]].tolist()
    assert len(route_trails._pages) * 16 < 1.5 * len(expected)
