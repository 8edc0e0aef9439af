"""Collects events, evidence images and state changes into batches for the outbox."""

import uuid
from collections.abc import Collection
from datetime import UTC, datetime

import cv2
from pydantic import BaseModel

from leafwatch.capture.source import CaptureFailure
from leafwatch.geometry import Box
from leafwatch.messages.advice import FAULT_ADVICE
from leafwatch.messages.events import AlertBody, EventBody, Fault, LocationFields, PlantScopedBody, SceneBody
from leafwatch.pipeline.event_builders import PlantIdentity, build_failure_scene, build_plant_events
from leafwatch.settings.schema import StationSettings
from leafwatch.storage.outbox import EventBatch
from leafwatch.tracking.track import TrackResult
from leafwatch.vision.types import Provenance

EVIDENCE_MARGIN_PX = 16
JPEG_QUALITY = 90


class EventRecorder:
    """Accumulates until `pop_batch`, so that one frame's events and state changes are written in one transaction."""

    def __init__(self, settings: StationSettings, active_faults: Collection[Fault] = ()) -> None:
        self.settings = settings
        self.active_faults = frozenset(active_faults)
        self.plant_count = 0
        self.provenance: Provenance = {}
        self.latest_result: TrackResult | None = None
        self._batch = EventBatch()
        self._healthy_sample_credit = 0.0

    def pop_batch(self) -> EventBatch:
        batch = self._batch
        self._batch = EventBatch()
        return batch

    def add_event(self, event: EventBody) -> None:
        """An `event` without provenance gets the current one. An alert makes the batch urgent."""
        if event.settings_sha256 is None:
            event = event.with_provenance(self.provenance)
        self._batch.events.append(event)
        if isinstance(event, AlertBody):
            self._batch.is_urgent = True

    def save_state(self, key: str, value: BaseModel | None) -> None:
        """A `value` of None deletes `key`."""
        self._batch.state_changes[key] = value.model_dump_json() if value else None

    def record_scene(self, scene: SceneBody, *, may_defer: bool = False) -> None:
        """The response to a trigger makes the batch urgent, since its sender waits, unless `may_defer` is set."""
        self.add_event(scene)
        if scene.trigger_id is not None and not may_defer:
            self._batch.is_urgent = True

    def record_capture_failure(self, failure: CaptureFailure, *, may_defer: bool = False) -> None:
        self.record_scene(build_failure_scene(failure), may_defer=may_defer)

    def set_fault(self, condition: Fault, is_active: bool, message: str) -> None:
        """Record an alert only if the state of `condition` changes. The state persists across restarts."""
        if is_active == (condition in self.active_faults):
            return
        now = datetime.now(UTC)
        if is_active:
            self.active_faults |= {condition}
            advice = FAULT_ADVICE[condition]
            alert = AlertBody(time=now, condition=condition, state="raised", message=message, since=now, advice=advice)
        else:
            self.active_faults -= {condition}
            alert = AlertBody(time=now, condition=condition, state="cleared", message=message)
        self.add_event(alert)

    def record_plant(
        self, track_result: TrackResult, location: LocationFields | None = None, identity: PlantIdentity | None = None
    ) -> str:
        """Record a plant's events and evidence image. Return its id, which is new unless `identity` is given."""
        frame = track_result.frame
        self.plant_count += 1
        self.latest_result = track_result
        evidence_id = uuid.uuid4().hex
        evidence_box = self._save_evidence(evidence_id, track_result)
        identity = identity or PlantIdentity(evidence_id)
        common = PlantScopedBody(
            time=frame.time,
            plant_id=identity.plant_id,
            source=frame.source,
            trigger_id=frame.trigger.id if frame.trigger else None,
            box=track_result.result.box,
            evidence=evidence_id if evidence_box else None,
            evidence_box=evidence_box,
        )
        common = common.with_provenance(track_result.result.provenance)
        if location:
            common = common.with_location(location)
        for event in build_plant_events(track_result, common, identity):
            self.add_event(event)
        return identity.plant_id

    def _save_evidence(self, evidence_id: str, track_result: TrackResult) -> Box | None:
        """Return the region of the frame that the saved image shows, or None if no image is saved."""
        settings = self.settings.evidence
        if not settings.quota_mb:
            return None
        if track_result.result.verdict == "healthy":
            self._healthy_sample_credit += settings.healthy_fraction
            if self._healthy_sample_credit < 1:
                return None
            self._healthy_sample_credit -= 1
        image = track_result.frame.image
        evidence_box = track_result.result.box.pad(EVIDENCE_MARGIN_PX).intersect(Box.from_image(image))
        crop = cv2.cvtColor(image[evidence_box.slices], cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        self._batch.images[evidence_id] = jpeg.tobytes()
        return evidence_box
