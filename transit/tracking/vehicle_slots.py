"""Allocates the slots (array indexes) in which every stage stores its vehicles. A bus has one slot per route."""

import hashlib
import heapq
from collections.abc import Mapping

import numpy as np
import orjson
import pyarrow as pa

from ..errors import DataError

MAX_VEHICLES = 500_000

VehicleName = tuple[str | None, str, str]  # operator, route, vehicle


class VehicleSlots:
    """Maps vehicle names to slots, reusing the lowest free slot. `keys[slot]` is a hash of the slot's name."""

    def __init__(self) -> None:
        self._set_names([])

    def __len__(self) -> int:
        return len(self._names)

    def get_slot(self, name: VehicleName) -> int:
        """Return the slot of `name`, allocating one if needed."""
        if (slot := self._slots.get(name)) is not None:
            return slot
        if not self._free_slots:
            if len(self) >= MAX_VEHICLES:
                raise DataError(
                    f"more than {MAX_VEHICLES:,} vehicles at once; check that the vehicle column contains vehicle ids"
                )
            self._free_slots.append(len(self))
            self._names.append(None)
            self.keys.append(0)
        slot = self._slots[name] = heapq.heappop(self._free_slots)
        self._names[slot], self.keys[slot], self._vehicle_ids = name, _hash_name(name), None
        return slot

    def release_slots(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            if (name := self._names[slot]) is not None:
                del self._slots[name]
                self._names[slot] = None
                heapq.heappush(self._free_slots, slot)

    @property
    def vehicle_ids(self) -> pa.Array:
        """The vehicle id of each slot."""
        if self._vehicle_ids is None:
            self._vehicle_ids = pa.array([name[2] if name else "" for name in self._names], pa.string())
        return self._vehicle_ids

    def create_snapshot(self) -> dict[str, np.ndarray]:
        return {"names": np.frombuffer(orjson.dumps(self._names), np.uint8)}

    def restore_snapshot(self, snapshot: Mapping[str, np.ndarray]) -> None:
        self._set_names([name and tuple(name) for name in orjson.loads(snapshot["names"].tobytes())])

    def _set_names(self, names: list[VehicleName | None]) -> None:
        self._names = names
        self._slots = {name: slot for slot, name in enumerate(names) if name}
        self._free_slots = [slot for slot, name in enumerate(names) if not name]
        self._vehicle_ids: pa.Array | None = None
        self.keys = [_hash_name(name) if name else 0 for name in names]


def _hash_name(name: VehicleName) -> int:
    """Return a 62-bit hash of `name`. Unlike a slot, it is the same on every worker."""
    return int.from_bytes(hashlib.blake2b(orjson.dumps(name), digest_size=8).digest()) >> 2
