import json
from datetime import UTC, datetime, timedelta

import pytest

from leafwatch.geometry import Box, Point
from leafwatch.patrol.locator import SlotLocator
from leafwatch.patrol.pose_history import PoseHistory
from leafwatch.patrol.slot_map import Slot, SlotMap
from leafwatch.settings.layout import Layout
from leafwatch.settings.schema import StationSettings
from leafwatch.tracking.track import TrackPoint

NOW = datetime(2027, 1, 4, tzinfo=UTC)
NOW_S = 10  # the monotonic time at NOW
FRAME_TIMESTAMP_S = 9
FRAME_BOX = Box(0, 0, 1000, 800)
# The aisle runs along the x axis, with rack A on its left and rack B on its right.
GRID = {"pitch_m": 0.2, "count": 50, "rows": 2, "levels": 3, "map": "hall"}
LAYOUT = Layout(
    racks=[
        {"name": "A", "origin_m": (0, 0.6), **GRID},
        {"name": "B", "origin_m": (0, -0.6), "row_pitch_m": -0.2, **GRID},
    ]
)


def create_locator(*messages, position=(), **camera):
    """All `messages` arrive at NOW."""
    patrol = {"layout": __file__, "position": {"topic": "p", **dict(position)}, "camera": {"reach_m": 0.6} | camera}
    settings = StationSettings(site="s", station="t", source={"kind": "simulator"}, mm_per_px=1, patrol=patrol)
    locator = SlotLocator(SlotMap(LAYOUT), settings, PoseHistory(settings.patrol))
    for message in messages:
        locator.poses.add_message(json.dumps(message).encode(), NOW_S, NOW)
    return locator


def make_pose(age_s, x, **overrides):
    return {"time": (NOW - timedelta(seconds=age_s)).isoformat(), "x": x, "y": 0, "theta": 0} | overrides


def make_vda_pose(age_s, x, key="agvPosition", **overrides):
    position = {"x": x, "y": 0, "theta": 0, "mapId": "hall"} | overrides
    timestamp = make_pose(age_s, x)["time"]
    return {"headerId": 1, "timestamp": timestamp, "serialNumber": "r1", key: position, "errors": []}


def locate_plant(locator, right_px=0, up_px=0):
    """Return the rack slot at this offset from the frame's center, or the reason why it is unknown."""
    track_point = TrackPoint(FRAME_TIMESTAMP_S, FRAME_BOX.center + Point(right_px, -up_px))
    location = locator.locate_plant([track_point], FRAME_BOX)
    return location.rack_slot or location.unlocated_reason


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([make_pose(1.25, 1), make_pose(0.5, 1.6)], Slot("A", 2, 7)),
        ([make_pose(0.5, 1.6), make_pose(1.25, 1)], Slot("A", 2, 7)),
        ([make_pose(1.25, 1, level=3, side="right"), make_pose(0.5, 1.6)], Slot("B", 3, 7)),
        ([make_pose(1.25, 1), make_pose(0.5, 1.6, level=3)], Slot("A", 2, 7)),
        ([make_vda_pose(1.25, 1, positionInitialized=True), make_vda_pose(0.5, 1.6)], Slot("A", 2, 7)),
        ([make_vda_pose(1.25, 1, "mobileRobotPosition", localized=True), make_vda_pose(0.5, 1.6)], Slot("A", 2, 7)),
        ([make_pose(1.25, 1, time=NOW.timestamp() - 1.25), make_pose(0.5, 1.6)], Slot("A", 2, 7)),
        ([make_pose(1.2, 1, theta=3.1), make_pose(0.8, 1, theta=-3.1)], Slot("B", 2, 6)),
        ([], "no_position"),
        ([make_pose(1.01, 1)], "stale_position"),
        ([make_pose(1.9, 1), make_pose(0.5, 1)], "stale_position"),
        ([make_pose(1.05, 1), make_pose(0.95, 5)], "stale_position"),
        ([make_vda_pose(1.25, 1, positionInitialized=False), make_vda_pose(0.5, 1)], "no_position"),
        ([make_vda_pose(1.25, 1, mapId="yard"), make_vda_pose(0.5, 1, mapId="yard")], "off_layout"),
        ([make_pose(1.25, 1, level=None), make_pose(0.5, 1)], "no_level"),
        ([make_pose(1.25, 1, level=4), make_pose(0.5, 1)], "off_layout"),
        ([make_pose(1.25, 1.1), make_pose(0.5, 1.1)], "off_layout"),
    ],
)
def test_pose_is_interpolated_at_frame_timestamp(messages, expected):
    assert locate_plant(create_locator(*messages, level=2)) == expected


@pytest.mark.parametrize(
    ("camera", "side", "expected"),
    [
        ({}, "left", Slot("A", 1, 50 + 8)),
        ({"ahead_m": 0.4}, "left", Slot("A", 1, 50 + 10)),
        ({"forward_in_picture": "up", "reach_m": 1}, "left", Slot("A", 1, 7)),
        ({"forward_in_picture": "down", "reach_m": 0.4}, "left", Slot("A", 1, 50 + 5)),
        ({}, "right", Slot("B", 1, 50 + 4)),
        ({"turns_with_side": False, "reach_m": 0.8}, "right", Slot("B", 1, 8)),
    ],
)
def test_slot_depends_on_camera_mount_and_pixel_offset(camera, side, expected):
    locator = create_locator(make_pose(1.5, 1, side=side), make_pose(0.6, 1), level=1, **camera)
    assert locate_plant(locator, right_px=400, up_px=200) == expected


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (make_pose(-3, 1), "3.0 s ahead"),
        (make_pose(3600, 1), "3600.0 s behind"),
        (make_pose(0, 1, theta=90), "theta"),
        (make_pose(0, float("nan")), "finite"),
        (make_pose(0, 1, time="2027-01-04T00:00:00"), "timezone"),
        ({"x": 1, "y": 2}, "heading_deg"),
        ({"pose": {"x": 1}}, "no position"),
        ([1, 2], "object"),
    ],
)
def test_invalid_position_message_is_rejected_with_error(message, expected_error):
    poses = create_locator(message).poses
    assert not poses.has_pose_since(0)
    assert expected_error in poses.last_error


def test_retained_position_is_ignored_and_retained_level_applies_until_disconnect():
    locator = create_locator(position={"latency_s": 0.5, "heading_deg": 0})
    locator.poses.add_message(b'{"x": 5, "y": 0, "level": 1}', 9.2, NOW, is_retained=True)
    locator.poses.add_message(b'{"level": 3}', 8, NOW, is_retained=True)
    locator.poses.add_message(b'{"x": 1, "y": 0}', 9.7, NOW)
    assert locate_plant(locator) == "no_position"
    locator.poses.add_message(b'{"x": 1, "y": 0}', 9.3, NOW)
    assert locate_plant(locator) == Slot("A", 3, 6)
    locator.poses.record_disconnect(8.5)
    assert locate_plant(locator) == "no_level"
