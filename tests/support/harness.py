"""Runs one `leafwatch run` with its broker, a subscriber, and optionally a camera and a disk."""

import signal
from contextlib import ExitStack, closing, suppress

from leafwatch import LeafwatchError
from leafwatch.control.client import connect_to_station
from leafwatch.resizing import rescale
from leafwatch.settings.schema import Settings
from support.command import LEAFWATCH_EXECUTABLE, BackgroundCommand, write_settings
from support.loop_disk import LoopDisk
from support.mosquitto import Mosquitto, Subscriber
from support.photocam import PhotoCam, build_producer
from support.polling import wait_until
from support.scenes import DECAYED, HEALTHY, render_scene, save_image
from support.sequence_checker import SequenceChecker

DIRECTORY_SOURCE = {"kind": "folder", "path": "images", "loop": True, "interval_s": 0.02}


def render_small_head(condition=HEALTHY):
    return rescale(render_scene(condition).image, 0.5)


class StationHarness(ExitStack):
    """Without `start_broker`, the broker is configured but not running, and there is no `subscriber`."""

    def __init__(self, directory, broker_settings="allow_anonymous true", start_broker=True):
        super().__init__()
        self.directory = directory
        self.state_directory = directory / "state"
        self.environment = {"XDG_STATE_HOME": str(directory / "home")}
        self.station = None
        for name, condition in (("healthy", HEALTHY), ("decayed", DECAYED)):
            save_image(render_small_head(condition), directory / "images" / f"{name}.jpg", quality=95)
        self.broker = Mosquitto(directory, f"max_queued_messages 0\n{broker_settings}")
        self.callback(self.broker.stop)
        if start_broker:
            self.subscriber = self.enter_context(closing(Subscriber(self.broker.start().port)))
        self.callback(self.kill)

    def add_disk(self, size_mb):
        """Put the station's state on a new loop disk."""
        disk = LoopDisk(self.directory, size_mb)
        self.callback(disk.unmount)
        self.callback(self.kill)  # runs first: a disk with open files cannot be unmounted
        self.state_directory = disk.root / "state"
        self.environment["XDG_STATE_HOME"] = str(disk.root / "home")
        return disk

    def add_camera(self, images, width=None, **source_settings):
        """Return the camera and the `source` section that selects it."""
        camera = PhotoCam(build_producer(self.directory), self.directory / "camera", images, width)
        self.environment["PHOTOCAM_DIR"] = str(camera.directory)
        return camera, {"kind": "genicam", "producer": str(camera.producer), **source_settings}

    def configure(self, source=DIRECTORY_SOURCE, port=None, **overrides):
        """Write the settings file, whose path is then `settings`."""
        overrides = {"state_dir": str(self.state_directory)} | overrides
        self.settings = write_settings(self.directory, source, port or self.broker.port, **overrides)

    def launch(self, program=(LEAFWATCH_EXECUTABLE,)):
        """Start the station without waiting for it."""
        arguments = ("run", "--config", self.settings)
        self.station = BackgroundCommand(self.directory, *arguments, program=program, env=self.environment)

    def start(self, program=(LEAFWATCH_EXECUTABLE,)):
        """Start the station and wait for its broker connection."""
        self.launch(program)
        wait_until(lambda: "connected to the broker" in self.station.stderr or not self.is_running)
        assert self.is_running, self.station.stderr

    @property
    def is_running(self):
        return self.station.process.poll() is None

    def stop(self):
        """Send SIGTERM, and return the station's last status."""
        assert self.station.stop_with_signal(signal.SIGTERM) == 0, self.station.stderr
        return self.subscriber.wait_until_offline()

    def kill(self):
        if self.station:
            self.station.close()

    def connect_control_client(self):
        return closing(wait_until(lambda: connect_to_station(Settings(state_dir=self.state_directory))))

    def get_status(self):
        """Request the current status through the control socket."""

        def request_status():
            with suppress(LeafwatchError), self.connect_control_client() as client:
                return client.get_status().status

        return wait_until(request_status)

    def wait_for_events(self, count=5):
        """Wait for `count` more events than have arrived so far."""
        expected_count = len(self.subscriber.get_events()) + count
        wait_until(lambda: len(self.subscriber.get_events()) >= expected_count)

    def get_alerts(self, condition=None):
        """Exclude redelivered events."""
        alerts_by_id = {alert["id"]: alert for alert in self.subscriber.get_events("alert")}
        return [alert for alert in alerts_by_id.values() if condition in (None, alert["condition"])]

    def get_alert_states(self, condition):
        return [alert["state"] for alert in self.get_alerts(condition)]

    def check_sequence(self):
        return SequenceChecker(self.subscriber.get_events())
