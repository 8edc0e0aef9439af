"""Classification of the change between a slot's last two observations."""

from datetime import UTC, datetime

import pytest

from leafwatch_center.repositories.slots import SlotObservation, classify_change


def make_observation(state, plant_id="plant-1", labels=(), patrol_id="patrol"):
    return SlotObservation(
        stream_id=1,
        seq=1,
        time=datetime(2027, 1, 1, tzinfo=UTC),
        patrol_id=patrol_id,
        zone=None,
        state=state,
        plant_id=plant_id,
        labels=labels,
    )


HEALTHY = make_observation("healthy")
UNSURE = make_observation("unsure")
TIPBURN = make_observation("affected", labels=["tipburn"])
EMPTY = make_observation("empty", plant_id=None)


@pytest.mark.parametrize(
    ("previous", "current", "expected"),
    [
        (None, HEALTHY, None),
        (None, EMPTY, None),
        (None, UNSURE, "newly_unsure"),
        (None, TIPBURN, "newly_affected"),
        (HEALTHY, TIPBURN, "newly_affected"),
        (TIPBURN, TIPBURN, None),
        (TIPBURN, make_observation("affected", labels=["tipburn", "decayed"]), "newly_affected"),
        (TIPBURN, make_observation("affected", "plant-2", ["tipburn"]), "newly_affected"),
        (TIPBURN, make_observation("affected", "plant-2", ["tipburn"], patrol_id=None), None),
        (TIPBURN, HEALTHY, "recovered"),
        (UNSURE, UNSURE, None),
        (UNSURE, HEALTHY, None),
        (HEALTHY, EMPTY, "emptied"),
        (EMPTY, EMPTY, None),
        (EMPTY, HEALTHY, "planted"),
    ],
)
def test_change_between_observations(previous, current, expected):
    assert classify_change(current, previous) == expected
