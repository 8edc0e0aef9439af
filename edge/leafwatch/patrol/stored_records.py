"""The patrol state that the outbox stores as key-value pairs, in the same transaction as the events it caused.

Key prefixes and serialized field names are part of the outbox's format. Changing one discards existing state.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import ClassVar, Literal

from pydantic import ConfigDict, Field, ValidationError

from leafwatch.messages.events import Message, ZoneCondition
from leafwatch.patrol.slot_map import Slot
from leafwatch.pipeline.recorder import EventRecorder

log = logging.getLogger(__name__)


class StoredRecord(Message):
    """Stored under `KEY_PREFIX`, a slash, and the record's key as a JSON array."""

    model_config = ConfigDict(validate_by_name=True)

    KEY_PREFIX: ClassVar[str]


class FindingRecord(Message):
    """One finding on one plant."""

    kind: str
    tested_on_real: bool
    severity: float
    since: datetime


class PlantRecord(StoredRecord):
    """Keyed by the plant's home slot."""

    KEY_PREFIX = "Resident"

    plant_id: str
    first_seen: datetime
    first_patrol: int
    cultivar: str | None
    slot: Slot | None = None  # the zone slot that it currently occupies
    diameter_px: int | None = None
    last_patrol: int = 0
    is_unsure: bool = False
    findings: Mapping[str, FindingRecord] = Field(default={}, validation_alias="cases", serialization_alias="cases")
    # Labels that the latest verdict neither found nor ruled out.
    inconclusive_labels: Sequence[str] = Field(
        default=(), validation_alias="unsettled", serialization_alias="unsettled"
    )


class SlotObservation(StoredRecord):
    """The latest observation of a zone slot, keyed by that slot."""

    KEY_PREFIX = "Visit"

    patrol: int
    time: datetime
    state: Literal["occupied", "empty"]


class ActiveAlert(StoredRecord):
    """Keyed by zone, condition and label."""

    KEY_PREFIX = "Raised"

    zone: str
    condition: ZoneCondition
    label: str | None = None
    tested_on_real: bool | None = None
    description: str = Field(validation_alias="words", serialization_alias="words")
    since: datetime
    plant_ids: Sequence[str] = ()


class ZoneVisit(StoredRecord):
    """When most of a zone was last observed, or else when the station first loaded it. Keyed by zone name."""

    KEY_PREFIX = "Covered"

    time: datetime


class ClockCheckpoint(StoredRecord):
    KEY_PREFIX = "Clock"

    time: datetime


class PatrolState(StoredRecord):
    KEY_PREFIX = "Patrol"

    number: int = 0  # unique, unlike `id`, which a robot may reuse
    id: str | None = None  # None while no patrol is running
    started: datetime | None = None
    last_active: datetime | None = None
    was_commanded: bool = Field(default=False, validation_alias="was_ordered", serialization_alias="was_ordered")
    unlocated_plants: int = 0


def load_records[Record: StoredRecord](
    state: Mapping[str, str], record_type: type[Record]
) -> Iterator[tuple[list[str | int], Record]]:
    """Yield the key and value of each `record_type` in `state`, skipping corrupt entries."""
    prefix = f"{record_type.KEY_PREFIX}/"
    for key, value in state.items():
        if key.startswith(prefix):
            try:
                yield json.loads(key.removeprefix(prefix)), record_type.model_validate_json(value, by_name=False)
            except json.JSONDecodeError, ValidationError:
                log.warning("skipped a corrupt entry of the plant history: %r", key)


def save_record(recorder: EventRecorder, key: tuple[str | int | None, ...], record: StoredRecord) -> None:
    recorder.save_state(_format_key(type(record), key), record)


def delete_record(recorder: EventRecorder, key: tuple[str | int | None, ...], record_type: type[StoredRecord]) -> None:
    recorder.save_state(_format_key(record_type, key), None)


def _format_key(record_type: type[StoredRecord], key: tuple[str | int | None, ...]) -> str:
    return f"{record_type.KEY_PREFIX}/{json.dumps(key)}"
