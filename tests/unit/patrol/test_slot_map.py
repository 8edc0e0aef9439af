import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.errors import CommandRejectedError
from leafwatch.geometry import Point
from leafwatch.messages.commands import HarvestCommand
from leafwatch.patrol.slot_map import SlotGrid, SlotMap
from leafwatch.settings.layout import Grid, Layout


@given(st.floats(-360, 360), st.sampled_from([None, 0.3, -0.1]), st.integers(1, 21), st.floats(0, math.tau))
def test_point_near_slot_center_maps_to_that_slot(heading_deg, row_pitch_m, number, angle_rad):
    grid = SlotGrid(
        Grid(origin_m=(3, -4), heading_deg=heading_deg, pitch_m=0.15, count=7, rows=3, row_pitch_m=row_pitch_m)
    )
    center = grid.compute_slot_center(number)
    offset = 0.039 * Point(math.cos(angle_rad), math.sin(angle_rad))
    corners = [center + Point(x, y) for x in (-0.05, 0.05) for y in (-0.05, 0.05)]
    assert grid.find_slot_number(center + offset) == number
    assert number in grid.list_enclosed_slot_numbers(corners)


@pytest.mark.parametrize(
    ("selector", "expected_error"),
    [({"zone": "north"}, "no zone 'north'"), ({"rack": "A", "slot": 9}, "no slot"), ({"tray": 1}, "no slot")],
)
def test_harvest_command_without_matching_slot_is_rejected(selector, expected_error):
    slot_map = SlotMap(Layout(racks=[{"name": "A", "origin_m": (0, 0), "pitch_m": 0.2, "count": 4}]))
    with pytest.raises(CommandRejectedError, match=expected_error):
        slot_map.select_harvested_slots(HarvestCommand(type="harvest", **selector))
