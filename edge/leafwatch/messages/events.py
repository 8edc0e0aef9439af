"""The events and the status that a station publishes.

Each event is a body, which is created where the event arises, plus the envelope that the outbox adds.
docs/event.schema.json is generated from the event classes, so their class and field names are public.
The order of a class's bases determines the order of its JSON fields: those of the last base come first.
"""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from leafwatch.codes import Cause, Drift, QualityIssue, Reason, SceneVerdict, Verdict

BoxCorners = Annotated[tuple[int, int, int, int], Field(description="x0, y0, x1, y1 in pixels of the upright frame")]
Score = Annotated[float, Field(ge=0, le=1)]
StorageFault = Literal["storage_low", "storage_failed", "damaged_outbox", "events_dropped"]
Fault = Literal["camera", "unusable_frames", "position", "plc", "reject_run", "settings", Drift, StorageFault]
ZoneCondition = Literal["finding", "mostly_unsure", "overdue"]
UnlocatedReason = Literal[
    "no_position", "stale_position", "no_level", "no_marker", "off_layout", "slot_taken", "not_in_layout"
]


class Message(BaseModel):
    model_config = ConfigDict(
        frozen=True, serialize_by_alias=True, json_schema_serialization_defaults_required=True, defer_build=True
    )


class StationMessage(Message):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    site: str
    station: str
    stream: str = Field(
        description="The ID of the sequence that `seq` counts in. A restored or replaced outbox starts a new stream."
    )


class Envelope(StationMessage):
    id: str = Field(description="Unique ID. An event may be delivered more than once; deduplicate by this field.")
    seq: int = Field(ge=1, description="Sequence number within `stream`, without gaps across event types and restarts.")


class EventBody(Message):
    time: datetime = Field(description="In UTC. For a plant or a scene, the capture time of its frame.")
    settings_sha256: str | None = Field(
        default=None, description="SHA-256 of the settings that produced the event, as in the status."
    )
    models_sha256: dict[str, str] | None = Field(
        default=None, description="SHA-256 of each model file that produced the event, by task."
    )

    def with_provenance(self, provenance: Mapping[str, Any]) -> Self:
        """`provenance` holds `settings_sha256` and `models_sha256`, or is empty."""
        return self.model_copy(update=provenance)


class Finding(Message):
    label: str
    score: Score
    tested_on_real: bool = Field(description="False if the model was never evaluated on real cases of this label.")


class DiagnosisField(Finding):
    kind: Literal["deficiency", "disease"]


class DefectField(Finding):
    box: BoxCorners
    faint: bool = Field(
        default=False,
        description="True if below the threshold; listed because another defect with this label reaches it.",
    )


class TraitsField(Message):
    diameter_px: int = Field(description="Diameter of the minimum enclosing circle of the plant.")
    area_mm2: float | None
    diameter_mm: float | None
    greenness: float = Field(description="(2G - R - B) / (R + G + B) of the plant's mean colour.")
    yellow_share: Score
    brown_share: Score


class LocationFields(Message):
    patrol_id: str | None = None
    location: str | None = Field(
        default=None, description="Human-readable location, or `unknown`. Null outside patrol mode."
    )
    unlocated: UnlocatedReason | None = Field(default=None, description="Why the location is unknown.")
    rack: str | None = None
    level: int | None = None
    slot: int | str | None = Field(
        default=None,
        description="Slot number within the rack's level. A string only if a trigger command supplied one.",
    )
    tray: int | None = Field(default=None, description="The marker ID of the tray.")
    tray_slot: int | None = None
    zone: str | None = None
    cultivar: str | None = None


class LocatedBody(LocationFields, EventBody):
    def with_location(self, location: LocationFields) -> Self:
        return self.model_copy(update=dict(location))


class PlantScopedBody(LocatedBody):
    plant_id: str = Field(
        description="For a plant in a slot, stable across patrols until the plant is harvested or replaced."
    )
    source: str = Field(description="The image file name, or the camera or video name with the frame number.")
    trigger_id: str | None
    box: BoxCorners
    evidence: str | None = Field(description="ID of the evidence image, which is published on the topic evidence/<ID>.")
    evidence_box: BoxCorners | None = Field(description="The region of the frame that the evidence image shows.")


class PlantBody(PlantScopedBody):
    type: Literal["plant"] = "plant"
    width: int
    height: int
    area_px: int
    cut: bool = Field(description="True if the plant reaches the image border, so it may be truncated.")
    views: int = Field(ge=1)
    verdict: Verdict
    reason: Reason | None
    diagnosis: DiagnosisField | None
    defects: list[DefectField]
    overlapping: bool = Field(
        default=False, description="True if the plant touches another plant, so its outline is partly estimated."
    )
    not_checked: list[str] = Field(
        default=[], description="Labels that were not checked, and that the verdict does not cover."
    )
    traits: TraitsField | None = None
    baseline: str | None = Field(default=None, description="Name of the baseline that the plant was compared with.")
    heat: list[list[int]] | None = Field(
        default=None,
        description="Anomaly map of an unsure plant: rows of cells covering `box`, in percent of the threshold.",
    )
    affected_share: Score | None = None
    severity: dict[str, Score] = Field(default={}, description="Severity of each detected label.")
    first_seen: datetime | None = Field(default=None, description="For a plant in a slot, when it was first observed.")
    since: dict[str, datetime] = Field(default={}, description="For a plant in a slot, the onset time of each label.")
    also_slots: list[int] = Field(
        default=[], description="For a closed canopy, the other slots of the level that it covers."
    )


class DiagnosisBody(Finding, PlantScopedBody):
    type: Literal["deficiency", "disease"]


class DefectBody(Finding, PlantScopedBody):
    type: Literal["defect"] = "defect"
    defects: list[DefectField] = Field(min_length=1)


class SceneFields(Message):
    type: Literal["scene"] = "scene"
    source: str
    trigger_id: str | None
    verdict: SceneVerdict
    reason: QualityIssue | Literal["no_picture"] | None = Field(description="Why the image could not be inspected.")
    error: str | None = Field(description="The error message if `reason` is `no_picture`.")
    plant_ids: list[str]


class LineResultFields(Message):
    grade: str | None = Field(default=None, description="Set only on a sorting line, as are the following fields.")
    passed: bool | None = Field(default=None, description="The result that was reported to the PLC.")
    cause: Cause | None = Field(default=None, description="Why the head did not pass.")
    findings: list[str] = Field(default=[], description="Human-readable findings, such as `suspected decayed`.")
    recipe: int | None = None
    shadow: bool | None = None
    acknowledged: bool | None = None
    result_ms: float | None = Field(default=None, description="Time from the trigger until the result was available.")


class SceneBody(LineResultFields, SceneFields, LocatedBody):
    def with_line_result(self, line_result: LineResultFields) -> Self:
        return self.model_copy(update=dict(line_result))


class SlotBody(LocatedBody):
    type: Literal["slot"] = "slot"
    state: Literal["occupied", "empty", "not_seen"]
    gone_plant_id: str | None = None
    gone: Literal["harvested", "replaced"] | None = None


class Coverage(Message):
    slots: int
    occupied: int
    empty: int
    not_seen: int


class ZoneCoverage(Coverage):
    zone: str
    not_seen_slots: list[str] = Field(
        description="The first 20 ranges of unobserved slots, such as `rack 3, level 2, slots 14 to 20`."
    )


class RackShape(Message):
    name: str
    levels: int
    rows: int
    count: int = Field(description="The number of slots per row.")


class PatrolBody(EventBody):
    type: Literal["patrol"] = "patrol"
    patrol_id: str
    state: Literal["started", "ended"]
    started: datetime
    racks: list[RackShape] = Field(default=[], description="The racks of the layout. Set when `state` is `started`.")
    slots: int | None = Field(default=None, description="Set when `state` is `ended`, as are the following fields.")
    occupied: int | None = None
    empty: int | None = None
    not_seen: int | None = None
    coverage: Score | None = Field(default=None, description="The fraction of slots that were observed.")
    unlocated_plants: int | None = None
    zones: list[ZoneCoverage] = Field(default=[], description="The zones that the patrol entered.")


class AlertBody(EventBody):
    type: Literal["alert"] = "alert"
    condition: Literal[Fault, ZoneCondition]
    state: Literal["raised", "cleared"]
    message: str = Field(
        description="Human-readable text: the location, the condition, its start time and what to check."
    )
    since: datetime | None = None
    advice: str | None = None
    zone: str | None = Field(default=None, description="Null for a fault of the station.")
    label: str | None = Field(default=None, description="Set when `condition` is `finding`.")
    tested_on_real: bool | None = None
    plants: int | None = Field(default=None, description="The number of affected plants.")
    share: Score | None = Field(default=None, description="The affected fraction of the zone.")
    locations: list[str] = Field(default=[], description="The locations of the first 20 affected plants.")


class BaseEvent(EventBody, Envelope):
    pass


class LocatedEvent(LocatedBody, BaseEvent):
    pass


class PlantEvent(PlantBody, LocatedEvent):
    pass


class DiagnosisEvent(DiagnosisBody, LocatedEvent):
    pass


class DefectEvent(DefectBody, LocatedEvent):
    """One per plant with defects. `label` and `score` are those of the highest-scoring defect."""


class SceneEvent(SceneBody, LocatedEvent):
    """One per trigger or image file, published after the events of its plants."""


class SlotEvent(SlotBody, LocatedEvent):
    """A slot was observed empty, or its plant was harvested or replaced."""


class PatrolEvent(PatrolBody, BaseEvent):
    pass


class AlertEvent(AlertBody, BaseEvent):
    pass


Event = Annotated[
    PlantEvent | DiagnosisEvent | DefectEvent | SceneEvent | SlotEvent | PatrolEvent | AlertEvent,
    Field(discriminator="type"),
]
EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(Event, config=ConfigDict(defer_build=True))
EVENT_CLASS_BY_BODY_CLASS: dict[type[EventBody], type[Event]] = {
    PlantBody: PlantEvent,
    DiagnosisBody: DiagnosisEvent,
    DefectBody: DefectEvent,
    SceneBody: SceneEvent,
    SlotBody: SlotEvent,
    PatrolBody: PatrolEvent,
    AlertBody: AlertEvent,
}


class LineStatus(Message):
    ready: bool
    shadow: bool
    recipe: int
    passed: int
    rejected: int


class Status(StationMessage):
    """The retained status. The last will is fixed on connecting, so it sets only `state`, `reason` and `run_id`."""

    state: Literal["online", "offline"]
    reason: Literal["stopped", "connection_lost"] | None = None
    run_id: str | None = None
    time: datetime | None = None
    version: str | None = None
    frames: int | None = None
    frames_per_s: float | None = None
    plants: int | None = None
    dropped: dict[str, int] | None = None
    faults: list[Fault] | None = None
    backlog: int | None = None
    seq: int | None = None
    sent_seq: int | None = None
    oldest_seq: int | None = None
    settings_sha256: str | None = None
    models_sha256: dict[str, str] | None = None
    labels: dict[str, list[str]] | None = None
    settings_error: str | None = None
    patrol_id: str | None = None
    line: LineStatus | None = None


def add_envelope(body: EventBody, *, site: str, station: str, stream: str, seq: int) -> Event:
    """Return the event to publish, with a new unique ID."""
    envelope = {"site": site, "station": station, "stream": stream, "id": uuid.uuid4().hex, "seq": seq}
    return EVENT_CLASS_BY_BODY_CLASS[type(body)].model_validate(vars(body) | envelope)


def build_station_topic(site: str, station: str, suffix: str) -> str:
    return f"leafwatch/{site}/{station}/{suffix}"


def build_event_schema() -> dict[str, Any]:
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "leafwatch event"}
    return header | EVENT_ADAPTER.json_schema(mode="serialization")
