"""The mode of a station over a conveyor belt: it grades one head for each trigger."""

import time

from leafwatch.capture.source import CaptureFailure, Frame, Source, Trigger
from leafwatch.codes import QualityIssue
from leafwatch.errors import CommandRejectedError, InputError
from leafwatch.messages.commands import HarvestCommand, PatrolCommand
from leafwatch.messages.events import LineStatus
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.pipeline.mode import ModeStatus, StationMode
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.sorting.grader import Grader
from leafwatch.sorting.grading import GradeOutcome
from leafwatch.sorting.head_recorder import HeadRecorder
from leafwatch.sorting.plc_session import PlcSession

DEFAULT_RECIPE = 0


class SortingMode(StationMode):
    """With `line.modbus`, a PLC announces the heads and reads their grades. Otherwise grades appear only in events."""

    is_real_time = True

    def __init__(self, source: Source, snapshot: ConfigSnapshot, recorder: EventRecorder) -> None:
        line = snapshot.settings.line
        assert line
        self._source = source
        self._recorder = recorder
        self._grader = Grader(snapshot.inspector, line)
        self._head_recorder = HeadRecorder(recorder, snapshot.settings)
        self._plc: PlcSession | None = None
        if line.modbus:
            self._plc = PlcSession(source, snapshot.settings, self._grader, recorder, self._head_recorder)
        source.set_max_frame_timeout(line.deadline_ms / 1000)  # a later frame is of no use

    def reconfigure(self, snapshot: ConfigSnapshot) -> None:
        line = snapshot.settings.line
        assert line
        self._grader = Grader(snapshot.inspector, line)
        self._head_recorder.reconfigure(snapshot.settings)
        self._source.set_max_frame_timeout(line.deadline_ms / 1000)
        if self._plc:
            self._plc.handshake.reconfigure(line, self._grader.recipes)

    def process_still(self, frame: Frame) -> QualityIssue | None:
        if self._plc:
            return self._plc.process_still(frame, self._grader)
        grading = self._grader.grade_image(frame.image, DEFAULT_RECIPE)
        scene = self._head_recorder.record_plants(frame, grading)
        self._head_recorder.record_outcome(scene, grading.outcome, recipe=DEFAULT_RECIPE)
        return grading.quality_issue

    def process_stream_frame(self, frame: Frame) -> QualityIssue | None:
        """Settings validation rejects `line` with a stream source, so only a custom source can get here."""
        raise InputError(f"'line' requires still frames, but {frame.source} is a frame of a stream")

    def process_capture_failure(self, failure: CaptureFailure) -> None:
        if self._plc:
            self._plc.process_capture_failure(failure)
        else:
            self._head_recorder.record_outcome(failure, GradeOutcome("no_picture"), recipe=DEFAULT_RECIPE)

    def set_camera_ready(self, is_ready: bool) -> None:
        if self._plc:
            self._plc.handshake.is_camera_ready = is_ready

    def run_periodic_tasks(self) -> None:
        if self._plc:
            self._plc.run_periodic_tasks()

    def submit_trigger(self, trigger: Trigger) -> None:
        if self._plc:
            raise CommandRejectedError("line.modbus is set, so only the PLC can trigger the camera")
        self._source.submit_trigger(trigger)

    def handle_command(self, command: PatrolCommand | HarvestCommand, received_s: float) -> None:
        raise CommandRejectedError(f"a station with 'line' in its settings does not accept '{command.type}' commands")

    def get_status(self) -> ModeStatus:
        if self._plc:
            is_ready = self._plc.handshake.is_ready(time.monotonic())
            recipe = self._plc.handshake.inputs.recipe
        else:
            is_ready = "camera" not in self._recorder.active_faults
            recipe = DEFAULT_RECIPE
        line_status = LineStatus(
            ready=is_ready,
            shadow=self._head_recorder.is_shadow,
            recipe=recipe,
            passed=self._head_recorder.pass_count,
            rejected=self._head_recorder.reject_count,
        )
        return ModeStatus(line=line_status)

    def get_dropped_counts(self) -> dict[str, int]:
        return {"heads": self._plc.handshake.dropped_head_count} if self._plc else {}

    def finish(self, source_exhausted: bool) -> None:
        if self._plc:
            self._plc.finish()

    def close(self) -> None:
        self._source.set_max_frame_timeout(None)
        if self._plc:
            self._plc.close()
