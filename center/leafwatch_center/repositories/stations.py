"""The known stations, their event streams, and their health."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection, bindparam, case, insert, select, update

from leafwatch.messages.events import Status
from leafwatch_center.database.tables import stations, streams
from leafwatch_center.messages.parsing import Sender, StatusMessage

STATUS_TIMEOUT = timedelta(seconds=30)  # six status intervals

StationHealth = Literal["online", "faulty", "silent", "offline", "stopped"]
StreamKey = tuple[int, str]  # station id and stream name


@dataclass(frozen=True)
class Station:
    id: int
    site: str
    name: str
    health: StationHealth
    heard: datetime  # when its last status arrived
    status: Status | None

    @property
    def full_name(self) -> str:
        return f"{self.site}/{self.name}"

    @property
    def is_reachable(self) -> bool:
        return self.health in ("online", "faulty")

    def has_finished_stream(self, stream_name: str) -> bool:
        """Whether the station has switched to another stream, and has sent all events of this one."""
        return bool(self.status and self.status.stream != stream_name and self.status.backlog == 0)


def load_stations(connection: Connection, now: datetime) -> dict[int, Station]:
    """Return all stations by id, ordered by site and name."""
    stations_by_id = {}
    for row in connection.execute(select(stations).order_by(stations.c.site, stations.c.name)):
        status = Status.model_validate(row.status) if row.status else None
        health = _classify_health(status, status_age=now - row.heard)
        stations_by_id[row.id] = Station(row.id, row.site, row.name, health, row.heard, status)
    return stations_by_id


def _classify_health(status: Status | None, status_age: timedelta) -> StationHealth:
    if status and status.state == "offline":
        return "stopped" if status.reason == "stopped" else "offline"
    if not status or status_age > STATUS_TIMEOUT:
        return "silent"
    return "faulty" if status.faults else "online"


def get_or_create_station_ids(connection: Connection, senders: Collection[Sender], now: datetime) -> dict[Sender, int]:
    names = {sender.station for sender in senders}
    query = select(stations.c.site, stations.c.name, stations.c.id).where(stations.c.name.in_(names))
    station_ids = {Sender(site, name): station_id for site, name, station_id in connection.execute(query)}
    for sender in sorted(set(senders) - station_ids.keys()):
        statement = insert(stations).values(site=sender.site, name=sender.station, heard=now)
        station_ids[sender] = connection.execute(statement.returning(stations.c.id)).scalar_one()
    return station_ids


def get_or_create_stream_ids(connection: Connection, keys: Collection[StreamKey]) -> dict[StreamKey, int]:
    names = {name for _, name in keys}
    query = select(streams.c.station_id, streams.c.name, streams.c.id).where(streams.c.name.in_(names))
    stream_ids = {(station_id, name): stream_id for station_id, name, stream_id in connection.execute(query)}
    for station_id, name in sorted(set(keys) - stream_ids.keys()):
        statement = insert(streams).values(station_id=station_id, name=name)
        stream_ids[station_id, name] = connection.execute(statement.returning(streams.c.id)).scalar_one()
    return stream_ids


def record_statuses(
    connection: Connection,
    messages: Sequence[tuple[int, StatusMessage]],
    stream_ids: Mapping[StreamKey, int],
    now: datetime,
) -> None:
    """Update each station's status and each stream's progress. `messages` pairs a station id with its message."""
    if not messages:
        return
    station_ids = {station_id for station_id, _ in messages}
    query = select(stations.c.id, stations.c.status, stations.c.heard).where(stations.c.id.in_(station_ids))
    rows = {
        row.id: {"key": row.id, "status": row.status or {}, "heard": row.heard} for row in connection.execute(query)
    }
    for station_id, message in messages:
        row = rows[station_id]
        status = message.status
        fields = status.model_dump(mode="json", exclude_none=True)
        if not message.is_retained:
            row["heard"] = now
        elif status.time and fields != row["status"]:  # a retained status may be of any age
            row["heard"] = min(status.time, now)
        if status.time:
            row["status"] = fields
        else:  # an MQTT last will has few fields, so the others keep their previous values
            row["status"] = row["status"] | {"reason": None} | fields
    connection.execute(update(stations).where(stations.c.id == bindparam("key")), list(rows.values()))
    _update_stream_progress(connection, messages, stream_ids)


def _update_stream_progress(
    connection: Connection, messages: Sequence[tuple[int, StatusMessage]], stream_ids: Mapping[StreamKey, int]
) -> None:
    rows = [
        {
            "key": stream_ids[station_id, message.status.stream],
            "sent": message.status.sent_seq,
            "oldest_seq": message.status.oldest_seq or 1,
        }
        for station_id, message in messages
        if message.status.sent_seq is not None
    ]
    if rows:
        max_sent_seq = case((streams.c.sent_seq > bindparam("sent"), streams.c.sent_seq), else_=bindparam("sent"))
        connection.execute(update(streams).where(streams.c.id == bindparam("key")).values(sent_seq=max_sent_seq), rows)
