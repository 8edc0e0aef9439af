"""Raises and clears the station's own alerts about frame quality, optical drift and storage."""

import hashlib
import logging
import time
from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError

from leafwatch.codes import QualityIssue
from leafwatch.messages.events import Fault, Message
from leafwatch.pipeline.hysteresis import HysteresisCounter
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.loader import StationConfig
from leafwatch.settings.schema import CameraSettings
from leafwatch.station.drift import DRIFT_MESSAGES, DriftDetector, OpticsSample, measure_optics

UNUSABLE_STREAM_FRAMES_TO_ALERT = 15
UNUSABLE_STILLS_TO_ALERT = 3
EVENTS_DROPPED_CLEAR_DELAY_S = 60
DRIFT_REFERENCE_KEY = "Reference"  # stored in the outbox

log = logging.getLogger(__name__)


class DriftReference(Message):
    """The optics measured when the camera and light settings were new. Its field names are stored in the outbox."""

    settings: str  # from `compute_optics_sha256`
    optics: OpticsSample


def compute_optics_sha256(config: StationConfig) -> str:
    """Hash the settings that affect how frames look. A different hash invalidates the stored `DriftReference`."""
    settings = config.settings
    description = repr((settings.source, settings.light.driver, settings.roi, config.light, config.camera))
    return hashlib.sha256(description.encode()).hexdigest()


class HealthMonitor:
    def __init__(self, recorder: EventRecorder, stored_state: Mapping[str, str]) -> None:
        self._recorder = recorder
        self._unusable_frames = HysteresisCounter("unusable_frames" in recorder.active_faults)
        self._drift_reference: DriftReference | None = None
        with suppress(KeyError, ValidationError):
            self._drift_reference = DriftReference.model_validate_json(stored_state[DRIFT_REFERENCE_KEY])
        self._drift_detector: DriftDetector | None = None
        self._optics_sha256 = ""
        self._drift_window_size = 0
        self._dropped_event_count = 0
        self._last_drop_s = time.monotonic()

    def reconfigure(self, config: StationConfig) -> None:
        optics_sha256 = compute_optics_sha256(config)
        window_size = config.settings.alerts.drift_plants
        if optics_sha256 == self._optics_sha256 and window_size == self._drift_window_size:
            return
        self._optics_sha256 = optics_sha256
        self._drift_window_size = window_size
        reference = None
        if self._drift_reference and self._drift_reference.settings == optics_sha256:
            reference = self._drift_reference.optics
        # Image files may come from any camera, so drift has no meaning for them.
        is_camera = isinstance(config.settings.source, CameraSettings)
        self._drift_detector = DriftDetector(window_size, reference) if is_camera else None
        if reference is None:
            for condition in DRIFT_MESSAGES:
                self._recorder.set_fault(condition, False, "the camera or light settings have changed")

    def record_frame(self, quality_issue: QualityIssue | None, is_still: bool) -> None:
        frames_to_alert = UNUSABLE_STILLS_TO_ALERT if is_still else UNUSABLE_STREAM_FRAMES_TO_ALERT
        self._unusable_frames.record_sample(quality_issue is not None, frames_to_alert)
        is_faulty = self._unusable_frames.state
        if is_faulty is not None:
            message = f"frames cannot be inspected: {quality_issue}" if is_faulty else "frames can be inspected again"
            self._recorder.set_fault("unusable_frames", is_faulty, message)
        self._update_drift()

    def record_storage_state(self, faults: Mapping[Fault, str | None], dropped_event_count: int) -> None:
        """`faults` maps each storage condition to its description, or to None if it does not hold."""
        for condition, description in faults.items():
            if description:
                self._raise_fault(condition, description)
            else:
                self._recorder.set_fault(condition, False, "the storage fault has cleared")
        now_s = time.monotonic()
        if dropped_event_count > self._dropped_event_count:
            self._dropped_event_count = dropped_event_count
            self._last_drop_s = now_s
            self._raise_fault("events_dropped", "events are being dropped, because there is no space to store them")
        elif now_s - self._last_drop_s > EVENTS_DROPPED_CLEAR_DELAY_S:
            message = f"events are stored again; {dropped_event_count} were dropped since the start"
            self._recorder.set_fault("events_dropped", False, message)

    def _update_drift(self) -> None:
        track_result = self._recorder.latest_result
        self._recorder.latest_result = None
        detector = self._drift_detector
        if track_result is None or detector is None:
            return
        had_reference = detector.reference is not None
        sample = measure_optics(track_result.frame.image, track_result.result.plant)
        for condition, is_active in detector.add_sample(sample).items():
            if is_active:
                self._raise_fault(condition, DRIFT_MESSAGES[condition])
            else:
                self._recorder.set_fault(condition, False, "the frames match the reference again")
        if detector.reference and not had_reference:
            self._drift_reference = DriftReference(settings=self._optics_sha256, optics=detector.reference)
            self._recorder.save_state(DRIFT_REFERENCE_KEY, self._drift_reference)

    def _raise_fault(self, condition: Fault, message: str) -> None:
        if condition not in self._recorder.active_faults:
            log.warning("%s", message)
        self._recorder.set_fault(condition, True, message)
