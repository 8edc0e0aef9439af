"""The controller with real files, watcher and components. The test takes the place of the main loop and the threads."""

import socket
from contextlib import ExitStack, closing

import pytest

from leafwatch.capture.source import CameraStateChange
from leafwatch.errors import BrokerError, InputError, LeafwatchError, SettingsError
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.station import reload_controller, source_reader
from leafwatch.station.command_queue import CommandQueue
from leafwatch.station.components import StationComponents
from leafwatch.station.config_watcher import DEBOUNCE_S, ConfigWatcher
from leafwatch.station.event_sink import EventSink
from leafwatch.station.last_known_good import LastKnownGoodCache
from leafwatch.station.reload_controller import MIN_RETRY_INTERVAL_S, ReloadController, ReloadState
from leafwatch.station.startup import select_startup_config
from leafwatch.storage.store import EventStore
from support.station_doubles import CAMERA_SOURCE, ManualWorker, ScriptedSource, make_frame

OTHER_CAMERA_SOURCE = CAMERA_SOURCE | {"serial": "second"}
UNOPENABLE_SOURCE = CAMERA_SOURCE | {"serial": "unopenable"}


class ReloadHarness(ExitStack):
    def __init__(self, settings_path, clock):
        super().__init__()
        self.clock = clock
        self.watcher = ConfigWatcher(settings_path, clock)
        self.cache = LastKnownGoodCache(settings_path)
        self.worker = ManualWorker()
        startup = select_startup_config(self.watcher, self.cache)
        self.store = self.enter_context(closing(EventStore(startup.snapshot.settings)))
        self.recorder = EventRecorder(startup.snapshot.settings)
        event_sink = EventSink(self.recorder, None, self.store)
        self.components = StationComponents(startup.snapshot, self.store, self.recorder, event_sink, CommandQueue())
        self.callback(self.components.close)
        self.controller = ReloadController(startup, self.components, self.worker, clock)
        self.controller.start()

    @property
    def settings(self):
        return self.components.snapshot.settings

    def load_files(self):
        self.watcher.poll_files()
        self.clock.advance(DEBOUNCE_S)
        self.watcher.poll_files()

    def apply_edit(self, is_broker_connected=True):
        self.load_files()
        self.controller.process_reloads(is_broker_connected)
        self.worker.run_tasks()
        self.controller.process_reloads(is_broker_connected)

    def wait_for_retry(self, delay_s=MIN_RETRY_INTERVAL_S):
        self.clock.advance(delay_s)
        self.controller.process_reloads(is_broker_connected=True)
        self.apply_edit()

    def connect_camera(self):
        self.components.update_camera_state(CameraStateChange(None))
        self.controller.confirm_config()

    def disconnect_camera(self):
        try:
            self.controller.check_camera_fault("no camera found")
        except SettingsError as error:
            self.controller.roll_back(error)
        else:
            self.components.update_camera_state(CameraStateChange("no camera found"))

    def load_cached_settings(self):
        self.worker.run_tasks()
        return self.cache.load().settings


@pytest.fixture
def opened_serials(monkeypatch):
    serials = []

    def create_source(config):
        serial = config.settings.source.serial
        if serial == "unopenable":
            raise InputError("cannot open the source")
        serials.append(serial)
        return ScriptedSource()

    monkeypatch.setattr(source_reader, "create_source", create_source)
    return serials


@pytest.fixture
def reachable_ports(monkeypatch):
    ports = set()

    def probe_broker(settings):
        _, port = settings.address
        if port not in ports:
            raise BrokerError("Connection refused")

    monkeypatch.setattr(reload_controller, "probe_broker", probe_broker)
    return ports


@pytest.fixture
def started_station(station_files, clock, light, opened_serials, reachable_ports):
    """Its camera has not reported a state yet."""
    with ReloadHarness(station_files.settings_path, clock) as harness:
        yield harness


@pytest.fixture
def station(started_station):
    started_station.connect_camera()
    return started_station


def test_edit_that_keeps_a_working_camera_is_confirmed_immediately(station, station_files, opened_serials):
    mode = station.components.mode
    station_files.write_settings(mm_per_px=0.5)
    station.apply_edit()
    assert station.controller.state is ReloadState.STABLE
    assert station.settings.mm_per_px == 0.5
    assert station.store.settings is station.settings
    assert station.recorder.provenance == station.components.snapshot.provenance
    assert station.components.mode is mode
    assert opened_serials == ["first"]
    assert station.load_cached_settings().mm_per_px == 0.5


def test_equivalent_files_keep_the_active_snapshot(station, station_files):
    snapshot = station.components.snapshot
    station_files.write_settings()
    station.apply_edit()
    assert station.components.snapshot is snapshot


def test_invalid_edit_is_reported_until_the_files_are_valid(station, station_files):
    snapshot = station.components.snapshot
    station_files.write_settings(sitte="farm")
    station.apply_edit()
    assert "unknown key" in station.controller.settings_error
    assert station.components.snapshot is snapshot
    station_files.write_settings()
    station.apply_edit()
    assert station.controller.settings_error is None


def test_roi_outside_the_latest_frame_is_rejected(station, station_files):
    station.components.process_capture(make_frame())
    station_files.write_settings(roi=[5000, 0, 6000, 100])
    station.apply_edit()
    assert "outside" in station.controller.settings_error
    assert station.settings.roi is None


def test_error_without_an_edit_on_trial_is_raised(station):
    with pytest.raises(LeafwatchError, match="unrelated"):
        station.controller.roll_back(LeafwatchError("unrelated"))


def test_error_during_a_trial_restores_the_last_confirmed_snapshot(started_station, station_files):
    for mm_per_px in (0.5, 0.75):
        station_files.write_settings(mm_per_px=mm_per_px)
        started_station.apply_edit()
    assert started_station.controller.state is ReloadState.ON_TRIAL
    started_station.controller.roll_back(SettingsError("the first frame failed"))
    assert started_station.controller.state is ReloadState.STABLE
    assert started_station.settings.mm_per_px is None
    assert started_station.controller.settings_error == "the first frame failed"


def test_new_camera_is_cached_only_once_it_works(station, station_files):
    station_files.write_settings(source=OTHER_CAMERA_SOURCE)
    station.apply_edit()
    assert station.controller.state is ReloadState.AWAITING_CAMERA
    assert not station.components.camera_state.is_ready
    assert station.load_cached_settings().source.serial == "first"
    station.connect_camera()
    assert station.controller.state is ReloadState.STABLE
    assert station.load_cached_settings().source.serial == "second"


def test_faulty_replacement_of_a_working_camera_is_rolled_back(station, station_files, opened_serials):
    station_files.write_settings(source=OTHER_CAMERA_SOURCE)
    station.apply_edit()
    station.disconnect_camera()
    assert opened_serials == ["first", "second", "first"]
    assert station.controller.settings_error == "with the new settings: no camera found"
    assert "camera" not in station.recorder.active_faults


def test_second_edit_does_not_confirm_a_camera_on_trial(station, station_files):
    station_files.write_settings(source=OTHER_CAMERA_SOURCE)
    station.apply_edit()
    station_files.write_settings(source=OTHER_CAMERA_SOURCE, mm_per_px=0.5)
    station.apply_edit()
    assert station.controller.state is ReloadState.AWAITING_CAMERA


def test_faulty_replacement_of_a_faulty_camera_stays_in_use(station, station_files):
    station.disconnect_camera()
    station_files.write_settings(source=OTHER_CAMERA_SOURCE)
    station.apply_edit()
    station.disconnect_camera()
    assert station.settings.source.serial == "second"
    assert station.controller.settings_error is None


def test_first_configuration_is_cached_even_without_a_camera(started_station):
    started_station.disconnect_camera()
    assert started_station.load_cached_settings().source.serial == "first"


def test_disruptive_edit_is_retried_only_after_the_camera_is_lost(station, station_files, opened_serials):
    station_files.write_settings(source=OTHER_CAMERA_SOURCE)
    station.apply_edit()
    station.disconnect_camera()
    station.connect_camera()
    station.wait_for_retry()
    assert opened_serials.count("second") == 1
    station.disconnect_camera()
    station.wait_for_retry()
    assert opened_serials.count("second") == 2
    assert station.controller.state is ReloadState.AWAITING_CAMERA


def test_unreachable_broker_is_retried_until_it_accepts(station, station_files, reachable_ports):
    station_files.write_settings(mqtt={"port": 2000})
    station.apply_edit()
    assert station.controller.settings_error == "mqtt: Connection refused"
    reachable_ports.add(2000)
    station.wait_for_retry(MIN_RETRY_INTERVAL_S / 2)
    assert station.settings.mqtt.port != 2000
    station.wait_for_retry()
    assert station.settings.mqtt.port == 2000
    assert station.controller.settings_error is None


def test_unreachable_broker_is_adopted_if_the_current_one_is_unreachable_too(station, station_files):
    station_files.write_settings(mqtt={"port": 2000})
    station.apply_edit(is_broker_connected=False)
    assert station.settings.mqtt.port == 2000


def test_newer_edit_supersedes_one_that_waits_for_its_broker_check(station, station_files, reachable_ports):
    reachable_ports.add(2000)
    station_files.write_settings(mqtt={"port": 2000})
    station.load_files()
    station.controller.process_reloads(is_broker_connected=True)
    station_files.write_settings()
    station.apply_edit()
    assert station.settings.mqtt.port != 2000


def test_rejection_persists_across_a_restart(station, station_files):
    station_files.write_settings(mqtt={"port": 2000})
    station.apply_edit()
    station.worker.run_tasks()
    startup = select_startup_config(ConfigWatcher(station_files.settings_path), station.cache)
    assert startup.snapshot.settings.mqtt.port != 2000
    assert startup.rejection.message == "mqtt: Connection refused"


def test_light_is_not_switched_before_the_edit_is_adopted(station, station_files, light, reachable_ports):
    reachable_ports.add(2000)
    station_files.write_brightness(40)
    station_files.write_settings(mqtt={"port": 2000})
    station.load_files()
    assert light.brightness_history == [10]
    station.controller.process_reloads(is_broker_connected=True)
    station.worker.run_tasks()
    assert light.brightness_history == [10]
    station.controller.process_reloads(is_broker_connected=True)
    assert light.brightness_history == [10, 40]
    assert station.components.snapshot.config.light.brightness_percent == 40


@pytest.mark.parametrize(
    "overrides",
    [{"mqtt": {"port": 2000}}, {"roi": [5000, 0, 6000, 100]}, {"source": UNOPENABLE_SOURCE}],
    ids=["broker", "roi", "source"],
)
def test_rejected_edit_does_not_switch_the_light(station, station_files, light, overrides):
    station.components.process_capture(make_frame())
    station_files.write_brightness(40)
    station_files.write_settings(**overrides)
    station.apply_edit()
    assert station.controller.settings_error is not None
    assert light.brightness_history == [10]


def test_edit_whose_mode_cannot_start_does_not_switch_the_light(station, station_files, light):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        modbus = {"host": "127.0.0.1", "port": occupied_socket.getsockname()[1]}
        station_files.write_brightness(40)
        station_files.write_settings(source=CAMERA_SOURCE | {"trigger": "software"}, line={"modbus": modbus})
        station.apply_edit()
    assert "cannot listen" in station.controller.settings_error
    assert light.brightness_history == [10]
    assert station.components.mode is not None


def test_rollback_restores_the_light(station, station_files, light):
    station_files.write_brightness(40)
    station_files.write_settings(source=OTHER_CAMERA_SOURCE)
    station.apply_edit()
    station.disconnect_camera()
    assert light.brightness_history == [10, 40, 10]


def test_light_waits_until_the_camera_reservation_ends(station, station_files, light):
    station.components.update_camera_state(CameraStateChange(None, is_reserved=True))
    station_files.write_brightness(40)
    station.apply_edit()
    assert light.brightness_history == [10]
    station.connect_camera()
    station.controller.process_reloads(is_broker_connected=True)
    assert light.brightness_history == [10, 40]


@pytest.mark.parametrize(("failure_duration_s", "expected_history"), [(0, [10, 40]), (1, [10])])
def test_failed_light_is_retried_unless_it_stalled_the_loop(
    station, station_files, light, clock, failure_duration_s, expected_history
):
    light.failing_percents.add(40)
    light.on_apply = lambda: clock.advance(failure_duration_s)
    station_files.write_brightness(40)
    station_files.write_settings(mm_per_px=0.5)
    station.apply_edit()
    assert station.controller.settings_error == "the dimmer rejected 40%"
    assert station.settings.mm_per_px is None
    light.failing_percents.clear()
    station.wait_for_retry()
    assert light.brightness_history == expected_history
