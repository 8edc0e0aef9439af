"""Grades the heads that a PLC announces. The PLC gets each result first, and its events are recorded afterward."""

import time
from dataclasses import replace
from weakref import WeakKeyDictionary

from leafwatch.capture.source import CaptureFailure, Frame, Source
from leafwatch.codes import QualityIssue
from leafwatch.errors import InputError
from leafwatch.messages.events import SceneBody
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import StationSettings
from leafwatch.sorting.grader import Grader
from leafwatch.sorting.grading import GradeOutcome, describe_cause
from leafwatch.sorting.handshake import HEARTBEAT_TIMEOUT_S, Handshake, Head
from leafwatch.sorting.head_recorder import HeadRecorder
from leafwatch.sorting.modbus_server import ModbusServer

PLC_FAULT_TIMEOUT_S = 5


class PlcSession:
    """A head's scene event is deferred until its handshake ends, so that it has the outcome that the PLC read."""

    def __init__(
        self,
        source: Source,
        settings: StationSettings,
        grader: Grader,
        recorder: EventRecorder,
        head_recorder: HeadRecorder,
    ) -> None:
        assert settings.line
        assert settings.line.modbus
        self._recorder = recorder
        self._head_recorder = head_recorder
        self._has_hardware_trigger = settings.has_hardware_trigger
        self._plc_alive_s = time.monotonic()
        self._pending_scenes: WeakKeyDictionary[Head, SceneBody | CaptureFailure] = WeakKeyDictionary()
        trigger_camera = None if self._has_hardware_trigger else source.submit_trigger
        self.handshake = Handshake(settings.line, grader.recipes, trigger_camera, time.monotonic())
        self._server = ModbusServer(settings.line.modbus, self.handshake)

    def process_still(self, frame: Frame, grader: Grader) -> QualityIssue | None:
        head = self.handshake.match_capture(frame, time.monotonic)
        if not head:
            if self._has_hardware_trigger:
                failure = CaptureFailure(frame.source, "the PLC sent no head id within line.most_lag_ms of this frame")
                self._head_recorder.record_outcome(failure, GradeOutcome("unannounced"))
            return None
        if head.outcome:  # already rejected, so grading it would only delay the next head
            return None
        try:
            grading = grader.grade_image(frame.image, head.recipe)
        except InputError as error:
            self.handshake.set_outcome(head, GradeOutcome("unusable_frame"), time.monotonic())
            self._pending_scenes[head] = CaptureFailure(frame.source, str(error), head.trigger)
            return None
        self.handshake.set_outcome(head, grading.outcome, time.monotonic())
        self._pending_scenes[head] = self._head_recorder.record_plants(replace(frame, trigger=head.trigger), grading)
        return grading.quality_issue

    def process_capture_failure(self, failure: CaptureFailure) -> None:
        head = self.handshake.match_capture(failure, time.monotonic)
        if head:
            self._pending_scenes[head] = replace(failure, trigger=head.trigger)

    def run_periodic_tasks(self) -> None:
        now_s = time.monotonic()
        self.handshake.record_inspection_heartbeat(now_s)
        for head in self.handshake.pop_closed_heads():
            self._record_head(head)
        if self.handshake.is_plc_alive(now_s):
            self._plc_alive_s = now_s
            self._recorder.set_fault("plc", False, "the PLC's heartbeat has resumed")
        elif now_s - self._plc_alive_s > PLC_FAULT_TIMEOUT_S - HEARTBEAT_TIMEOUT_S:
            self._recorder.set_fault("plc", True, "the PLC's heartbeat has stopped, so no head can pass")

    def finish(self) -> None:
        self.handshake.is_camera_ready = False
        self.handshake.wait_for_acknowledgements()
        for head in self.handshake.pop_closed_heads(include_open=True):
            self._record_head(head)

    def close(self) -> None:
        self._server.close()

    def _record_head(self, head: Head) -> None:
        outcome = head.reported_outcome or head.outcome or GradeOutcome("late")
        if outcome.passes and not head.reported_outcome:  # the PLC never read the pass
            outcome = GradeOutcome("late", findings=outcome.findings)
        scene = self._pending_scenes.pop(head, None)
        if scene is None:
            scene = CaptureFailure("line", f"no frame was graded: {describe_cause(outcome.cause)}", head.trigger)
        result_ms = round(1000 * (head.outcome_time_s - head.earliest_s), 1) if head.outcome_time_s else None
        self._head_recorder.record_outcome(
            scene, outcome, recipe=head.recipe, acknowledged=head.is_acknowledged, result_ms=result_ms
        )
