"""The mode of a station without `patrol` or `line`: it reports each plant, with no location and no grade."""

from leafwatch.capture.source import CaptureFailure, Frame, Source, Trigger
from leafwatch.codes import QualityIssue
from leafwatch.errors import CommandRejectedError
from leafwatch.inspector import Inspector
from leafwatch.messages.commands import HarvestCommand, PatrolCommand
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.pipeline.event_builders import build_scene
from leafwatch.pipeline.mode import ModeStatus, StationMode
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import VideoSettings
from leafwatch.tracking.stream_inspector import StreamInspector
from leafwatch.tracking.track import TrackResult


class PlainMode(StationMode):
    is_real_time = False

    def __init__(self, source: Source, snapshot: ConfigSnapshot, recorder: EventRecorder) -> None:
        self._source = source
        self._inspector = snapshot.inspector
        self._recorder = recorder
        self._stream_inspector = StreamInspector(
            self._inspector.analyzer,
            self._inspector.correction,
            waits_for_motion=isinstance(snapshot.settings.source, VideoSettings),
        )

    def reconfigure(self, snapshot: ConfigSnapshot) -> None:
        self._inspector = snapshot.inspector
        self._stream_inspector.reconfigure(self._inspector.analyzer, self._inspector.correction)

    def process_still(self, frame: Frame) -> QualityIssue | None:
        return inspect_and_record_still(frame, self._inspector, self._recorder)

    def process_stream_frame(self, frame: Frame) -> QualityIssue | None:
        update = self._stream_inspector.process_frame(frame)
        for track_result in update.results:
            self._recorder.record_plant(track_result)
        return update.segmentation.quality_issue

    def process_capture_failure(self, failure: CaptureFailure) -> None:
        self._recorder.record_capture_failure(failure)

    def set_camera_ready(self, is_ready: bool) -> None:
        pass

    def run_periodic_tasks(self) -> None:
        pass

    def submit_trigger(self, trigger: Trigger) -> None:
        self._source.submit_trigger(trigger)

    def handle_command(self, command: PatrolCommand | HarvestCommand, received_s: float) -> None:
        raise CommandRejectedError(f"a '{command.type}' command requires 'patrol' in the settings")

    def get_status(self) -> ModeStatus:
        return ModeStatus()

    def get_dropped_counts(self) -> dict[str, int]:
        return {}

    def finish(self, source_exhausted: bool) -> None:
        for track_result in self._stream_inspector.finish():
            self._recorder.record_plant(track_result)

    def close(self) -> None:
        pass


def inspect_and_record_still(frame: Frame, inspector: Inspector, recorder: EventRecorder) -> QualityIssue | None:
    """Record the events of each plant in a corrected `frame`, then its scene event."""
    result = inspector.inspect_corrected(frame.image)
    plant_ids = [recorder.record_plant(TrackResult(plant, frame)) for plant in result.plants]
    recorder.record_scene(build_scene(frame, result.verdict, result.quality.reason, plant_ids))
    return result.quality.reason
