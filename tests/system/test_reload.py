"""Files are edited while `leafwatch run` is running."""

import hashlib
import itertools
import os
import pty
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing

import pytest
import yaml

from leafwatch.settings.loader import load_settings, load_station_config
from leafwatch.sorting.simulated_plc import SimulatedPlc
from leafwatch.station.last_known_good import INDEX_FILE_NAME, REJECTION_FILE_NAME
from support.command import LEAFWATCH_EXECUTABLE, run_leafwatch
from support.fault_scenarios.reloading import serialize_model_variant
from support.harness import DIRECTORY_SOURCE, render_small_head
from support.mosquitto import find_free_port
from support.polling import wait_until
from support.scenes import HEALTHY, render_scene
from support.stall_injection import build_stallable_command

SLOW_DIRECTORY_SOURCE = DIRECTORY_SOURCE | {"interval_s": 0.1}
RELOAD_TIMEOUT_S = 4  # the documented limit is 2 s, which benchmarks/faults.py measures on an idle machine


def edit_settings(harness, **changes):
    """Replace the file by renaming, as an editor does."""
    temporary_path = harness.directory / ".draft"
    temporary_path.write_text(yaml.safe_dump(yaml.safe_load(harness.settings.read_text()) | changes))
    temporary_path.replace(harness.settings)


def wait_for_adoption(harness):
    """Return the hash of the settings in the files, once the station uses them."""
    expected_sha256 = load_station_config(harness.settings).compute_sha256()

    def is_adopted():
        status = harness.get_status()
        return status.settings_sha256 == expected_sha256 and not status.settings_error

    wait_until(is_adopted, RELOAD_TIMEOUT_S)
    return expected_sha256


def wait_for_rejection(harness, expected_text):
    wait_until(lambda: expected_text in (harness.get_status().settings_error or ""), RELOAD_TIMEOUT_S)


def wait_for_cache_file(harness, file_name, expected_text):
    def contains_text():
        return any(expected_text in path.read_text() for path in (harness.directory / "home").rglob(file_name))

    wait_until(contains_text)


def test_each_event_names_the_settings_and_models_that_produced_it(harness):
    models_directory = harness.directory / "models"
    models_directory.mkdir()
    harness.configure(SLOW_DIRECTORY_SOURCE, models={"dir": "models"})
    harness.start()
    harness.wait_for_events()
    first_status = harness.get_status()
    edit_settings(harness, mm_per_px=0.5)
    second_sha256 = wait_for_adoption(harness)

    content = serialize_model_variant("classify")
    with (models_directory / "mine.onnx").open("wb", buffering=0) as model_file:
        model_file.write(content[: len(content) // 2])
        time.sleep(1)  # longer than the debounce delay
        assert harness.get_status().models_sha256 == first_status.models_sha256
        model_file.write(content[len(content) // 2 :])
    new_model_hashes = first_status.models_sha256 | {"classify": hashlib.sha256(content).hexdigest()}
    wait_until(lambda: harness.get_status().models_sha256 == new_model_hashes, RELOAD_TIMEOUT_S)
    wait_until(lambda: harness.subscriber.get_events()[-1]["models_sha256"] == new_model_hashes)
    last_status = harness.stop()

    provenances = [
        (plant["settings_sha256"], plant["models_sha256"], bool(plant["traits"]["area_mm2"]))
        for plant in harness.subscriber.get_events("plant")
    ]
    assert [provenance for provenance, _ in itertools.groupby(provenances)] == [
        (first_status.settings_sha256, first_status.models_sha256, False),
        (second_sha256, first_status.models_sha256, True),
        (second_sha256, new_model_hashes, True),
    ]
    assert last_status["run_id"] == first_status.run_id
    assert harness.check_sequence().gaps == []
    assert harness.get_alerts() == []


def test_invalid_edit_is_reported_and_has_no_effect_even_after_a_restart(harness):
    models_directory = harness.directory / "models"
    models_directory.mkdir()
    (models_directory / "mine.onnx").write_bytes(serialize_model_variant("detect"))
    layout_path = harness.directory / "layout.yaml"
    layout_path.write_text("racks: [{name: 3, origin_m: [0, 0], pitch_m: 0.2, count: 5}]")
    patrol = {"layout": "layout.yaml", "position": {"topic": "p"}}
    credentials = {"username": "robot-1", "password": "sesame-0123"}
    harness.configure(SLOW_DIRECTORY_SOURCE, models={"dir": "models"}, mm_per_px=0.5, patrol=patrol, mqtt=credentials)
    valid_sha256 = load_station_config(harness.settings).compute_sha256()
    valid_text = harness.settings.read_text()
    harness.start()
    model_hashes = harness.get_status().models_sha256
    for changes, expected_text in [
        ({"station": "robot-2"}, "a change of station needs a restart"),
        ({"roi": [5000, 0, 6000, 100]}, "outside"),
        ({"alerts": {"advice": {"tipburm": "x"}}}, "did you mean 'tipburn'"),
        ({"mqtt": {"port": find_free_port()}}, "Connection refused"),
        ({"mqtt": {"password sesame-0123": None}}, "unknown key"),
    ]:
        harness.settings.write_text(valid_text)
        edit_settings(harness, mm_per_px=9, **changes)
        wait_for_rejection(harness, expected_text)
        assert harness.get_status().settings_sha256 == valid_sha256
    wait_until(lambda: "unknown key" in harness.subscriber.get_statuses()[-1].get("settings_error", ""))
    first_run_log = harness.station.stderr

    harness.kill()
    harness.settings.write_bytes(b"\0" * 100)
    shutil.rmtree(models_directory)
    layout_path.unlink()
    harness.start()
    harness.wait_for_events()
    wait_for_rejection(harness, "plain text")
    assert harness.get_status().settings_sha256 == valid_sha256
    assert harness.get_status().models_sha256 == model_hashes
    harness.configure(SLOW_DIRECTORY_SOURCE)
    wait_for_adoption(harness)
    harness.stop()
    assert harness.get_alert_states("settings") == ["raised", "cleared"]
    alert_message = harness.get_alerts("settings")[0]["message"]
    assert "needs a restart" in alert_message
    assert alert_message in first_run_log
    assert "sesame" not in first_run_log
    assert "sesame" not in harness.station.stderr
    assert b"sesame" not in b"".join(message.payload for message in harness.subscriber.messages)


def test_unreachable_broker_stays_rejected_after_a_restart_until_it_is_reachable(harness, make_broker, make_subscriber):
    harness.configure(SLOW_DIRECTORY_SOURCE)
    harness.start()
    new_broker = make_broker()
    harness.configure(SLOW_DIRECTORY_SOURCE, port=new_broker.port)
    wait_for_rejection(harness, "Connection refused")
    wait_for_cache_file(harness, REJECTION_FILE_NAME, "Connection refused")
    harness.kill()
    harness.start()
    harness.wait_for_events()
    new_subscriber = make_subscriber(new_broker.start())
    harness.station.process.send_signal(signal.SIGHUP)
    wait_until(new_subscriber.get_events)
    assert harness.subscriber.wait_until_offline()["reason"] == "stopped"
    sequence_numbers = {event["seq"] for event in harness.subscriber.get_events() + new_subscriber.get_events()}
    assert sequence_numbers == set(range(1, max(sequence_numbers) + 1))


def test_stop_during_a_reconnection_publishes_the_offline_status(harness):
    harness.configure(SLOW_DIRECTORY_SOURCE)
    harness.start()
    harness.configure(SLOW_DIRECTORY_SOURCE, mqtt={"keepalive_s": 20})
    wait_for_adoption(harness)
    assert harness.stop()["reason"] == "stopped"


def test_edit_that_removes_loop_does_not_end_the_station(harness):
    harness.configure(SLOW_DIRECTORY_SOURCE)
    harness.start()
    edit_settings(harness, source=SLOW_DIRECTORY_SOURCE | {"loop": False})
    wait_for_adoption(harness)
    time.sleep(1.5)  # the source is exhausted and the outbox is empty by then
    edit_settings(harness, source=SLOW_DIRECTORY_SOURCE)
    wait_for_adoption(harness)


def test_batch_job_is_not_rerun_from_the_last_known_good_cache(harness):
    harness.configure(DIRECTORY_SOURCE | {"loop": False})
    assert run_leafwatch("run", "--config", harness.settings).returncode == 0
    harness.settings.write_text("site: [")
    assert run_leafwatch("run", "--config", harness.settings).returncode == 2


def test_camera_applies_a_light_profile_atomically(harness):
    camera, source = harness.add_camera([render_small_head()], frame_rate=10)
    profile_path = harness.directory / "calibration/lights/ring.yaml"
    profile_path.parent.mkdir(parents=True)
    profile_path.write_text("exposure_us: 1000\ngain_db: 1")
    harness.configure(source, light={"profile": "ring"})
    harness.start()
    wait_until(lambda: harness.subscriber.get_events("plant"))
    profile_path.write_text("exposure_us: 2000\ngain_db: 2")
    valid_sha256 = wait_for_adoption(harness)
    assert camera["ExposureTime"] == 2000
    assert camera["Gain"] == 2
    profile_path.write_text("exposure_us: 3000\ngain_db: 99")
    wait_for_rejection(harness, "expected 0 to 24")
    assert camera["ExposureTime"] == 2000
    assert camera["Gain"] == 2
    assert len(harness.subscriber.get_events("plant")) == 1, "the plant in view must not be reported again"

    harness.kill()
    harness.launch()
    wait_until(lambda: "camera is ready" in harness.station.stderr)
    assert harness.get_status().settings_sha256 == valid_sha256
    profile_path.write_text("exposure_us: 2000\ngain_db: 2")
    for changes, expected_text in [
        ({"serial": "none"}, "no camera with serial"),
        ({"features": {"Gian": 1}}, "'Gain'"),
    ]:
        edit_settings(harness, source=source | changes)
        wait_for_rejection(harness, expected_text)
        frame_count = harness.get_status().frames
        wait_until(lambda frame_count=frame_count: harness.get_status().frames > frame_count + 1)
    edit_settings(harness, source=source | {"frame_rate": 20})
    wait_for_adoption(harness)
    wait_until(lambda: camera["AcquisitionFrameRate"] == 20)
    assert harness.get_alerts("camera") == []


def test_line_adopts_new_grades_without_disconnecting_its_plc(harness, head_images):
    _, source = harness.add_camera(head_images[2:], trigger="software")
    line = {"modbus": {"host": "127.0.0.1", "port": find_free_port()}, "deadline_ms": 1000, "most_lag_ms": 300}
    harness.configure(source, line=line)
    harness.start()
    decided_heads = []
    with closing(SimulatedPlc(load_settings(harness.settings).line, decided_heads.append)) as plc:

        def sort_head():
            wait_until(lambda: plc.is_ready)
            head = plc.announce_head()
            wait_until(lambda: head in decided_heads)
            return head

        assert not sort_head().passed
        line["grades"] = [{"name": "soup", "allow": "any"}]
        edit_settings(harness, line=line)
        wait_for_adoption(harness)
        assert plc.is_ready
        assert sort_head().passed
        with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
            modbus = {"host": "127.0.0.1", "port": occupied_socket.getsockname()[1]}
            edit_settings(harness, line=line | {"modbus": modbus})
            wait_for_rejection(harness, "cannot listen")
        time.sleep(0.3)  # for the PLC to notice that the server has restarted
        assert sort_head().passed


def test_patrol_continues_across_a_layout_change(harness):
    _, source = harness.add_camera([render_small_head()], trigger="software")
    layout_path = harness.directory / "layout.yaml"
    layout_path.write_text("racks: [{name: a, origin_m: [0, 0], pitch_m: 0.2, count: 2}]")
    harness.configure(source, patrol={"layout": "layout.yaml"}, storage={"write_every_s": 60})
    harness.start()
    for count, slot in enumerate([1, 1, 3], start=1):
        harness.subscriber.send_command({"type": "trigger", "id": count, "slot": slot})
        wait_until(lambda count=count: len(harness.subscriber.get_events("scene")) == count)
        layout_path.write_text("racks: [{name: a, origin_m: [0, 0], pitch_m: 0.2, count: 3}]")
        wait_for_adoption(harness)
    first_plant, revisited_plant, new_plant = harness.subscriber.get_events("plant")
    assert revisited_plant["plant_id"] == first_plant["plant_id"]
    assert new_plant["slot"] == 3
    assert new_plant["patrol_id"] == first_plant["patrol_id"]


def test_sighup_from_a_closed_terminal_stops_the_station(harness):
    harness.configure(SLOW_DIRECTORY_SOURCE)
    controller_descriptor, terminal_descriptor = pty.openpty()
    command = [LEAFWATCH_EXECUTABLE, "run", "--config", harness.settings]
    with subprocess.Popen(command, stdin=terminal_descriptor) as station:
        wait_until(harness.subscriber.get_events)
        os.close(controller_descriptor)
        station.send_signal(signal.SIGHUP)
        assert station.wait(10) == 0
    os.close(terminal_descriptor)


def test_watchdog_keep_alives_stop_while_the_main_loop_is_stalled(harness):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0leafwatch-{os.getpid()}")
        harness.environment |= {"NOTIFY_SOCKET": f"@leafwatch-{os.getpid()}", "WATCHDOG_USEC": "600000"}
        harness.configure(SLOW_DIRECTORY_SOURCE)
        harness.start(build_stallable_command(harness.directory))
        notify_socket.settimeout(10)
        assert notify_socket.recv(999) == b"WATCHDOG=1\nREADY=1\nSTATUS=inspecting"
        stall_flag_path = harness.directory / "networks"
        stall_flag_path.touch()
        notify_socket.settimeout(1.5)
        with pytest.raises(TimeoutError):
            [notify_socket.recv(999) for _ in range(30)]
        stall_flag_path.unlink()
        assert notify_socket.recv(999) == b"WATCHDOG=1"


def test_baseline_calibrated_through_the_running_station_is_adopted_and_cached(harness):
    images = [render_scene(HEALTHY, seed=seed, size=(646, 482)).image for seed in range(12)]
    _, source = harness.add_camera(images, trigger="software", trigger_interval_s=0.15)
    harness.configure(source)
    harness.start()

    def wait_for_plant_with_baseline(name):
        start_index = len(harness.subscriber.get_events("plant"))
        wait_until(
            lambda: name in [plant["baseline"] for plant in harness.subscriber.get_events("plant")[start_index:]]
        )

    result = run_leafwatch("calibrate", "healthy", "--name", "ours", "--plants", 10, "--config", harness.settings)
    assert result.returncode == 0, result.stderr
    wait_for_plant_with_baseline("ours")
    wait_for_cache_file(harness, INDEX_FILE_NAME, '"ours"')
    harness.kill()
    next((harness.directory / "calibration/healthy/ours").glob("*.png")).rename(harness.directory / "moved.png")
    harness.start()
    wait_for_rejection(harness, "needs 10")
    wait_for_plant_with_baseline("ours")
