"""Tests each part of a station, and reports how to fix what fails. A running station is queried, not interrupted."""

import os
import shutil
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from leafwatch.capture.light import open_light
from leafwatch.codes import QualityIssue
from leafwatch.control.client import connect_to_station, open_control_client
from leafwatch.control.protocol import StationReport
from leafwatch.errors import BrokerError, LeafwatchError, SettingsError
from leafwatch.geometry import Image
from leafwatch.inspector import Inspector
from leafwatch.messages.advice import FAULT_ADVICE
from leafwatch.messages.events import Status
from leafwatch.mqtt.probe import probe_broker
from leafwatch.patrol.clock import MIN_VALID_TIME
from leafwatch.patrol.pose_history import PoseHistory
from leafwatch.patrol.pose_subscriber import PoseSubscriber
from leafwatch.settings.loader import StationConfig, load_station_config
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.settings.schema import CameraSettings
from leafwatch.simulator.scene import FRAME_SIZE, draw_scene
from leafwatch.station.config_loader import load_snapshot
from leafwatch.storage.disk_space import LOW_SPACE_BYTES, LOW_SPACE_FRACTION
from leafwatch.vision.quality import compute_clipped_fraction, measure_highlight_level, measure_sharpness

TIMED_FRAME_COUNT = 30
TIMED_SCENE_COUNT = 3
TRANSFER_TIME_MS = 20  # of a frame over GigE, plus that of the result to the PLC
POSITION_TIMEOUT_S = 3.0
POSITION_POLL_INTERVAL_S = 0.05
MIN_RECEIVE_BUFFER_BYTES = 4_000_000  # three frames
RECEIVE_BUFFER_LIMIT_PATH = Path("/proc/sys/net/core/rmem_max")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
QUALITY_ISSUE_ADVICE: dict[QualityIssue, str] = {
    "dark": "Check the lens cap, the iris and the ring light, then run `leafwatch calibrate exposure`.",
    "overexposed": "Run `leafwatch calibrate exposure`.",
    "blurred": "Focus with `leafwatch check --live`, or shorten the exposure.",
    "no_colour": "Use a colour camera, and a colour pixel format.",
    "colour_cast": "Run `leafwatch calibrate exposure`, or `leafwatch calibrate healthy` under this light.",
    "too_small": "Increase the camera's resolution.",
}


@dataclass(frozen=True)
class CheckResult:
    part: str
    state: Literal["ok", "warning", "failed"]
    description: str
    advice: str | None = None

    def to_dict(self) -> dict[str, str | None]:
        """Return the record that `check --json` prints."""
        return {"part": self.part, "state": self.state, "found": self.description, "advice": self.advice}


def check_station(settings_path: Path) -> Iterator[CheckResult]:
    try:
        config = load_station_config(settings_path)
    except SettingsError as error:
        yield CheckResult("settings", "failed", str(error), "Fix the file. Every other check depends on it.")
        return
    settings = config.settings
    yield CheckResult("settings", "ok", f"{settings.site}/{settings.station}, {config.compute_sha256():.12}")
    yield from StationChecker(config).run_checks()


class StationChecker:
    """A check returns None if the settings lack its part, or if an earlier check that it depends on failed."""

    def __init__(self, config: StationConfig) -> None:
        self._config = config
        self._settings = config.settings
        self._inspector: Inspector | None = None
        self._station_report: StationReport | None = None  # None unless a station is running
        self._image: Image | None = None

    def run_checks(self) -> Iterator[CheckResult]:
        # Each row is a part, its check, and the advice for when the check raises.
        checks: list[tuple[str, Callable[[], CheckResult | None], str]] = [
            ("models", self._check_models, "Fix or remove that file."),
            ("station", self._check_running_station, "See the station's log."),
            ("storage", self._check_storage, "Choose a `state_dir` that the station's user can write to."),
            ("clock", self._check_clock, ""),
            (
                "light",
                self._check_light,
                "Check the dimmer's cable and power, and that this user is in the group dialout.",
            ),
            (
                "source",
                self._check_source,
                "Check the camera's cable, power and address, and `source` in the settings.",
            ),
            ("picture", self._check_image_quality, "Fix `roi`."),
            ("network", self._check_receive_buffer, ""),
            ("broker", self._check_broker, "Check `mqtt` in the settings, the network and the access list."),
            ("position", self._check_position, FAULT_ADVICE["position"]),
            ("plc", self._check_plc_port, "Give `line.modbus` this device's own address, and a port that is free."),
            ("speed", self._check_speed, "Check the models."),
        ]
        for part, run_check, advice in checks:
            try:
                result = run_check()
            except (LeafwatchError, OSError) as error:
                result = CheckResult(part, "failed", str(error), advice)
            if result:
                yield result

    def _check_models(self) -> CheckResult:
        inspector = load_snapshot(self._config).inspector
        self._inspector = inspector
        model_names = ", ".join(f"{model.card.task} {model.sha256:.8}" for model in inspector.analyzer.models.loaded)
        baseline_names = ", ".join(inspector.baselines) or "none"
        return CheckResult("models", "ok", f"{model_names}; baselines: {baseline_names}")

    def _check_running_station(self) -> CheckResult:
        client = connect_to_station(self._settings)
        if client is None:
            return CheckResult("station", "ok", "not running")
        with closing(client):
            self._station_report = client.get_status()
        status = self._station_report.status
        description = f"running, with {status.frames} frames so far and {status.backlog} events waiting"
        if not status.faults:
            return CheckResult("station", "ok", description)
        advice = [FAULT_ADVICE[fault] for fault in status.faults]
        if status.settings_error:
            advice.insert(0, status.settings_error)
        return CheckResult("station", "failed", f"{description}; alerts: {', '.join(status.faults)}", " ".join(advice))

    def _check_storage(self) -> CheckResult:
        state_directory = self._settings.state_dir
        existing_path = next(path for path in (state_directory, *state_directory.absolute().parents) if path.exists())
        if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
            raise LeafwatchError(f"{existing_path} is not a writable directory")
        usage = shutil.disk_usage(existing_path)
        description = f"{usage.free / 1e6:.0f} MB free for {state_directory}"
        low_space_bytes = min(LOW_SPACE_BYTES, LOW_SPACE_FRACTION * usage.total)
        if usage.free < low_space_bytes:
            return CheckResult("storage", "failed", description, FAULT_ADVICE["storage_low"])
        if usage.free < low_space_bytes + self._settings.evidence.quota_mb * 1e6:
            return CheckResult("storage", "warning", description, FAULT_ADVICE["storage_low"])
        return CheckResult("storage", "ok", description)

    def _check_clock(self) -> CheckResult:
        now = datetime.now(UTC)
        description = f"{now:%Y-%m-%d %H:%M} UTC"
        if now >= MIN_VALID_TIME:
            return CheckResult("clock", "ok", description)
        advice = "Set the clock, preferably by NTP: event timestamps, TLS and positions depend on it."
        return CheckResult("clock", "failed", description, advice)

    def _check_light(self) -> CheckResult | None:
        light_settings = self._settings.light
        if light_settings.driver != "serial":
            return None
        if self._station_report:
            return CheckResult("light", "ok", "the running station has switched it on")
        profile = self._config.light.model_copy(update={"settle_ms": 0})
        try:
            with open_light(light_settings, profile):
                pass
        except LeafwatchError:  # the source is still checked, without the dimmer
            disabled_light = light_settings.model_copy(update={"driver": "none"})
            self._config = replace(self._config, settings=self._settings.model_copy(update={"light": disabled_light}))
            raise
        if light_settings.protocol == "gardasoft":
            return CheckResult("light", "ok", f"the dimmer on {light_settings.port} responds")
        return CheckResult("light", "ok", f"sent a command to {light_settings.port}; this protocol has no response")

    def _check_source(self) -> CheckResult:
        with open_control_client(self._config) as client:
            frame = client.get_current_frame()
        self._image = frame.image
        source_name, _, _ = frame.source.partition("#")
        height, width = frame.image.shape[:2]
        return CheckResult("source", "ok", f"{source_name}, {width}x{height}")

    def _check_image_quality(self) -> CheckResult | None:
        inspector = self._inspector
        if self._image is None or inspector is None:
            return None
        image = inspector.correction(self._image)
        segmentation = inspector.analyzer.segment_plants(image)
        region_image = image[segmentation.region.slices]
        brightness = max(measure_highlight_level(region_image, channel) for channel in range(3))
        sharpness = measure_sharpness(region_image)
        clipped_fraction = compute_clipped_fraction(region_image)
        description = f"brightness {brightness}, sharpness {sharpness:.2f}, {clipped_fraction:.0%} clipped"
        quality_issue = segmentation.quality_issue
        if quality_issue:
            description = f"{quality_issue.replace('_', ' ')}: {description}"
            return CheckResult("picture", "failed", description, QUALITY_ISSUE_ADVICE[quality_issue])
        if not inspector.correction.matches_aspect_ratio(image.shape):
            height, width = image.shape[:2]
            description = f"the flat field does not have the aspect ratio of this {width}x{height} frame"
            return CheckResult("picture", "failed", description, "Run `calibrate flat-field`.")
        return CheckResult("picture", "ok", f"{description}; plants in view: {len(segmentation.plants)}")

    def _check_receive_buffer(self) -> CheckResult | None:
        if not (isinstance(self._settings.source, CameraSettings) and RECEIVE_BUFFER_LIMIT_PATH.exists()):
            return None
        limit_bytes = int(RECEIVE_BUFFER_LIMIT_PATH.read_text())
        description = f"receive buffers of up to {limit_bytes / 1e6:.1f} MB"
        if limit_bytes >= MIN_RECEIVE_BUFFER_BYTES:
            return CheckResult("network", "ok", description)
        advice = "A GigE camera will lose packets under load; the installer's 60-leafwatch-gige.conf raises the limit."
        return CheckResult("network", "warning", description, advice)

    def _check_broker(self) -> CheckResult:
        settings = self._settings
        mqtt = settings.mqtt
        report = self._station_report
        if report and not report.status.settings_error:
            if report.broker_error:
                raise BrokerError(report.broker_error)
        elif _lacks_credential(mqtt):
            advice = "Only the systemd unit can read the password; start it, and check again."
            return CheckResult("broker", "warning", "not tested", advice)
        elif report:
            probe_broker(mqtt)
        else:
            status = Status(site=settings.site, station=settings.station, stream="", state="offline", reason="stopped")
            probe_broker(mqtt, status)
        host, port = mqtt.address
        description = f"{host}:{port}, {'with' if mqtt.uses_tls else 'without'} TLS"
        if mqtt.username and not mqtt.uses_tls and mqtt.host not in LOOPBACK_HOSTS:
            return CheckResult("broker", "warning", description, "The password is not encrypted; set `mqtt.ca_file`.")
        return CheckResult("broker", "ok", description)

    def _check_position(self) -> CheckResult | None:
        patrol = self._settings.patrol
        if patrol is None or patrol.position is None:
            return None
        position = patrol.position
        mqtt = position.mqtt or self._settings.mqtt
        if _lacks_credential(mqtt):
            return None
        poses = PoseHistory(patrol)
        start_s = time.monotonic()
        with closing(PoseSubscriber(mqtt, position.topic, poses)) as subscriber:
            while time.monotonic() < start_s + POSITION_TIMEOUT_S:
                if poses.has_pose_since(start_s - position.late_s) and not poses.last_error:
                    return CheckResult("position", "ok", "the robot publishes its position")
                time.sleep(POSITION_POLL_INTERVAL_S)
            error_message = subscriber.connection_error or poses.last_error
        if error_message:
            raise LeafwatchError(error_message)
        description = f"no position was received within {POSITION_TIMEOUT_S:g} s"
        return CheckResult("position", "warning", description, FAULT_ADVICE["position"])

    def _check_plc_port(self) -> CheckResult | None:
        line = self._settings.line
        if line is None or line.modbus is None or self._station_report:
            return None
        host = line.modbus.host
        port = line.modbus.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
        return CheckResult("plc", "ok", f"can listen on {host}:{port}; `leafwatch plc` tests the handshake")

    def _check_speed(self) -> CheckResult | None:
        if self._inspector is None:
            return None
        frame_size = FRAME_SIZE
        if self._image is not None and isinstance(self._settings.source, CameraSettings):
            frame_size = (self._image.shape[1], self._image.shape[0])
        durations_ms = _measure_inspection_times(self._inspector, frame_size)
        max_duration_ms = max(durations_ms[1:])  # the first run is the warm-up
        description = f"a head takes {statistics.median(durations_ms):.0f} ms, and {max_duration_ms:.0f} at worst"
        line = self._settings.line
        if line is None:
            return CheckResult("speed", "ok", description)
        exposure_ms = (self._config.light.exposure_us or 0) / 1000
        budget_ms = line.deadline_ms - exposure_ms - TRANSFER_TIME_MS
        description += (
            f"; the deadline of {line.deadline_ms:g} ms leaves {max(0, budget_ms):.0f} after exposure and transfer"
        )
        if 2 * max_duration_ms <= budget_ms:
            return CheckResult("speed", "ok", description)
        advice = "Late heads are rejected. Move the gate and raise `line.deadline_ms`, or use a faster device."
        return CheckResult("speed", "warning" if max_duration_ms <= budget_ms else "failed", description, advice)


def _lacks_credential(mqtt: MqttSettings) -> bool:
    """Whether the password is a systemd credential, and this process is not the unit that receives it."""
    return bool(mqtt.password_credential) and "CREDENTIALS_DIRECTORY" not in os.environ


def _measure_inspection_times(inspector: Inspector, frame_size: tuple[int, int]) -> list[float]:
    """Return the milliseconds that each of `TIMED_FRAME_COUNT + 1` simulated heads takes."""
    analyzer = replace(inspector.analyzer, roi=None)
    images = [draw_scene(0, "head", index, size=frame_size).image for index in range(TIMED_SCENE_COUNT)]
    durations_ms = []
    for index in range(TIMED_FRAME_COUNT + 1):
        start_s = time.perf_counter()
        image = inspector.correction(images[index % len(images)])
        analyzer.analyze_plants(image, analyzer.segment_plants(image).plants)
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    return durations_ms
