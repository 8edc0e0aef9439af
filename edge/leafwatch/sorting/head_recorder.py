"""Records the events of graded heads, counts passes and rejects, and raises the `reject_run` alert."""

from collections import Counter

from leafwatch.capture.source import CaptureFailure, Frame
from leafwatch.messages.events import LineResultFields, SceneBody
from leafwatch.pipeline.event_builders import build_failure_scene, build_scene
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.settings.schema import StationSettings
from leafwatch.sorting.grader import GradingResult
from leafwatch.sorting.grading import GradeOutcome, describe_cause
from leafwatch.tracking.track import TrackResult

PASSES_TO_CLEAR_ALERT = 3
MAX_LISTED_CAUSES = 3


class HeadRecorder:
    def __init__(self, recorder: EventRecorder, settings: StationSettings) -> None:
        self._recorder = recorder
        self._consecutive_rejects: Counter[str] = Counter()
        self._consecutive_pass_count = 0
        self.pass_count = 0
        self.reject_count = 0
        self.reconfigure(settings)

    def reconfigure(self, settings: StationSettings) -> None:
        assert settings.line
        self.is_shadow = settings.line.shadow
        self._rejects_to_raise_alert = settings.alerts.consecutive_reject_count

    def record_plants(self, frame: Frame, grading: GradingResult) -> SceneBody:
        """Record the plant events, and return the scene to pass to `record_outcome` once the outcome is final."""
        plant_ids = [self._recorder.record_plant(TrackResult(head, frame)) for head in grading.heads]
        scene = build_scene(frame, grading.verdict, grading.quality_issue, plant_ids)
        return scene.with_provenance(self._recorder.provenance)  # a reload may come before `record_outcome`

    def record_outcome(
        self,
        scene: SceneBody | CaptureFailure,
        outcome: GradeOutcome,
        *,
        recipe: int | None = None,
        acknowledged: bool | None = None,
        result_ms: float | None = None,
    ) -> None:
        if isinstance(scene, CaptureFailure):
            scene = build_failure_scene(scene)
        line_result = LineResultFields(
            grade=outcome.grade,
            passed=outcome.passes,
            cause=outcome.cause,
            findings=list(outcome.findings),
            recipe=recipe,
            shadow=self.is_shadow,
            acknowledged=acknowledged,
            result_ms=result_ms,
        )
        # Nothing on a line waits for this event, and a disk sync for every head would wear the storage.
        self._recorder.record_scene(scene.with_line_result(line_result), may_defer=True)
        if outcome.passes:
            self._count_pass()
        else:
            self._count_reject(outcome)

    def _count_pass(self) -> None:
        self.pass_count += 1
        self._consecutive_rejects.clear()
        self._consecutive_pass_count += 1
        if self._consecutive_pass_count >= PASSES_TO_CLEAR_ALERT:
            self._recorder.set_fault("reject_run", False, "heads pass again")

    def _count_reject(self, outcome: GradeOutcome) -> None:
        self.reject_count += 1
        self._consecutive_pass_count = 0
        description = outcome.findings[0] if outcome.cause == "finding" else describe_cause(outcome.cause)
        self._consecutive_rejects[description] += 1
        run_length = self._consecutive_rejects.total()
        if run_length >= self._rejects_to_raise_alert:
            top_causes = self._consecutive_rejects.most_common(MAX_LISTED_CAUSES)
            causes = ", ".join(f"{count} {cause}" for cause, count in top_causes)
            verb = "would have been" if self.is_shadow else "were"
            self._recorder.set_fault("reject_run", True, f"{run_length} heads in a row {verb} rejected: {causes}")
