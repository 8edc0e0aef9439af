"""`leafwatch check` and its live view."""

import signal
import urllib.error
import urllib.request

import cv2
import pytest
from playwright.sync_api import expect

from support.center import open_browser_page
from support.command import parse_json_lines, run_leafwatch
from support.harness import render_small_head
from support.mosquitto import find_free_port
from support.polling import wait_until


def run_check(harness):
    """Return the exit code and the result of each part."""
    process = run_leafwatch("check", "--json", "--config", harness.settings)
    return process.returncode, {result["part"]: result for result in parse_json_lines(process.stdout)}


def get_failure_texts(results):
    return {
        part: f"{result['found']} {result['advice']}" for part, result in results.items() if result["state"] == "failed"
    }


@pytest.mark.parametrize(("is_running", "expected_text"), [(False, "not running"), (True, "running, with 0 frames")])
def test_working_station_passes(harness, is_running, expected_text):
    _, source = harness.add_camera([render_small_head()], trigger="hardware")
    harness.configure(source, line={"deadline_ms": 5000})
    if is_running:
        harness.start()
    exit_code, results = run_check(harness)
    assert exit_code == 0, results
    assert results["station"]["found"].startswith(expected_text)
    assert results["picture"]["found"].endswith("plants in view: 1")
    assert "the deadline of 5000 ms" in results["speed"]["found"]
    assert harness.subscriber.get_events() == []


def test_every_faulty_part_is_reported_in_one_run(harness):
    _, source = harness.add_camera([render_small_head() // 10], trigger="software")
    line = {"deadline_ms": 20, "modbus": {"host": "127.0.0.1", "port": harness.broker.port}}
    light = {"driver": "serial", "port": "no-such-port"}
    (harness.directory / "regular-file").touch()
    harness.configure(source, find_free_port(), line=line, light=light, state_dir="regular-file/state")
    expected_texts = {
        "storage": "not a writable directory",
        "light": "no-such-port",
        "picture": "calibrate exposure",
        "broker": "Connection refused",
        "plc": "already in use",
        "speed": "raise `line.deadline_ms`",
    }
    exit_code, results = run_check(harness)
    failure_texts = get_failure_texts(results)
    assert exit_code == 1
    assert failure_texts.keys() == expected_texts.keys()
    for part, expected_text in expected_texts.items():
        assert expected_text in failure_texts[part]


def test_invalid_settings_exit_with_code_2(tmp_path):
    settings_path = tmp_path / "station.yaml"
    settings_path.write_text("sitte: farm")
    process = run_leafwatch("check", "--config", settings_path)
    assert process.returncode == 2
    assert "did you mean 'site'" in process.stdout


def test_access_list_that_denies_the_station_is_reported(harness, make_broker):
    acl_path = harness.directory / "access"
    acl_path.write_text("topic write leafwatch/farm/robot-2/#\n")
    broker = make_broker(f"allow_anonymous true\nacl_file {acl_path}").start()
    harness.configure(port=broker.port)
    _, results = run_check(harness)
    assert "Not authorized" in get_failure_texts(results)["broker"]


def test_live_view_shows_a_loss_of_focus(harness, start_command):
    sharp_image = render_small_head()
    blurred_image = cv2.GaussianBlur(sharp_image, (0, 0), 5)
    width = sharp_image.shape[1]
    camera, source = harness.add_camera([cv2.hconcat([sharp_image, blurred_image])], width)
    harness.configure(source, mm_per_px=0.4)
    command = start_command("check", "--live", "--config", harness.settings)
    url = wait_until(lambda: command.stdout).strip()
    assert url.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(url.rsplit("/", 2)[0] + "/view")
    with open_browser_page() as page:
        page.goto(url)
        expect(page.locator("#scale")).to_have_text("0.4")
        expect(page.locator("#sharpness")).not_to_have_class("below-minimum")
        expect(page.locator("#image")).to_have_js_property("naturalWidth", width)
        camera["Pan"] = width
        expect(page.locator("#sharpness")).to_have_class("below-minimum")
        assert command.stop_with_signal(signal.SIGINT) == 0
        expect(page.locator("#error")).to_contain_text("has ended")
