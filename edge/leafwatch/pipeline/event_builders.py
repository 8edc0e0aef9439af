"""Pure functions that convert frames, capture failures and plant results to event bodies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from leafwatch.capture.source import CaptureFailure, Frame, Trigger
from leafwatch.codes import QualityIssue, SceneVerdict
from leafwatch.messages.events import (
    DefectBody,
    DefectField,
    DiagnosisBody,
    DiagnosisField,
    LocationFields,
    PlantBody,
    PlantScopedBody,
    SceneBody,
    TraitsField,
)
from leafwatch.tracking.track import TrackResult


@dataclass(frozen=True)
class PlantIdentity:
    """A plant's id and, if it is in a slot, its history. See `PlantBody` for the fields."""

    plant_id: str
    first_seen: datetime | None = None
    since: Mapping[str, datetime] = field(default_factory=dict)
    also_slots: Sequence[int] = ()


def build_scene(
    frame: Frame,
    verdict: SceneVerdict,
    quality_issue: QualityIssue | None,
    plant_ids: list[str],
    location: LocationFields | None = None,
) -> SceneBody:
    scene = SceneBody(
        time=frame.time,
        source=frame.source,
        trigger_id=frame.trigger.id if frame.trigger else None,
        verdict=verdict,
        reason=quality_issue,
        error=None,
        plant_ids=plant_ids,
    )
    if location:
        scene = scene.with_location(location)
    return _apply_slot_address(scene, frame.trigger)


def build_failure_scene(failure: CaptureFailure) -> SceneBody:
    scene = SceneBody(
        time=datetime.now(UTC),
        source=failure.source,
        trigger_id=failure.trigger.id if failure.trigger else None,
        verdict="unsure",
        reason="no_picture",
        error=failure.error,
        plant_ids=[],
    )
    return _apply_slot_address(scene, failure.trigger)


def build_plant_events(
    track_result: TrackResult, common: PlantScopedBody, identity: PlantIdentity
) -> list[PlantBody | DiagnosisBody | DefectBody]:
    """Return the plant event, then a diagnosis and a defect event where they apply. All inherit `common`'s values."""
    result = track_result.result
    height, width = track_result.frame.image.shape[:2]
    diagnosis = DiagnosisField.model_validate(result.diagnosis, from_attributes=True) if result.diagnosis else None
    defects = [DefectField.model_validate(defect, from_attributes=True) for defect in result.defects]
    plant = PlantBody(
        **vars(common),
        width=width,
        height=height,
        area_px=result.area_px,
        cut=result.plant.is_truncated,
        views=track_result.view_count,
        verdict=result.verdict,
        reason=result.reason,
        diagnosis=diagnosis,
        defects=defects,
        overlapping=result.plant.is_overlapping,
        not_checked=list(result.not_checked),
        traits=TraitsField.model_validate(result.traits, from_attributes=True),
        baseline=result.baseline,
        heat=result.serialize_anomaly_map(),
        affected_share=result.extent.affected_fraction,
        severity={finding.label: finding.severity for finding in result.extent.findings},
        first_seen=identity.first_seen,
        since=dict(identity.since),
        also_slots=list(identity.also_slots),
    )
    events: list[PlantBody | DiagnosisBody | DefectBody] = [plant]
    if diagnosis:
        events.append(
            DiagnosisBody(
                **vars(common),
                type=diagnosis.kind,
                label=diagnosis.label,
                score=diagnosis.score,
                tested_on_real=diagnosis.tested_on_real,
            )
        )
    if defects:
        top_defect = defects[0]
        events.append(
            DefectBody(
                **vars(common),
                label=top_defect.label,
                score=top_defect.score,
                tested_on_real=top_defect.tested_on_real,
                defects=defects,
            )
        )
    return events


def _apply_slot_address(scene: SceneBody, trigger: Trigger | None) -> SceneBody:
    """Echo the rack, level and slot exactly as the trigger command gave them."""
    if not trigger or not trigger.slot_address:
        return scene
    return scene.model_copy(update=trigger.slot_address._asdict())
