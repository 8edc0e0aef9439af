"""Control of a serial dimmer, emulated on a pseudo-terminal."""

import os
import pty
import re
import signal
import threading
import tty
from contextlib import suppress

import pytest

from support.calibration_images import GRAY_CARD
from support.command import run_leafwatch, write_settings
from support.polling import wait_until

SIMULATOR_SOURCE = {"kind": "simulator"}


class FakeDimmer:
    """Records all bytes, and sends `response` after each Gardasoft command."""

    def __init__(self):
        self._master_fd, self._slave_fd = pty.openpty()
        tty.setraw(self._slave_fd)
        self.port = os.ttyname(self._slave_fd)
        self.received = b""
        self.response = b">"
        self.on_command = lambda _command: None
        threading.Thread(target=self._serve_commands, daemon=True).start()

    def close(self):
        os.close(self._slave_fd)

    def _serve_commands(self):
        with suppress(OSError):
            while True:
                self.received += os.read(self._master_fd, 100)
                if self.received.endswith(b"\r"):
                    self.on_command(self.received.split(b"\r")[-2])
                    os.write(self._master_fd, self.response)


@pytest.fixture
def dimmer():
    dimmer = FakeDimmer()
    yield dimmer
    dimmer.close()


@pytest.fixture
def profile_path(harness):
    """The path of the light profile named `ring`."""
    path = harness.directory / "calibration/lights/ring.yaml"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def gardasoft_light(dimmer):
    return {"driver": "serial", "port": dimmer.port, "protocol": "gardasoft"}


@pytest.mark.parametrize(
    ("protocol", "stop_signal", "on_command", "off_command"),
    [("sa", signal.SIGTERM, b"SB0204#", b"SB0000#"), ("gardasoft", signal.SIGINT, b"RS2,80\r", b"RS2,0\r")],
)
def test_light_is_on_while_the_station_runs_and_off_afterwards(
    tmp_path, broker, dimmer, start_command, protocol, stop_signal, on_command, off_command
):
    light = {"driver": "serial", "port": dimmer.port, "protocol": protocol, "channel": 2, "profile": "white-ring"}
    station = start_command("run", "--config", write_settings(tmp_path, SIMULATOR_SOURCE, broker.port, light=light))
    assert wait_until(lambda: dimmer.received) == on_command
    assert station.stop_with_signal(stop_signal) == 0
    wait_until(lambda: dimmer.received == on_command + off_command)


def test_light_is_switched_off_when_the_station_fails(tmp_path, broker, dimmer):
    light = {"driver": "serial", "port": dimmer.port}
    settings_path = write_settings(tmp_path, SIMULATOR_SOURCE, broker.port, light=light, roi=[5000, 0, 6000, 500])
    result = run_leafwatch("run", "--config", settings_path)
    assert result.returncode == 2
    assert "outside" in result.stderr
    wait_until(lambda: dimmer.received == b"SA0255#SA0000#")


@pytest.mark.parametrize(("response", "expected_message"), [(b"", "did not respond"), (b"Err 1>", "Err 1")])
def test_dimmer_error_aborts_startup(tmp_path, broker, dimmer, gardasoft_light, response, expected_message):
    dimmer.response = response
    settings_path = write_settings(tmp_path, SIMULATOR_SOURCE, broker.port, light=gardasoft_light)
    result = run_leafwatch("run", "--config", settings_path)
    assert result.returncode == 1
    assert expected_message in result.stderr


def test_reloaded_profile_sets_the_brightness_unless_the_dimmer_rejects_it(
    harness, dimmer, gardasoft_light, profile_path
):
    profile_path.write_text("brightness_percent: 80")
    harness.configure(light=gardasoft_light | {"profile": "ring"})
    harness.start()
    initial_sha256 = harness.get_status().settings_sha256

    profile_path.write_text("brightness_percent: 50")
    wait_until(lambda: harness.get_status().settings_sha256 != initial_sha256)
    reloaded_sha256 = harness.get_status().settings_sha256

    dimmer.response = b"Err 5>"
    profile_path.write_text("brightness_percent: 99")
    assert "Err 5" in wait_until(lambda: harness.get_status().settings_error)
    assert harness.get_status().settings_sha256 == reloaded_sha256
    assert dimmer.received == b"RS1,80\rRS1,50\rRS1,99\r"


def test_calibration_raises_the_brightness_to_reduce_ambient_light(harness, dimmer, gardasoft_light, profile_path):
    camera, source = harness.add_camera([GRAY_CARD[:120, :160]])
    camera["Optics"] = 1
    camera["AmbientRed"] = 0.25
    camera["AmbientBlue"] = 0.2

    def apply_brightness(command):
        percent = float(command.split(b",")[1])
        camera["Dimmer"] = 4 * percent / 100

    dimmer.on_command = apply_brightness
    profile_path.write_text("brightness_percent: 30  # enough?\n")
    harness.configure(source, light=gardasoft_light | {"profile": "ring"})

    result = run_leafwatch("calibrate", "exposure", "--config", harness.settings)

    assert result.returncode == 0, result.stderr
    assert re.search(r"ambient light +17% +6%", result.stdout)
    assert re.match(r"brightness_percent: 100 +# enough\?\n", profile_path.read_text())
    assert dimmer.received.endswith(b"RS1,0\r")
