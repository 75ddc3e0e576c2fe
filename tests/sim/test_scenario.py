import pytest

from unbunch.sim.scenario import list_built_in_scenarios, load_scenario, save_scenario
from unbunch.transit.errors import InputError

ROUTE_TOML = '[[routes]]\nid = 7\nheadway_min = 5\ndirections = [{ name = "out", stops = 4 }]\n'


@pytest.mark.parametrize("name", list_built_in_scenarios())
def test_scenario_survives_save_and_load(name, tmp_path):
    save_scenario(load_scenario(name), tmp_path / "copy.toml")
    assert load_scenario(tmp_path / "copy.toml") == load_scenario(name)


def test_loader_accepts_bom_crlf_and_unpadded_times(tmp_path):
    text = 'first_departure = 07:00:00\nlast_departure = "9:30"\n' + ROUTE_TOML
    (file := tmp_path / "mine.toml").write_text(text, "utf-8-sig", newline="\r\n")
    scenario = load_scenario(file)
    assert (scenario.name, scenario.routes[0].id, scenario.first_departure) == ("mine", "7", "07:00")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("routes = [", "is not TOML"),
        ("", "routes: Field required"),
        (ROUTE_TOML + "headway = 3", "routes.0.headway: Extra inputs"),
        (ROUTE_TOML.replace("= 5", "= 0"), "routes.0.headway_min: Input should be greater than or equal to 0.5"),
        (ROUTE_TOML.replace("= 5", '= { "7am" = 5 }'), "routes.0.headway_min.7am: write a time of day as 07:30"),
        (ROUTE_TOML.replace("4 }", "4, link_m = [100] }"), "link_m has 1 values, but there are 3 links"),
        ('last_departure = "01:00"\n' + ROUTE_TOML, "write 01:00 at night as 25:00"),
        ('timezone = "Mars"\n' + ROUTE_TOML, "not a time zone"),
        (ROUTE_TOML + ROUTE_TOML, "two routes have the same id"),
        (ROUTE_TOML + "riders_per_hour = 9000\ndemand = 9000", "expected at most 100,000"),
    ],
)
def test_invalid_scenario_gives_one_line_error(text, message, tmp_path):
    (file := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=message) as raised:
        load_scenario(file)
    assert "\n" not in str(raised.value)
