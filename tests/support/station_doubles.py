"""Test doubles for a station's runtime. They need no camera, dimmer, broker or ONNX model."""

from collections import deque
from concurrent.futures import Future

import numpy as np
import yaml

from leafwatch.capture.source import Frame, Source
from leafwatch.errors import LeafwatchError
from leafwatch.inference.model_set import ModelSet, create_threshold_segmenter
from leafwatch.inspector import Inspector
from leafwatch.station.config_loader import load_snapshot

CAMERA_SOURCE = {"kind": "genicam", "serial": "first"}


def load_snapshot_without_networks(config):
    models = ModelSet(create_threshold_segmenter(), None, None)
    return load_snapshot(config, Inspector(config.settings, models, light=config.light))


def make_frame():
    return Frame(np.zeros((120, 160, 3), np.uint8), "scripted", is_still=True)


class StationFiles:
    """A settings file, and the light profile that it names."""

    def __init__(self, directory):
        self.directory = directory
        self.settings_path = directory / "station.yaml"
        self.profile_path = directory / "calibration/lights/ring.yaml"
        self.profile_path.parent.mkdir(parents=True)
        self.write_brightness(10)
        self.write_settings()

    def write_settings(self, **overrides):
        settings = {
            "site": "farm",
            "station": "robot-1",
            "state_dir": "state",
            "source": CAMERA_SOURCE,
            "models": {"segment": "threshold"},
            "light": {"profile": "ring"},
        }
        self._replace_file(self.settings_path, settings | overrides)

    def write_brightness(self, brightness_percent):
        self._replace_file(self.profile_path, {"brightness_percent": brightness_percent, "settle_ms": 0})

    def _replace_file(self, path, content):
        """A new inode makes the edit visible even within one tick of the file system's clock."""
        temporary_path = self.directory / ".draft"
        temporary_path.write_text(yaml.safe_dump(content))
        temporary_path.replace(path)


class ManualClock:
    def __init__(self):
        self.now_s = 1000.0

    def __call__(self):
        return self.now_s

    def advance(self, duration_s):
        self.now_s += duration_s


class ManualWorker:
    """A `BackgroundWorker` whose tasks run only in `run_tasks`."""

    def __init__(self):
        self._tasks = deque()

    def submit(self, task):
        future = Future()
        self._tasks.append((task, future))
        return future

    def run_tasks(self):
        while self._tasks:
            task, future = self._tasks.popleft()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(task())
            except LeafwatchError as error:
                future.set_exception(error)


class ScriptedSource(Source):
    """Yields the items of `script`, then None until it is stopped. It records the triggers that it accepts."""

    def __init__(self, script=()):
        self._script = script
        self.triggers = []

    def read_captures(self, stop):
        yield from self._script
        while not stop.wait(0.005):
            yield None

    def submit_trigger(self, trigger):
        self.triggers.append(trigger)


class FakeLightController:
    """Records each brightness that it switches to, and raises `LeafwatchError` for those in `failing_percents`."""

    def __init__(self):
        self.brightness_history = []
        self.failing_percents = set()
        self.on_apply = lambda: None

    def apply_profile(self, _settings, profile):
        percent = profile.brightness_percent
        if self.brightness_history[-1:] == [percent]:
            return False
        self.on_apply()
        if percent in self.failing_percents:
            raise LeafwatchError(f"the dimmer rejected {percent:g}%")
        self.brightness_history.append(percent)
        return True

    def close(self):
        pass


class FakePublisher:
    def __init__(self, _store, get_status, on_command, _on_rejection):
        self.get_status = get_status
        self.on_command = on_command
        self.failure = None
        self.last_error = None
        self.is_connected = False
        self.heartbeat_s = float("inf")
        self.dropped_image_count = 0
        self.replay_commands = []
        self.final_status = None

    def request_replay(self, command):
        self.replay_commands.append(command)

    def start(self):
        pass

    def wake(self):
        pass

    def refresh_status(self):
        pass

    def close(self):
        self.final_status = self.get_status()
