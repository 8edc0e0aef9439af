"""The event log: idempotent insertion, and queries by plant, category and storage order."""

import heapq
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, insert, select

from leafwatch.messages.events import BaseEvent, PlantEvent, SceneEvent, SlotEvent
from leafwatch_center.database.connection import AnyRow
from leafwatch_center.database.tables import events
from leafwatch_center.messages.parsing import EventMessage, parse_event
from leafwatch_center.repositories.counters import DUPLICATE_EVENTS, STORED_EVENTS, increment_counters
from leafwatch_center.repositories.records import EventRecord

EventCategory = Literal["flagged", "rejected"]  # the values of the `listed` column

SELECT_PAYLOADS = select(events.c.station_id, events.c.payload)


class StoredEvent(NamedTuple):
    station_id: int
    event: BaseEvent


@dataclass(frozen=True)
class EventPage:
    events: list[dict[str, Any]]
    after: int  # the cursor for the next page


def insert_new_events(connection: Connection, batch: Sequence[tuple[EventRecord, EventMessage]]) -> list[EventRecord]:
    """Store the events whose ids are new for their station, and return them. The others are counted as duplicates."""
    if not batch:
        return []
    event_ids = [record.event.id for record, _ in batch]
    query = select(events.c.id, events.c.station_id, events.c.stream_id).where(events.c.id.in_(event_ids))
    existing_rows = connection.execute(query).all()
    station_keys = {(event_id, station_id) for event_id, station_id, _ in existing_rows}
    stream_keys = {(event_id, stream_id) for event_id, _, stream_id in existing_rows}

    rows = []
    new_records = []
    for record, message in batch:
        station_id, stream_id, event = record
        if (event.id, stream_id) in stream_keys:
            continue
        row = {"id": event.id, "station_id": station_id, "stream_id": stream_id, "seq": event.seq, "time": event.time}
        if (event.id, station_id) in station_keys:
            # A restored outbox resends an event in a new stream. This placeholder prevents a gap in that stream.
            row |= {"type": "repeat", "plant_id": None, "listed": None, "payload": None}
        else:
            plant_id, category = _get_index_keys(event)
            row |= {"type": message.type, "plant_id": plant_id, "listed": category, "payload": message.payload}
            new_records.append(record)
        rows.append(row)
        station_keys.add((event.id, station_id))
        stream_keys.add((event.id, stream_id))
    if rows:
        connection.execute(insert(events), rows)
    increment_counters(connection, {STORED_EVENTS: len(new_records), DUPLICATE_EVENTS: len(batch) - len(new_records)})
    return new_records


def _get_index_keys(event: BaseEvent) -> tuple[str | None, EventCategory | None]:
    """Return the plant id and the category under which the event is indexed."""
    match event:
        case PlantEvent():
            return event.plant_id, None if event.verdict == "healthy" else "flagged"
        case SlotEvent():
            return event.gone_plant_id, None
        case SceneEvent(passed=False):
            return None, "rejected"
    return None, None


def load_event_page(connection: Connection, after_number: int, limit: int) -> EventPage:
    """Return events in storage order, so that a client does not miss an event that was replayed late."""
    query = (
        select(events.c.number, events.c.payload)
        .where(events.c.number > after_number, events.c.payload.is_not(None))
        .order_by(events.c.number)
        .limit(limit)
    )
    rows = connection.execute(query).all()
    next_cursor = rows[-1].number if rows else after_number
    return EventPage([json.loads(row.payload) for row in rows], next_cursor)


def list_plant_history(connection: Connection, plant_id: str, limit: int) -> list[StoredEvent]:
    """Newest first."""
    query = SELECT_PAYLOADS.where(events.c.plant_id == plant_id).order_by(events.c.time.desc()).limit(limit)
    return _parse_rows(connection.execute(query))


def list_plant_events(connection: Connection, plant_ids: Iterable[str], limit: int) -> list[StoredEvent]:
    """In no particular order."""
    query = SELECT_PAYLOADS.where(events.c.plant_id.in_(plant_ids)).limit(limit)
    return _parse_rows(connection.execute(query))


def list_latest_events(
    connection: Connection,
    category: EventCategory,
    station_ids: Iterable[int],
    limit: int,
    before: datetime | None = None,
) -> list[StoredEvent]:
    """Newest first. Each station is queried separately, because the index is ordered by station first."""
    station_query = (
        select(events.c.time, events.c.number)
        .where(events.c.station_id == bindparam("station_id"), events.c.listed == category)
        .order_by(events.c.time.desc())
        .limit(limit)
    )
    if before:
        station_query = station_query.where(events.c.time < before)
    candidates = [
        (time, number)
        for station_id in station_ids
        for time, number in connection.execute(station_query, {"station_id": station_id})
    ]
    numbers = [number for _, number in heapq.nlargest(limit, candidates)]
    query = SELECT_PAYLOADS.where(events.c.number.in_(numbers)).order_by(events.c.time.desc(), events.c.number.desc())
    return _parse_rows(connection.execute(query))


def _parse_rows(rows: Iterable[AnyRow]) -> list[StoredEvent]:
    return [StoredEvent(station_id, parse_event(payload)) for station_id, payload in rows]
