"""`leafwatch run` in patrol mode, with Mosquitto as the broker."""

import json
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

import cv2
import jsonschema
import numpy as np
import pytest
import yaml

from leafwatch import Inspector
from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.strip import PITCH_PX, compute_slot_center, draw_rack_level
from support.command import run_leafwatch, write_settings
from support.polling import wait_until
from support.scenes import HEALTHY, MAGNESIUM, render_farm_images, render_scene

EVENT_SCHEMA = json.loads((Path(__file__).parents[2] / "docs/event.schema.json").read_text())
COLUMN_COUNT = 4
ROW_COUNT = 2
MM_PER_PX = 0.5
FRAME_WIDTH_PX = 1292
POSE_DELAY_FRAMES = 8
GRID = {"pitch_m": PITCH_PX * MM_PER_PX / 1000, "count": COLUMN_COUNT, "rows": ROW_COUNT}
FIRST_SLOT_CENTER = compute_slot_center(0, COLUMN_COUNT, ROW_COUNT)
SLOT_CONDITIONS = [HEALTHY, MAGNESIUM, HEALTHY, None, HEALTHY, HEALTHY, MAGNESIUM, HEALTHY]
EXPECTED_DIAGNOSES = [
    (number, condition.deficiency) for number, condition in enumerate(SLOT_CONDITIONS, start=1) if condition
]


@pytest.fixture(scope="module")
def level_image():
    plants = [
        draw_plant(np.random.default_rng(index), 130, condition) if condition else None
        for index, condition in enumerate(SLOT_CONDITIONS)
    ]
    return draw_rack_level(plants, ROW_COUNT)


@pytest.fixture
def write_patrol_settings(tmp_path, broker):
    def write_files(source, layout, mm_per_px=MM_PER_PX, **patrol_overrides):
        (tmp_path / "layout.yaml").write_text(yaml.safe_dump(layout))
        patrol = {"layout": "layout.yaml"} | patrol_overrides
        return write_settings(tmp_path, source, broker.port, mm_per_px=mm_per_px, patrol=patrol)

    return write_files


def list_diagnoses(plants, slot_field):
    return sorted((plant[slot_field], plant["diagnosis"] and plant["diagnosis"]["label"]) for plant in plants)


def select_fields(events, *names):
    return [tuple(event[name] for name in names) for event in events]


def write_pan_video(path, strip):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 30, (FRAME_WIDTH_PX, len(strip)))
    for pan_px in range(100, 2500, 48):
        writer.write(cv2.cvtColor(strip[:, pan_px : pan_px + FRAME_WIDTH_PX], cv2.COLOR_RGB2BGR))
    writer.release()


def test_delayed_poses_from_separate_broker_locate_each_plant(
    make_camera, level_image, write_patrol_settings, make_broker, make_subscriber, subscriber, start_command
):
    camera = make_camera([level_image], FRAME_WIDTH_PX)
    robot_broker = make_broker().start()
    robot = make_subscriber(robot_broker)
    robot.publish("lift", {"level": 2}, retain=True)
    settings_path = write_patrol_settings(
        source={"kind": "genicam", "producer": str(camera.producer)},
        layout={"racks": [{"name": 3, "origin_m": [0, 0.5], "levels": 2, "cultivar": "lollo", **GRID}]},
        position={"topic": ["uagv/v2/acme/r1/+", "lift"], "mqtt": {"port": robot_broker.port}},
        camera={"reach_m": 0.58},
        starts="on_command",
    )
    station = start_command("run", "--config", settings_path)
    wait_until(lambda: "camera is ready" in station.stderr and "listening" in station.stderr)
    wait_until(subscriber.get_statuses)

    def run_patrol(patrol_id, pans_px, publishes_poses):
        """Return the patrol's plant events."""
        subscriber.send_command({"type": "patrol", "action": "start", "id": patrol_id})
        messages = []
        for pan_px in [pans_px[0]] * 5 + list(pans_px) + [pans_px[-1]] * 15:
            camera["Pan"] = pan_px
            x_m = (pan_px + FRAME_WIDTH_PX / 2 - FIRST_SLOT_CENTER.x) * MM_PER_PX / 1000
            position = {"x": x_m, "y": 0, "theta": 0, "mapId": "hall"}
            messages.append({"timestamp": datetime.now(UTC).isoformat(), "agvPosition": position})
            if publishes_poses and len(messages) > POSE_DELAY_FRAMES:
                robot.client.publish("uagv/v2/acme/r1/visualization", json.dumps(messages[-1 - POSE_DELAY_FRAMES]))
            time.sleep(0.033)
        subscriber.send_command({"type": "patrol", "action": "end"})
        wait_until(lambda: (patrol_id, "ended") in select_fields(subscriber.get_events("patrol"), "patrol_id", "state"))
        return [plant for plant in subscriber.get_events("plant") if plant["patrol_id"] == patrol_id]

    plants = run_patrol("morning", range(300, 2300, 25), publishes_poses=True)
    assert list_diagnoses(plants, "slot") == EXPECTED_DIAGNOSES
    assert set(select_fields(plants, "rack", "level", "cultivar")) == {("3", 2, "lollo")}
    assert select_fields(subscriber.get_events("slot"), "location", "state") == [("rack 3, level 2, slot 4", "empty")]

    unlocated_plants = run_patrol("noon", range(2275, 300, -25), publishes_poses=False)
    assert select_fields(unlocated_plants, "location", "unlocated") == [("unknown", "stale_position")] * 7
    ended_patrols = [event for event in subscriber.get_events("patrol") if event["state"] == "ended"]
    assert select_fields(ended_patrols, "coverage", "unlocated_plants") == [(0.5, 0), (0, 7)]
    assert select_fields(subscriber.get_events("alert"), "zone", "label") == [("rack 3, level 2", "magnesium")]
    validator = jsonschema.Draft202012Validator(EVENT_SCHEMA)
    for event in subscriber.get_events():
        validator.validate(event)
    assert station.stop_with_signal(signal.SIGTERM) == 0


def test_marker_identifies_tray_slots_from_either_end(tmp_path, level_image, write_patrol_settings, subscriber):
    marker = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_1000).generateImageMarker(17, 70)
    left = round(FIRST_SLOT_CENTER.x) - 240 - 35
    top = round(FIRST_SLOT_CENTER.y) + 200 - 35
    tray_image = level_image.copy()
    tray_image[top : top + 70, left : left + 70] = marker[..., None] * 0.8 + 20
    rotated_tray_image = tray_image[::-1, ::-1]  # its marker comes into view last
    layout = {"trays": [{"first_marker": 10, "last_marker": 19, "marker_mm": 35, "origin_m": [0.12, 0.1], **GRID}]}
    settings_path = write_patrol_settings({"kind": "video", "path": "patrol.avi"}, layout, mm_per_px=None)

    plant_ids_by_run = []
    for strip, expected_alert_count in ((tray_image, 1), (rotated_tray_image, 0)):  # a restart repeats no alert
        write_pan_video(tmp_path / "patrol.avi", strip)
        subscriber.messages.clear()
        assert run_leafwatch("run", "--config", settings_path).returncode == 0
        subscriber.wait_until_offline()
        plants = subscriber.get_events("plant")
        assert list_diagnoses(plants, "tray_slot") == EXPECTED_DIAGNOSES
        assert [event["location"] for event in subscriber.get_events("slot")] == ["tray 17, slot 4"]
        assert subscriber.get_events("patrol")[-1]["coverage"] == 1
        assert len(subscriber.get_events("alert")) == expected_alert_count
        plant_ids_by_run.append({plant["location"]: plant["plant_id"] for plant in plants})
    assert plant_ids_by_run[0] == plant_ids_by_run[1]


def test_trigger_with_slot_address_is_answered_with_its_id_and_slot(
    make_camera, write_patrol_settings, subscriber, start_command
):
    three_plants = render_scene(HEALTHY, MAGNESIUM, HEALTHY).image
    camera = make_camera([three_plants, three_plants, render_scene().image, three_plants // 10, three_plants])
    layout = {
        "racks": [{"name": "A", "origin_m": [0, 0], "levels": 2, **GRID}],
        "zones": [{"name": "trial", "rack": "A", "levels": 2, "first_slot": 5, "baseline": "red"}],
    }
    source = {"kind": "genicam", "producer": str(camera.producer), "trigger": "software"}
    settings_path = write_patrol_settings(source, layout)
    for cultivar in ("green", "red"):
        Inspector(settings_path).learn_healthy(cultivar, render_farm_images(10, 0, Condition(cultivar)))
    station = start_command("run", "--config", settings_path)
    wait_until(lambda: "camera is ready" in station.stderr and subscriber.get_statuses())

    for trigger_id, slot in [("a", 1), ("b", 5), ("c", 1), ("d", 5), ("e", "Z-9")]:
        subscriber.send_command({"type": "trigger", "id": trigger_id, "level": 2, "slot": slot})
    wait_until(lambda: len(subscriber.get_events("scene")) == 5)
    scenes = subscriber.get_events("scene")
    assert select_fields(scenes, "trigger_id", "slot", "verdict", "unlocated") == [
        ("a", 1, "affected", None),
        ("b", 5, "affected", None),
        ("c", 1, "empty", None),
        ("d", 5, "unsure", None),
        ("e", "Z-9", "affected", "not_in_layout"),
    ]
    assert [len(scene["plant_ids"]) for scene in scenes] == [1, 1, 0, 0, 3]
    plants = subscriber.get_events("plant")[:2]
    assert select_fields(plants, "zone", "baseline") == [("rack A, level 2", "green"), ("trial", "red")]
    removed_ids = [event["gone_plant_id"] for event in subscriber.get_events("slot")]
    assert removed_ids == [plants[0]["plant_id"]], "a dark frame must not count as an empty slot"

    subscriber.send_command({"type": "harvest", "rack": "A", "levl": 1})
    subscriber.send_command({"type": "harvest", "zone": "trial"})
    wait_until(lambda: len(subscriber.get_events("slot")) == 2)
    assert subscriber.get_events("slot")[1]["gone_plant_id"] == plants[1]["plant_id"]
    assert "levl" in station.stderr
