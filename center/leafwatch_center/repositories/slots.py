"""Each slot's last two observations, and the change between them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import batched
from typing import Literal, NamedTuple

from pydantic import BaseModel
from sqlalchemy import Connection, select

from leafwatch.messages.events import LocatedEvent, PlantEvent, SceneEvent, SlotEvent
from leafwatch_center.database.tables import slots
from leafwatch_center.database.upsert import upsert_rows
from leafwatch_center.messages.findings import describe_findings, describe_plant
from leafwatch_center.repositories.records import EventRecord, is_same_or_later

TRAY_RACK = ""  # the rack name under which trays are stored
MAX_COVERED_SLOTS = 1000  # by one closed canopy
MAX_KEYS_PER_QUERY = 10_000

SlotState = Literal["healthy", "affected", "unsure", "empty", "harvested"]
SlotChange = Literal["newly_affected", "newly_unsure", "recovered", "emptied", "planted"]


class SlotKey(NamedTuple):
    """Serialized as a JSON array, this is the primary key of the `slots` table."""

    station_id: int
    rack: str
    level: int
    slot: str


class SlotObservation(BaseModel):
    """A slot's state according to one event."""

    # The field names are stored in the database, and are keys of the JSON API.
    stream_id: int
    seq: int
    time: datetime
    patrol_id: str | None
    zone: str | None
    state: SlotState
    plant_id: str | None = None
    evidence: str | None = None
    labels: list[str] = []
    words: str = ""  # the findings as display text


def record_slot_observations(connection: Connection, records: Sequence[EventRecord], now: datetime) -> None:
    observations = [pair for record in records for pair in _extract_observations(record, now)]
    primary_keys = {key: json.dumps(key) for key, _ in observations}
    histories = _load_histories(connection, primary_keys.values())
    for key, observation in observations:
        primary_key = primary_keys[key]
        histories[primary_key] = merge_observation(histories.get(primary_key, []), observation)
    rows = [
        {"place": primary_key, **key._asdict(), **_build_columns(*histories[primary_key])}
        for key, primary_key in primary_keys.items()
    ]
    upsert_rows(connection, slots, rows)


def has_slots(connection: Connection, station_id: int) -> bool:
    return bool(connection.scalar(select(1).where(slots.c.station_id == station_id).limit(1)))


def merge_observation(history: Sequence[SlotObservation], new: SlotObservation) -> list[SlotObservation]:
    """Insert `new` into `history`, which is newest first. Keep the two newest, and only the last of each patrol."""
    index = sum(not is_same_or_later(new, observation) for observation in history)
    ordered = [*history[:index], new, *history[index:]]
    newest, *older = ordered
    for observation in older:
        if not observation.patrol_id or observation.patrol_id != newest.patrol_id:
            return [newest, observation]
    return [newest]


def classify_change(current: SlotObservation, previous: SlotObservation | None) -> SlotChange | None:
    if previous is None:
        if current.state == "affected":
            return "newly_affected"
        return "newly_unsure" if current.state == "unsure" else None

    # Outside a patrol, every observation has a new plant id, so only a slot that was empty shows a new plant.
    is_new_plant = previous.plant_id != current.plant_id and bool(current.patrol_id or not previous.plant_id)
    is_same_plant_and_state = previous.state == current.state and not is_new_plant
    match current.state:
        case "affected":
            has_new_label = not set(current.labels) <= set(previous.labels)
            return None if is_same_plant_and_state and not has_new_label else "newly_affected"
        case "unsure":
            return None if is_same_plant_and_state else "newly_unsure"
        case "healthy":
            if is_new_plant:
                return "planted"
            return "recovered" if previous.state == "affected" else None
        case "empty" | "harvested":
            return "emptied" if previous.plant_id else None


def _load_histories(connection: Connection, primary_keys: Iterable[str]) -> dict[str, list[SlotObservation]]:
    histories = {}
    query = select(slots.c.place, slots.c.sight, slots.c.sight_before)
    for batch in batched(primary_keys, MAX_KEYS_PER_QUERY, strict=False):
        for primary_key, *documents in connection.execute(query.where(slots.c.place.in_(batch))):
            histories[primary_key] = [SlotObservation.model_validate_json(text) for text in documents if text]
    return histories


def _build_columns(current: SlotObservation, previous: SlotObservation | None = None) -> dict[str, object]:
    return {
        "zone": current.zone,
        "state": current.state,
        "time": current.time,
        "change": classify_change(current, previous),
        "sight": current.model_dump_json(),
        "sight_before": previous.model_dump_json() if previous else None,
    }


def _extract_observations(record: EventRecord, now: datetime) -> Iterator[tuple[SlotKey, SlotObservation]]:
    station_id, stream_id, event = record
    if not isinstance(event, LocatedEvent):
        return
    if event.slot is not None:
        key = SlotKey(station_id, event.rack or "?", event.level or 0, str(event.slot))
    elif event.tray is not None and event.tray_slot is not None:
        key = SlotKey(station_id, TRAY_RACK, event.tray, str(event.tray_slot))
    else:
        return

    fields: dict[str, object] = {
        "stream_id": stream_id,
        "seq": event.seq,
        "time": min(event.time, now),  # a station clock that runs ahead must not keep a slot from becoming stale
        "patrol_id": event.patrol_id,
        "zone": event.zone,
    }
    covered_slots: Sequence[int] = ()
    match event:
        case PlantEvent():
            fields["state"] = event.verdict
            fields["plant_id"] = event.plant_id
            fields["evidence"] = event.evidence
            fields["labels"] = list(describe_findings(event))
            fields["words"] = describe_plant(event)
            covered_slots = event.also_slots[:MAX_COVERED_SLOTS]
        case SlotEvent(state="empty"):
            fields["state"] = "empty"
        case SlotEvent(state="not_seen"):
            fields["state"] = "harvested"
        case SceneEvent(location=None):  # the robot names the slots, and the station has no layout
            fields["state"] = event.verdict
            fields["plant_id"] = event.plant_ids[0] if event.plant_ids else None
        case _:
            return
    observation = SlotObservation.model_validate(fields)
    yield key, observation
    for slot in covered_slots:
        yield key._replace(slot=str(slot)), observation
