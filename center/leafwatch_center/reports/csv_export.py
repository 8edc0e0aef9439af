"""Streams the plants, heads or alerts of a period as CSV of any length."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import count
from typing import Literal

from sqlalchemy import select, tuple_

from leafwatch.messages.events import BaseEvent, PlantEvent, SceneEvent
from leafwatch_center.csv_format import CsvRow, format_csv
from leafwatch_center.database.connection import Database
from leafwatch_center.database.tables import events
from leafwatch_center.messages.parsing import parse_event
from leafwatch_center.repositories.alerts import build_period_filter, list_alerts

ROWS_PER_CHUNK = 2000

SheetName = Literal["plants", "heads", "alerts"]

# Each of these columns has the name of the attribute that it holds.
SOURCE_COLUMNS = ("time", "site", "station")
PLANT_COLUMNS = (
    *SOURCE_COLUMNS,
    "plant_id",
    "patrol_id",
    "location",
    "zone",
    "cultivar",
    "source",
    "trigger_id",
    "verdict",
    "reason",
)
TRAIT_COLUMNS = ("diameter_mm", "area_mm2", "greenness", "yellow_share", "brown_share")
HEAD_COLUMNS = (*SOURCE_COLUMNS, "trigger_id", "grade", "passed", "cause", "recipe", "shadow", "result_ms")
ALERT_COLUMNS = (
    "time",
    "station",
    "state",
    "condition",
    "zone",
    "label",
    "message",
    "acknowledged",
    "acknowledged_by",
    "cleared",
)
HEADERS: dict[SheetName, CsvRow] = {
    "plants": (*PLANT_COLUMNS, "diagnosis", "score", "defects", "affected_share", "area_px", *TRAIT_COLUMNS),
    "heads": (*HEAD_COLUMNS, "findings"),
    "alerts": (*ALERT_COLUMNS, "notes"),
}


def stream_csv(
    database: Database,
    sheet: SheetName,
    station_ids: Sequence[int],
    start: datetime,
    end: datetime,
    timezone: tzinfo | None,
) -> Iterator[str]:
    """Yield the file in chunks, and hold no database connection between them."""
    yield "\N{BOM}" + format_csv([HEADERS[sheet]])  # the byte order mark makes Excel read the file as UTF-8
    if sheet == "alerts":
        chunks = _iter_alert_chunks(database, station_ids, start, end)
    else:
        event_type = "plant" if sheet == "plants" else "scene"
        chunks = _iter_event_chunks(database, event_type, station_ids, start, end)
    for rows in chunks:
        yield format_csv(rows, timezone)


def _iter_alert_chunks(
    database: Database, station_ids: Sequence[int], start: datetime, end: datetime
) -> Iterator[list[CsvRow]]:
    period_filter = build_period_filter(station_ids, start, end)
    for offset in count(step=ROWS_PER_CHUNK):
        with database.connect() as connection:
            alerts = list_alerts(connection, period_filter, datetime.now(UTC), ROWS_PER_CHUNK, offset)
        if not alerts:
            return
        yield [
            [*_get_attributes(alert, ALERT_COLUMNS), "\n".join(note.text for note in alert.notes)] for alert in alerts
        ]


def _iter_event_chunks(
    database: Database, event_type: str, station_ids: Sequence[int], start: datetime, end: datetime
) -> Iterator[list[CsvRow]]:
    sort_key = events.c.time, events.c.number
    query = (
        select(*sort_key, events.c.payload)
        .where(events.c.time < end, events.c.type == event_type, events.c.station_id.in_(station_ids))
        .order_by(*sort_key)
        .limit(ROWS_PER_CHUNK)
    )
    cursor = (start, 0)
    while True:
        with database.connect() as connection:
            rows = connection.execute(query.where(tuple_(*sort_key) > cursor)).all()
        if not rows:
            return
        csv_rows = (_build_event_row(parse_event(row.payload)) for row in rows)
        yield [csv_row for csv_row in csv_rows if csv_row]
        cursor = (rows[-1].time, rows[-1].number)


def _build_event_row(event: BaseEvent) -> CsvRow | None:
    """Return None for a scene that is not a graded head."""
    if isinstance(event, PlantEvent):
        return [
            *_get_attributes(event, PLANT_COLUMNS),
            *_get_attributes(event.diagnosis, ("label", "score")),
            ", ".join(dict.fromkeys(defect.label for defect in event.defects)),
            event.affected_share,
            event.area_px,
            *_get_attributes(event.traits, TRAIT_COLUMNS),
        ]
    if isinstance(event, SceneEvent) and event.grade is not None:
        return [*_get_attributes(event, HEAD_COLUMNS), ", ".join(event.findings)]
    return None


def _get_attributes(source: object | None, names: Sequence[str]) -> CsvRow:
    return [getattr(source, name, None) for name in names]
