"""The whole station: images, a GenTL producer, harvesters, `leafwatch run`, mosquitto and a subscriber."""

import io
import json
import signal
from pathlib import Path

import genicam
import jsonschema
import numpy as np
import PIL.Image
import pytest

from leafwatch import read_photo
from leafwatch.geometry import Box
from leafwatch.image_io import list_images
from leafwatch.resizing import resize
from support.command import run_leafwatch, write_settings
from support.harness import render_small_head
from support.polling import wait_until

EVENT_SCHEMA = json.loads((Path(__file__).parents[2] / "docs/event.schema.json").read_text())


def get_validated_events(subscriber, event_type=None):
    """Check the schema, topic and numbering of all events so far, and return those of `event_type`, or all."""
    validator = jsonschema.Draft202012Validator(EVENT_SCHEMA)
    events = []
    for message in [message for message in subscriber.messages if "/events/" in message.topic]:
        event = json.loads(message.payload)
        validator.validate(event)
        assert message.topic == f"leafwatch/farm/robot-1/events/{event['type']}"
        assert message.qos == 1
        events.append(event)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert len({event["id"] for event in events}) == len(events)
    return [event for event in events if event_type in (None, event["type"])]


@pytest.fixture
def start_camera_station(tmp_path, broker, subscriber, start_command):
    def start_station(producer, **source_settings):
        source = {"kind": "genicam", "producer": str(producer), **source_settings}
        station = start_command("run", "--config", write_settings(tmp_path, source, broker.port))
        wait_until(lambda: "camera is ready" in station.stderr and subscriber.get_statuses())
        return station

    return start_station


def test_free_running_camera_produces_events(make_camera, head_images, start_camera_station, subscriber):
    camera = make_camera(head_images)
    camera["FramesPerSourceImage"] = 20
    station = start_camera_station(camera.producer, profile="mer-125-30gc")
    wait_until(lambda: len(subscriber.get_events("plant")) >= 3)
    assert station.stop_with_signal(signal.SIGTERM) == 0
    assert subscriber.wait_until_offline()["reason"] == "stopped"

    healthy_plant, deficient_plant, decayed_plant = get_validated_events(subscriber, "plant")[:3]
    assert healthy_plant["verdict"] == "healthy"
    assert deficient_plant["verdict"] == "affected"
    assert decayed_plant["verdict"] == "affected"
    deficiency = subscriber.get_events("deficiency")[0]
    assert deficiency["label"] == "magnesium"
    assert deficiency["plant_id"] == deficient_plant["plant_id"]
    (defect,) = [event for event in subscriber.get_events("defect") if event["plant_id"] == decayed_plant["plant_id"]]
    assert defect["label"] == "decayed"
    evidence_image = np.asarray(PIL.Image.open(io.BytesIO(subscriber.get_evidence()[defect["evidence"]])))
    expected_image = head_images[2][Box(*defect["evidence_box"]).slices]
    assert evidence_image.shape == expected_image.shape
    assert np.abs(evidence_image.astype(int) - expected_image).mean() < 4


def test_real_tipburn_is_detected_through_the_camera(make_camera, dataset_root, start_camera_station, subscriber):
    paths = [
        path for path in list_images(dataset_root / "lettuce-tipburn/val/images") if path.name.startswith("12days")
    ]
    camera = make_camera([resize(np.rot90(read_photo(path)).copy(), 1292, 964) for path in paths])
    start_camera_station(camera.producer, trigger="hardware")
    for count in range(1, len(paths) + 1):
        camera["Pulses"] = count
        wait_until(lambda count=count: len(subscriber.get_events("scene")) == count)
    tipburn_sources = {event["source"] for event in get_validated_events(subscriber) if event.get("label") == "tipburn"}
    assert len(tipburn_sources) >= len(paths) / 2


def test_frames_from_the_genicam_package_producer_are_inspected(start_camera_station, subscriber):
    station = start_camera_station(Path(genicam.__file__).with_name("viky.cti"), serial="0")
    wait_until(lambda: subscriber.get_statuses()[-1]["frames"] >= 5)
    assert station.stop_with_signal(signal.SIGINT) == 0


def test_each_trigger_gets_one_scene_with_its_id(make_camera, head_images, start_camera_station, subscriber):
    subscriber.send_command({"type": "trigger", "id": "stale"}, retain=True)
    camera = make_camera([head_images[1], np.ascontiguousarray(head_images[0] // 10)])
    start_camera_station(camera.producer, trigger="software")
    for command in [b"\xff{", {"type": "reboot"}, {"type": "trigger", "id": "slot/14 #"}, {"type": "trigger", "id": 7}]:
        subscriber.send_command(command)
    wait_until(lambda: len(subscriber.get_events("scene")) == 2)
    plant, *_, first_scene, second_scene = get_validated_events(subscriber)
    assert first_scene["trigger_id"] == "slot/14 #"
    assert first_scene["verdict"] == "affected"
    assert first_scene["plant_ids"] == [plant["plant_id"]]
    assert second_scene["trigger_id"] == "7"
    assert second_scene["verdict"] == "unsure"
    assert second_scene["reason"] == "dark"


def test_trigger_to_a_free_running_camera_gets_a_scene(make_camera, head_images, start_camera_station, subscriber):
    start_camera_station(make_camera(head_images[:1]).producer)
    subscriber.send_command({"type": "trigger", "id": "a"})
    (scene,) = wait_until(lambda: subscriber.get_events("scene"))
    assert scene["trigger_id"] == "a"
    assert scene["verdict"] == "unsure"
    assert scene["reason"] == "no_picture"


def test_disconnected_camera_raises_and_clears_one_alert(make_camera, head_images, start_camera_station, subscriber):
    camera = make_camera(head_images[:1])
    station = start_camera_station(camera.producer)
    wait_until(lambda: subscriber.get_events("plant"))
    camera["Unplugged"] = 1
    wait_until(lambda: "no camera found" in station.stderr)
    camera["Unplugged"] = 0
    wait_until(lambda: len(subscriber.get_events("alert")) == 2)
    station.stop_with_signal(signal.SIGTERM)
    subscriber.wait_until_offline()
    alerts = [(alert["condition"], alert["state"]) for alert in get_validated_events(subscriber, "alert")]
    assert alerts == [("camera", "raised"), ("camera", "cleared")]
    assert len(subscriber.get_events("plant")) == 1, "the plant in view must not be reported again"


def test_dark_frames_raise_an_alert_and_produce_no_plant(make_camera, head_images, start_camera_station, subscriber):
    camera = make_camera([head_images[0] // 10, head_images[0]])
    camera["FramesPerSourceImage"] = 40
    start_camera_station(camera.producer)
    wait_until(lambda: len(subscriber.get_events("alert")) >= 2)
    raised_alert, plant, cleared_alert = get_validated_events(subscriber)[:3]
    assert raised_alert["state"] == "raised"
    assert raised_alert["message"] == "frames cannot be inspected: dark"
    assert plant["type"] == "plant"
    assert cleared_alert["state"] == "cleared"


def test_drift_reference_persists_across_a_restart(harness):
    camera, source = harness.add_camera([render_small_head()], trigger="software", trigger_interval_s=0.02)
    camera["Optics"] = 1
    camera["Dimmer"] = 1
    harness.configure(source, alerts={"drift_plants": 10})
    harness.start()
    harness.wait_for_events(30)
    harness.stop()
    camera["Dimmer"] = 0.45
    harness.start()
    wait_until(harness.get_alerts)
    camera["Dimmer"] = 1
    wait_until(lambda: len(harness.get_alerts()) == 2)
    assert harness.get_alert_states("fading_light") == ["raised", "cleared"]


def test_unreadable_image_is_reported_and_the_others_are_inspected(tmp_path, head_image_directory, broker, subscriber):
    (head_image_directory / "0-empty.jpg").touch()
    source = {"kind": "folder", "path": str(head_image_directory)}
    settings_path = write_settings(tmp_path, source, broker.port, evidence={"healthy_share": 1})
    process = run_leafwatch("run", "--config", settings_path)
    subscriber.wait_until_offline()
    assert process.returncode == 1
    assert process.stdout == ""
    assert len(subscriber.get_evidence()) == 3
    assert [(scene["verdict"], scene["error"]) for scene in get_validated_events(subscriber, "scene")] == [
        ("unsure", "the file is empty"),
        ("healthy", None),
        ("affected", None),
        ("affected", None),
    ]


def test_minimal_settings_detect_tipburn_in_real_images(tmp_path, dataset_root, broker, subscriber):
    image_directory = dataset_root / "lettuce-tipburn/test/images"
    source = {"kind": "folder", "path": str(image_directory)}
    process = run_leafwatch("run", "--config", write_settings(tmp_path, source, broker.port))
    subscriber.wait_until_offline()
    assert process.returncode == 0
    sources_with_plants = {plant["source"] for plant in get_validated_events(subscriber, "plant")}
    assert len(sources_with_plants) >= 0.9 * len(list_images(image_directory))
    assert [defect["label"] for defect in subscriber.get_events("defect")].count("tipburn") >= 10


def test_invalid_settings_exit_with_code_2(tmp_path):
    process = run_leafwatch("run", "--config", write_settings(tmp_path, {"kind": "simulater"}))
    assert process.returncode == 2
    assert "did you mean 'simulator'" in process.stderr
    assert "Traceback" not in process.stderr
