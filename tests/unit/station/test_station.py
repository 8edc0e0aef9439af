"""The main loop, with its real watcher and writer threads. Each source's script runs inside the loop's read."""

import json
import time
from collections import defaultdict
from contextlib import closing
from threading import Event, current_thread

import pytest

from leafwatch.capture.source import CameraStateChange
from leafwatch.pipeline.plain_mode import PlainMode
from leafwatch.station import config_watcher
from leafwatch.station import station as station_module
from leafwatch.station.components import StationComponents
from leafwatch.station.config_watcher import ConfigWatcher
from leafwatch.station.last_known_good import LastKnownGoodCache
from leafwatch.station.reload_controller import ReloadController
from leafwatch.station.startup import select_startup_config
from leafwatch.station.station import Station
from leafwatch.systemd import SystemdNotifier
from support.station_doubles import FakePublisher, ScriptedSource, make_frame

TIMEOUT_S = 20


class StationRunner:
    def __init__(self, settings_path):
        self._settings_path = settings_path
        self.publisher = None
        self.source = None

    def create_publisher(self, *arguments):
        self.publisher = FakePublisher(*arguments)
        return self.publisher

    def run_script(self, script):
        """Run a station on the captures of the generator `script`, and stop it after the last one."""
        stop = Event()

        def generate_captures():
            yield from script
            stop.set()

        self.source = ScriptedSource(generate_captures())
        with closing(ConfigWatcher(self._settings_path)) as watcher:
            startup = select_startup_config(watcher, LastKnownGoodCache(self._settings_path))
            watcher.start()
            Station(startup, self.source).run(stop, SystemdNotifier())

    def send_command(self, **command):
        self.publisher.on_command(json.dumps(command).encode())

    def idle_until(self, predicate):
        """Yield empty captures until `predicate` holds for the status."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not predicate(self.publisher.get_status()):
            assert time.monotonic() < deadline_s
            time.sleep(0.005)
            yield None


@pytest.fixture
def runner(station_files, light, monkeypatch):
    runner = StationRunner(station_files.settings_path)
    monkeypatch.setattr(station_module, "Publisher", runner.create_publisher)
    monkeypatch.setattr(config_watcher, "POLL_INTERVAL_S", 0.005)
    monkeypatch.setattr(config_watcher, "DEBOUNCE_S", 0.01)
    return runner


def test_each_reload_field_is_written_by_one_thread(runner, station_files, light, monkeypatch):
    threads_by_field = defaultdict(set)
    light_threads = set()
    light.on_apply = lambda: light_threads.add(current_thread())

    def record_write(instance, name, value):
        threads_by_field[type(instance), name].add(current_thread().name)
        object.__setattr__(instance, name, value)

    def edit_files():
        for recorded_class in (ConfigWatcher, ReloadController, StationComponents):
            monkeypatch.setattr(recorded_class, "__setattr__", record_write)
        yield CameraStateChange(None)
        light.failing_percents.add(40)
        station_files.write_brightness(40)
        yield from runner.idle_until(lambda status: "dimmer" in (status.settings_error or ""))
        station_files.write_settings(sitte="farm")
        yield from runner.idle_until(lambda status: "unknown key" in status.settings_error)
        station_files.write_brightness(50)
        station_files.write_settings()
        yield from runner.idle_until(lambda status: status.settings_error is None)

    runner.run_script(edit_files())

    threads_by_class = defaultdict(set)
    for (recorded_class, _), thread_names in threads_by_field.items():
        threads_by_class[recorded_class] |= thread_names
    assert threads_by_class[ConfigWatcher] == {"config-watcher"}
    assert threads_by_class[ReloadController] == {current_thread().name}
    assert threads_by_class[StationComponents] == {current_thread().name}
    assert light_threads == {current_thread()}
    assert light.brightness_history == [10, 50]


def test_trigger_reaches_the_source_while_the_loop_is_blocked(runner):
    def send_trigger():
        runner.send_command(type="trigger", id="a")
        assert [trigger.id for trigger in runner.source.triggers] == ["a"]
        yield None

    runner.run_script(send_trigger())


def test_command_is_executed_before_the_next_frame(runner, monkeypatch):
    calls = []
    monkeypatch.setattr(PlainMode, "handle_command", lambda _mode, _command, received_s: calls.append(received_s))
    monkeypatch.setattr(PlainMode, "process_still", lambda _mode, frame: calls.append(frame.timestamp_s))

    def send_command_then_frame():
        runner.send_command(type="patrol", action="start")
        assert calls == []
        yield make_frame()

    runner.run_script(send_command_then_frame())
    received_s, frame_timestamp_s = calls
    assert received_s <= frame_timestamp_s


def test_command_received_during_a_frame_is_executed_before_a_reload(runner, monkeypatch):
    calls = []

    def process_still(_mode, _frame):
        calls.clear()
        runner.send_command(type="patrol", action="start")

    monkeypatch.setattr(PlainMode, "process_still", process_still)
    monkeypatch.setattr(PlainMode, "handle_command", lambda *_arguments: calls.append("command"))
    monkeypatch.setattr(ReloadController, "process_reloads", lambda *_arguments: calls.append("reload"))

    runner.run_script([make_frame()])
    assert calls == ["command", "reload"]


def test_final_status_counts_frames_and_dropped_commands(runner):
    def send_commands():
        runner.send_command(type="reboot")
        runner.send_command(type="patrol", action="start")  # the settings have no patrol
        runner.send_command(type="replay", from_seq=1, to_seq=2)
        yield make_frame()

    runner.run_script(send_commands())
    status = runner.publisher.final_status
    assert status.frames == 1
    assert status.dropped["commands"] == 2
    assert len(runner.publisher.replay_commands) == 1
