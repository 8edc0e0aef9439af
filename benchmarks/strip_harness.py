"""Runs `leafwatch run` with a broker and the test camera, which pans over one long image strip."""

import signal
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from leafwatch.simulator.scene import FRAME_SIZE
from support.command import LEAFWATCH_EXECUTABLE, BackgroundCommand, write_settings
from support.mosquitto import Mosquitto, Subscriber
from support.photocam import PhotoCam, build_producer
from support.polling import wait_until


class StripHarness:
    def __init__(self, directory, strip):
        self.directory = directory
        self.station = None
        self.camera = PhotoCam(build_producer(directory), directory / "camera", [strip], FRAME_SIZE[0])
        self.broker = Mosquitto(directory).start()
        self.subscriber = Subscriber(self.broker.port)

    def configure(self, trigger="free_run", **overrides):
        """Write the settings file, and return its path."""
        source = {"kind": "genicam", "producer": str(self.camera.producer), "trigger": trigger}
        self.settings = write_settings(self.directory, source, self.broker.port, **overrides)
        return self.settings

    def start(self, program=(LEAFWATCH_EXECUTABLE,)):
        arguments = ("run", "--config", self.settings)
        environment = {"PHOTOCAM_DIR": str(self.camera.directory)}
        self.station = BackgroundCommand(self.directory, *arguments, program=program, env=environment)
        wait_until(lambda: "camera is ready" in self.station.stderr)
        wait_until(lambda: "connected to the broker" in self.station.stderr)

    def stop(self):
        """Send SIGTERM, and return the station's last status."""
        assert self.station.stop_with_signal(signal.SIGTERM) == 0, self.station.stderr
        return self.subscriber.wait_until_offline()

    def close(self):
        if self.station:
            self.station.close()
        self.subscriber.close()
        self.broker.stop()


@contextmanager
def open_strip_harness(strip):
    with TemporaryDirectory() as directory, closing(StripHarness(Path(directory), strip)) as harness:
        yield harness
