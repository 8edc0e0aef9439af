"""`leafwatch run` in sorting mode, with Mosquitto as the broker and pymodbus as the PLC."""

import signal
import socket
import time
from functools import partial

import psutil
import pytest
from pymodbus.client import ModbusTcpClient

from leafwatch.settings.loader import load_settings
from leafwatch.sorting.simulated_plc import SimulatedPlc
from support.command import run_leafwatch, write_settings
from support.mosquitto import find_free_port
from support.polling import wait_until
from support.scenes import HEALTHY, render_scene
from support.stall_injection import build_stallable_command

RELAXED_TIMING = {"deadline_ms": 1000, "most_lag_ms": 300}  # so that a loaded test machine causes no late heads
# The addresses and bits of docs/line.md, deliberately not imported from the code under test.
HEARTBEAT, TRIGGER_ID, ACK_ID, RECIPE = range(4)
FLAGS = 11
PASS_ID = 14
READY_BIT = 1
RESULT_VALID_BIT = 2
SHADOW_BIT = 32


def make_line_settings(**overrides):
    return {"modbus": {"host": "127.0.0.1", "port": find_free_port()}} | RELAXED_TIMING | overrides


@pytest.fixture
def start_line(tmp_path, broker, subscriber, start_command):
    def start_station(camera, trigger="software", alerts=None, **line_overrides):
        source = {"kind": "genicam", "producer": str(camera.producer), "trigger": trigger}
        line = make_line_settings(**line_overrides)
        settings_path = write_settings(tmp_path, source, broker.port, line=line, alerts=alerts)
        station = start_command("run", "--config", settings_path, program=build_stallable_command(tmp_path))
        wait_until(lambda: "camera is ready" in station.stderr and subscriber.get_statuses())
        return station, load_settings(settings_path).line

    return start_station


@pytest.fixture
def connect_plc(request):
    def create_sender(line, camera, **plc_options):
        decided_heads = []
        plc = SimulatedPlc(line, decided_heads.append, **plc_options)
        request.addfinalizer(plc.close)

        def send_head(pulses_camera=True, waits_until_ready=True):
            if waits_until_ready:
                wait_until(lambda: plc.is_ready)
            head = plc.announce_head()
            if pulses_camera:
                camera["Pulses"] += 1
            wait_until(lambda: head in decided_heads)
            return head

        return send_head

    return create_sender


@pytest.fixture
def write_directory_settings(tmp_path, head_image_directory, broker):
    source = {"kind": "folder", "path": str(head_image_directory)}
    return lambda line: write_settings(tmp_path, source, broker.port, line=line)


def test_documented_registers_report_each_head(make_camera, head_images, start_line, subscriber):
    healthy, _, decayed = head_images
    images = [healthy, decayed, render_scene().image, render_scene(HEALTHY, HEALTHY).image, healthy // 10, decayed]
    recipes = {3: {"grades": [{"name": "A"}, {"name": "soup", "allow": "any"}]}}
    station, line = start_line(make_camera(images), shadow=True, recipes=recipes, alerts={"rejects_in_a_row": 4})
    connections = psutil.Process(station.process.pid).net_connections()
    listening_addresses = [tuple(connection.laddr) for connection in connections if not connection.raddr]
    assert listening_addresses == [("127.0.0.1", line.modbus.port)]
    with socket.create_connection(listening_addresses[0]) as non_modbus_client:
        non_modbus_client.sendall(b"GET / HTTP/1.1\r\n\r\n" * 20)

    results = []
    with ModbusTcpClient("127.0.0.1", port=line.modbus.port) as plc:
        assert plc.write_register(PASS_ID, 1).isError()
        assert plc.write_coil(1, True).isError()
        for heartbeat, head_id in enumerate([65534, 65535, 1, 2, 3, 4], start=1):
            plc.write_register(HEARTBEAT, heartbeat)
            plc.write_register(RECIPE, 3 if head_id == 4 else 0)
            assert plc.read_input_registers(FLAGS, device_id=255).registers == [READY_BIT | SHADOW_BIT]
            plc.write_register(TRIGGER_ID, head_id)
            wait_until(lambda: plc.read_holding_registers(FLAGS).registers[0] & RESULT_VALID_BIT)
            results.append(plc.read_holding_registers(FLAGS, count=7).registers)
            plc.write_register(ACK_ID, head_id)
    assert results == [  # flags, trigger id, result id, pass id, grade, cause, recipe
        [39, 65534, 65534, 65534, 1, 0, 0],
        [35, 65535, 65535, 0, 0, 1, 0],
        [35, 1, 1, 0, 0, 4, 0],
        [35, 2, 2, 0, 0, 5, 0],
        [35, 3, 3, 0, 0, 7, 0],
        [39, 4, 4, 4, 2, 0, 3],
    ]

    subscriber.send_command({"type": "trigger", "id": "by mqtt"})
    wait_until(lambda: len(subscriber.get_events("scene")) == 7)
    assert station.stop_with_signal(signal.SIGTERM) == 0
    status = subscriber.wait_until_offline()
    scenes = {scene["trigger_id"]: scene for scene in subscriber.get_events("scene")}
    assert scenes["65534"]["grade"] == "pass"
    assert scenes["65535"]["grade"] == "reject"
    assert scenes["4"]["grade"] == "soup"
    assert scenes["by mqtt"]["grade"] is None
    assert "suspected decayed" in scenes["65535"]["findings"]
    plant_ids = [plant["plant_id"] for plant in subscriber.get_events("plant") if plant["trigger_id"] == "65535"]
    assert scenes["65535"]["plant_ids"] == plant_ids
    assert status["line"]["passed"] == 2
    assert status["line"]["rejected"] == 4
    (alert,) = subscriber.get_events("alert")
    assert alert["message"].startswith("4 heads in a row would have been rejected: 1 suspected decayed")


@pytest.mark.parametrize("numbering", ["plc", "station"])
def test_missed_hardware_trigger_does_not_shift_results(make_camera, head_images, start_line, connect_plc, numbering):
    camera = make_camera([head_images[0], head_images[2]])
    _, line = start_line(camera, "hardware", numbering=numbering)
    send_head = connect_plc(line, camera, last_id=65534)
    causes = []
    for pulses_camera in (True, False, True, True):
        if causes:
            time.sleep(0.65)  # heads must be more than twice `most_lag_ms` apart
        causes.append(send_head(pulses_camera).cause)
    assert causes[0] is None
    assert causes[1] in ("no_answer", "no_picture")
    assert causes[2] == "finding"
    assert causes[3] is None


def test_heads_pass_without_disk_and_broker_but_never_during_inspection_faults(
    tmp_path, make_camera, head_images, start_line, connect_plc, broker
):
    camera = make_camera(head_images[:1])
    station, line = start_line(camera)
    send_head = connect_plc(line, camera)
    (tmp_path / "disk").touch()
    broker.stop()
    for _ in range(5):
        assert send_head().passed

    inference_stall_flag = tmp_path / "networks"
    send_signal = station.process.send_signal
    set_unplugged = partial(camera.__setitem__, "Unplugged")
    faults = {
        "stalled inference": (inference_stall_flag.touch, inference_stall_flag.unlink),
        "stopped process": (partial(send_signal, signal.SIGSTOP), partial(send_signal, signal.SIGCONT)),
        "unplugged camera": (partial(set_unplugged, 1), partial(set_unplugged, 0)),
    }
    for name, (inject_fault, remove_fault) in faults.items():
        inject_fault()
        assert not send_head(waits_until_ready=False).passed, name
        remove_fault()
        wait_until(lambda: send_head().passed)
    station.stop_with_signal(signal.SIGKILL)
    assert not send_head(waits_until_ready=False).passed


def test_plc_command_triggers_station_with_directory_source(write_directory_settings, subscriber, start_command):
    settings_path = write_directory_settings(make_line_settings())
    station = start_command("run", "--config", settings_path)
    process = run_leafwatch("plc", "--config", settings_path, "--heads", 3, "--per-minute", 200)
    assert process.returncode == 0
    assert process.stdout.count(": pass") == 1
    assert process.stdout.count("reject: finding") == 2
    assert station.process.wait(10) == 0
    subscriber.wait_until_offline()
    scenes = subscriber.get_events("scene")
    assert [scene["source"] for scene in scenes] == ["1-healthy.jpg", "2-magnesium.jpg", "3-decayed.jpg"]
    assert [scene["passed"] for scene in scenes] == [True, False, False]
    assert [scene["acknowledged"] for scene in scenes] == [True, True, True]


def test_line_without_modbus_reports_grades_in_events(write_directory_settings, subscriber):
    run_leafwatch("run", "--config", write_directory_settings({"grades": [{"name": 1}]}))
    subscriber.wait_until_offline()
    assert [scene["grade"] for scene in subscriber.get_events("scene")] == ["1", "reject", "reject"]


def test_modbus_port_in_use_is_a_settings_error(write_directory_settings, broker):
    settings_path = write_directory_settings({"modbus": {"host": "127.0.0.1", "port": broker.port}})
    process = run_leafwatch("run", "--config", settings_path)
    assert process.returncode == 2
    assert "line.modbus: cannot listen: Address already in use" in process.stderr
