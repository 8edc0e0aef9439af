"""The parts of a station that depend on its configuration: source, light, mode and camera state.

The main loop reads and processes captures through this class, and the `ReloadController` replaces its parts.
Every method runs on the main thread.
"""

import logging
import time
from contextlib import ExitStack, suppress

from leafwatch.capture.light import LightController
from leafwatch.capture.source import CameraStateChange, Capture, CaptureFailure, Frame, Source
from leafwatch.control.frame_preview import FramePreview
from leafwatch.errors import InputError, SettingsError
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.pipeline.mode import StationMode
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.loader import StationConfig
from leafwatch.station.camera_state import CameraAvailability, CameraState
from leafwatch.station.capture_processor import CaptureProcessor
from leafwatch.station.command_queue import CommandQueue
from leafwatch.station.event_sink import EventSink
from leafwatch.station.health import HealthMonitor
from leafwatch.station.mode_factory import create_mode, get_mode_key
from leafwatch.station.source_reader import SourceReader
from leafwatch.storage.store import EventStore

EXHAUSTED_POLL_INTERVAL_S = 0.02

log = logging.getLogger(__name__)


class StationComponents:
    def __init__(
        self,
        snapshot: ConfigSnapshot,
        store: EventStore,
        recorder: EventRecorder,
        event_sink: EventSink,
        commands: CommandQueue,
        source_override: Source | None = None,
    ) -> None:
        """Starts nothing. `source_override` replaces the source in the settings."""
        self._store = store
        self._recorder = recorder
        self._event_sink = event_sink
        self._commands = commands
        self._source_override = source_override
        self._light = LightController()
        self._reader: SourceReader | None = None
        self._mode_key: object = None
        self._earlier_dropped_frame_count = 0  # by the sources that have been replaced
        self.snapshot = snapshot
        self.camera_state = CameraState()
        self.mode: StationMode | None = None
        self.latest_mode: StationMode | None = None  # still set after `stop_mode`, for the final status
        self.preview = FramePreview(self._light, snapshot.config)
        self.health_monitor = HealthMonitor(recorder, store.load_state())
        self.capture_processor = CaptureProcessor(self.preview, self.health_monitor)

    @property
    def is_source_exhausted(self) -> bool:
        return self._reader is not None and self._reader.is_exhausted

    @property
    def is_source_stalled(self) -> bool:
        return self._reader is not None and self._reader.source.is_stalled

    @property
    def dropped_frame_count(self) -> int:
        current_count = self._reader.source.dropped_frame_count if self._reader else 0
        return self._earlier_dropped_frame_count + current_count

    def read_capture(self) -> Capture | None:
        """Wait up to the source's poll interval for the next capture."""
        if self._reader is None or self._reader.is_exhausted:
            time.sleep(EXHAUSTED_POLL_INTERVAL_S)
            return None
        return self._reader.read_capture()

    def process_capture(self, capture: Frame | CaptureFailure) -> None:
        if self.mode:
            self.capture_processor.process_capture(capture, self.mode, self.snapshot)

    def update_camera_state(self, change: CameraStateChange) -> None:
        previous_state = self.camera_state
        self.camera_state = CameraState.from_change(change)
        if change.fault is not None and change.fault != previous_state.fault:
            log.warning("%s", change.fault)
        elif change.fault is None and not previous_state.was_last_connected:
            log.info("the camera is ready")
        if self.mode:
            self.mode.set_camera_ready(self.camera_state.is_ready)
        self._recorder.set_fault("camera", change.fault is not None, change.fault or "the camera is connected again")

    def keeps_source(self, config: StationConfig) -> bool:
        return self._reader is not None and self._reader.is_compatible_with(config)

    def keeps_mode(self, config: StationConfig) -> bool:
        """An exhausted source needs no mode."""
        return self.is_source_exhausted or get_mode_key(config.settings) == self._mode_key

    def changes_light(self, snapshot: ConfigSnapshot) -> bool:
        return (
            snapshot.config.light != self.snapshot.config.light
            or snapshot.settings.light != self.snapshot.settings.light
        )

    def validate_roi(self, snapshot: ConfigSnapshot) -> None:
        """Raises `SettingsError` if the source stays open and its latest frame does not contain the new `roi`."""
        frame = self.preview.latest_frame
        if frame and self.keeps_source(snapshot.config):
            try:
                snapshot.inspector.analyzer.get_region(frame.image)
            except InputError as error:
                raise SettingsError(str(error)) from error

    def create_source_if_changed(self, config: StationConfig) -> SourceReader | None:
        """Does not affect the running source."""
        return None if self.keeps_source(config) else SourceReader(config, self._source_override)

    def restart_mode(self, snapshot: ConfigSnapshot, new_reader: SourceReader | None) -> None:
        """Finish the running mode under the active snapshot, then start one for `snapshot`, on `new_reader` if set."""
        if new_reader:
            self.stop_source()
        self.stop_mode()
        if new_reader:
            self._earlier_dropped_frame_count = self.dropped_frame_count
            self._reader = new_reader
            if self.camera_state.was_last_connected:
                self.camera_state = CameraState(CameraAvailability.REOPENING)
        assert self._reader
        self._configure_recorder(snapshot)  # a mode records events as it starts
        mode = create_mode(self._reader.source, snapshot, self._recorder, self._event_sink.load_state)
        self.mode = mode
        self.latest_mode = mode
        self._mode_key = get_mode_key(snapshot.settings)
        mode.set_camera_ready(self.camera_state.is_ready)
        self._commands.set_trigger_target(mode)

    def apply_light(self, config: StationConfig) -> bool:
        """Set the camera's exposure and the dimmer. Return whether the dimmer's output changed."""
        if self._reader:
            self._reader.source.reconfigure(config)
        return self._light.apply_profile(config.settings.light, config.light)

    def activate_snapshot(self, snapshot: ConfigSnapshot) -> None:
        """Use `snapshot` for every later capture and event. The publisher follows the store's `mqtt` settings."""
        if self.mode:
            self.mode.reconfigure(snapshot)  # first, since it may record events that belong to the previous snapshot
        self.snapshot = snapshot
        self._store.settings = snapshot.settings
        self._configure_recorder(snapshot)
        self.health_monitor.reconfigure(snapshot.config)
        if self._reader:
            self.preview.set_source(self._reader.source, snapshot.config)

    def stop_source(self) -> None:
        """Frames that were already captured or triggered are still processed."""
        self._commands.set_trigger_target(None)
        if self._reader is None:
            return
        for capture in self._reader.stop_and_drain():
            with suppress(SettingsError):  # the error that the source is being replaced for
                self.process_capture(capture)

    def stop_mode(self) -> None:
        mode = self.mode
        if mode is None:
            return
        self._commands.set_trigger_target(None)
        mode.finish(self.is_source_exhausted)
        self.mode = None
        self._mode_key = None
        mode.close()

    def close(self) -> None:
        """Release the source, the mode and the light, in that order. Also called after an error."""
        with ExitStack() as cleanup:
            cleanup.callback(self._light.close)
            if self.mode:
                cleanup.callback(self.mode.close)
            if self._reader:
                cleanup.callback(self._reader.close)

    def _configure_recorder(self, snapshot: ConfigSnapshot) -> None:
        self._recorder.settings = snapshot.settings
        self._recorder.provenance = snapshot.provenance
