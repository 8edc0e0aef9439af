"""Each patrol's start, end, coverage and rack layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, func, select

from leafwatch.messages.events import Coverage, PatrolEvent, RackShape
from leafwatch_center.database.connection import AnyRow
from leafwatch_center.database.tables import patrols, stations
from leafwatch_center.database.upsert import upsert_rows
from leafwatch_center.repositories.records import EventRecord

MAX_RACK_SLOTS = 200_000  # the same limit as in a station's layout
SELECT_PATROLS = select(patrols.c.station_id, patrols.c.name, patrols.c.started, patrols.c.ended, patrols.c.coverage)


@dataclass(frozen=True)
class Patrol:
    station_id: int
    name: str
    started: datetime
    ended: datetime | None
    coverage: Coverage | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Patrol:
        coverage = Coverage(**row.coverage) if row.coverage else None
        return cls(row.station_id, row.name, row.started, row.ended, coverage)


def record_patrol_events(connection: Connection, records: Sequence[EventRecord]) -> None:
    for station_id, _, event in records:
        if not isinstance(event, PatrolEvent):
            continue
        row: dict[str, object] = {"station_id": station_id, "started": event.started, "name": event.patrol_id}
        if event.state == "started":
            row["racks"] = [rack.model_dump() for rack in event.racks if _is_valid_shape(rack)]
        else:
            row["ended"] = event.time
            row["coverage"] = {name: getattr(event, name) or 0 for name in Coverage.model_fields}
        upsert_rows(connection, patrols, [row])


def _is_valid_shape(rack: RackShape) -> bool:
    return min(rack.levels, rack.rows, rack.count) > 0 and rack.levels * rack.rows * rack.count <= MAX_RACK_SLOTS


def load_latest_patrols(connection: Connection) -> dict[int, Patrol]:
    """Return each station's latest patrol, by station id."""
    station_patrols = patrols.alias()
    latest_start = select(func.max(station_patrols.c.started)).where(station_patrols.c.station_id == stations.c.id)
    starts = connection.execute(select(stations.c.id, latest_start.scalar_subquery())).all()
    query = SELECT_PATROLS.where(
        patrols.c.station_id.in_([station_id for station_id, _ in starts]),
        patrols.c.started.in_({started for _, started in starts if started}),
    )
    return {row.station_id: Patrol.from_row(row) for row in connection.execute(query.order_by(patrols.c.started))}


def list_patrols(connection: Connection, station_ids: Sequence[int], start: datetime, end: datetime) -> list[Patrol]:
    """Return the patrols that started at or after `start`, and before `end`."""
    query = SELECT_PATROLS.where(
        patrols.c.station_id.in_(station_ids), patrols.c.started >= start, patrols.c.started < end
    )
    return [Patrol.from_row(row) for row in connection.execute(query.order_by(patrols.c.started))]


def load_rack_shapes(connection: Connection, station_id: int) -> dict[str, RackShape]:
    """Return the racks of the station's latest patrol, by name."""
    query = select(patrols.c.racks).where(patrols.c.station_id == station_id, patrols.c.racks.is_not(None))
    racks = connection.scalar(query.order_by(patrols.c.started.desc()).limit(1)) or []
    return {rack["name"]: RackShape(**rack) for rack in racks}
