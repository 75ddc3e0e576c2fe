from dataclasses import dataclass

import numpy as np
import pytest

from unbunch.transit.schema import StateMismatchError, declare_changes, dump_fields, load_fields
from unbunch.transit.state import CompositeState, State, create_default_row, restore_state
from unbunch.transit.tracking.vehicle_slots import VehicleSlots


def create_dtype(**field_types):
    return np.dtype(list(field_types.items()), align=True)


BUS = create_dtype(load="f4", route="i4")


def create_snapshot():
    stage = State(buses=create_default_row(BUS, load=7, route=2), links=np.ones((1, 2)))
    stage.get_rows("buses", 1), stage.get_rows("links", 1)
    return CompositeState(stage=stage, fleet=VehicleSlots()).create_snapshot()


def create_state(**overrides):
    arrays = {"buses": create_default_row(BUS), "links": np.zeros((1, 2))} | overrides
    return State(**{name: row for name, row in arrays.items() if row is not None})


def test_growing_keeps_old_rows_and_appends_default_rows():
    state = State(buses=create_default_row(create_dtype(load="f4"), load=-1))
    state.get_rows("buses", 1)["load"] = 7
    assert list(state.get_rows("buses", 3)["load"]) == [7, -1, -1]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"buses": create_default_row(create_dtype(load="f4"))}, "'stage.buses.route' is an unknown field"),
        (
            {"buses": create_default_row(create_dtype(load="f4", route="i4", age="i1"))},
            "'stage.buses.age' is a missing field",
        ),
        (
            {"buses": create_default_row(create_dtype(load="f4", route="i2"))},
            "'stage.buses.route' has dtype int32, expected int16",
        ),
        (
            {"buses": create_default_row(create_dtype(load=("f4", 2), route="i4"))},
            "'stage.buses.load' has dtype float32",
        ),
        ({"buses": np.zeros(1)}, "'stage.buses' has dtype"),
        ({"links": None}, "'stage.links' is an unknown array"),
        ({"stops": np.zeros(1)}, "'stage.stops' is a missing array"),
        ({"links": np.zeros((1, 3))}, "'stage.links' has shape"),
        ({"links": np.zeros((1, 2), "f4")}, "'stage.links' has dtype float64, expected float32"),
    ],
)
def test_an_undeclared_difference_raises_with_its_path(overrides, expected):
    with pytest.raises(StateMismatchError, match=expected):
        CompositeState(stage=create_state(**overrides), fleet=VehicleSlots()).restore_snapshot(create_snapshot())


def test_an_undeclared_part_raises():
    with pytest.raises(StateMismatchError, match=r"'fleet\.names' is an unknown"):
        restore_state(CompositeState(stage=create_state()), create_snapshot())
    with pytest.raises(StateMismatchError, match=r"'spare\.names' is a missing"):
        CompositeState(stage=create_state(), fleet=VehicleSlots(), spare=VehicleSlots()).restore_snapshot(
            create_snapshot()
        )


def test_custom_restore_must_read_every_array():
    with pytest.raises(StateMismatchError, match=r"'fleet\.keys' is an unknown array"):
        CompositeState(stage=create_state(), fleet=VehicleSlots()).restore_snapshot(
            create_snapshot() | {"fleet.keys": np.zeros(1)}
        )


def test_declared_field_changes_migrate():
    bus = create_dtype(mode="i1", riders=("f8", 2), line="i8")
    declare_changes(bus, added={"mode": -1, "line": lambda stored: stored["route"] + 100}, removed=["route"])
    declare_changes(bus, stored_as={"riders": "load"}, converted={"riders": lambda load: load[:, None] * [1, 2]})
    stage = create_state(buses=create_default_row(bus))
    state = CompositeState(stage=stage, fleet=VehicleSlots())
    for snapshot in (create_snapshot, state.create_snapshot):
        state.restore_snapshot(snapshot())
        (row,) = stage.get_rows("buses", 1)
        assert (row["mode"], list(row["riders"]), row["line"]) == (-1, [7, 14], 102)
    assert state.create_snapshot()["stage.buses"].dtype.names == ("mode", "load", "line")


def test_declared_array_and_part_changes_migrate():
    stage = State(edges=np.zeros((1, 4)), stops=np.full(1, 5)).declare_changes(
        added=["stops"],
        removed=["buses"],
        stored_as={"edges": "links"},
        converted={"edges": lambda links: np.tile(links, 2)},
    )
    state = CompositeState(step=stage, spare=VehicleSlots())
    state.declare_changes(added=["spare"], removed=["fleet"], stored_as={"step": "stage"})
    for snapshot in (create_snapshot, state.create_snapshot):
        restore_state(state, snapshot())
        assert stage.get_rows("edges", 0).tolist() == [[1, 1, 1, 1]] and stage.get_rows("stops", 1).tolist() == [5]
    assert sorted(state.create_snapshot()) == ["spare.names", "stage.links", "stage.stops"]


def test_dataclass_fields_keep_their_stored_names_and_never_fall_back_on_defaults():
    @dataclass
    class Progress:
        stream_time: float = 0.0
        epoch: int = 0

    declare_changes(Progress, stored_as={"stream_time": "clock"})
    assert dump_fields(Progress(5.0, 1)) == {"clock": 5.0, "epoch": 1}
    with pytest.raises(StateMismatchError, match="'epoch' is a missing field"):
        load_fields(Progress, {"clock": 5.0})
    declare_changes(Progress, added={"epoch": 3})
    assert load_fields(Progress, {"clock": 5.0}) == Progress(5.0, 3)


@pytest.mark.parametrize("changes", [{"added": ["typo"]}, {"removed": ["links"]}, {"stored_as": {"links": "buses"}}])
def test_a_contradictory_declaration_is_refused(changes):
    with pytest.raises(ValueError, match=r"typo|links|buses"):
        create_state().declare_changes(**changes)
