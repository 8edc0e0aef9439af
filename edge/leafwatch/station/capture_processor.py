"""Passes each frame or capture failure to the mode, and to the preview and the health monitor."""

import logging
from dataclasses import replace

from leafwatch.capture.source import CaptureFailure, Frame
from leafwatch.control.frame_preview import FramePreview
from leafwatch.errors import InputError, SettingsError
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.pipeline.mode import StationMode
from leafwatch.station.health import HealthMonitor

log = logging.getLogger(__name__)


class CaptureProcessor:
    def __init__(self, preview: FramePreview, health_monitor: HealthMonitor) -> None:
        self._preview = preview
        self._health_monitor = health_monitor
        self.frame_count = 0
        self.failure_count = 0

    def process_capture(self, capture: Frame | CaptureFailure, mode: StationMode, snapshot: ConfigSnapshot) -> None:
        """Raises `SettingsError` if the settings do not fit the frames of a stream, as with a `roi` outside them."""
        if isinstance(capture, Frame):
            self._process_frame(capture, mode, snapshot)
        else:
            self._process_failure(capture, mode)

    def _process_frame(self, frame: Frame, mode: StationMode, snapshot: ConfigSnapshot) -> None:
        self.frame_count += 1
        self._preview.publish_frame(frame)
        if frame.is_still:  # the mode's `StreamInspector` corrects the frames of a stream
            frame = replace(frame, image=snapshot.inspector.correction(frame.image))
        try:
            quality_issue = mode.process_still(frame) if frame.is_still else mode.process_stream_frame(frame)
        except InputError as error:
            if not frame.is_still:  # every other frame of the stream would fail too
                raise SettingsError(str(error)) from error
            self._process_failure(CaptureFailure(frame.source, str(error), frame.trigger), mode)
        else:
            self._health_monitor.record_frame(quality_issue, frame.is_still)

    def _process_failure(self, failure: CaptureFailure, mode: StationMode) -> None:
        self.failure_count += 1
        mode.process_capture_failure(failure)
        log.error("%s: %s", failure.source, failure.error)
