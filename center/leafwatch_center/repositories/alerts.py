"""Alerts: the transitions that stations report, users' actions, and the notification queue.

Each row of the `alerts` table is one transition, `raised` or `cleared`. An `Alert` is a `raised` row with its
current state.
"""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, or_, select, update

from leafwatch.errors import InputError
from leafwatch.messages.events import AlertEvent
from leafwatch_center.database.connection import AnyRow
from leafwatch_center.database.tables import alerts, notes, stations, streams
from leafwatch_center.errors import NotFoundError
from leafwatch_center.repositories.records import EventRecord, is_same_or_later
from leafwatch_center.repositories.stations import Station

AlertState = Literal["open", "acknowledged", "snoozed", "cleared"]
AlertFilter = Sequence[ColumnElement[bool]]

ACTIVE_STATES: tuple[AlertState, ...] = ("open", "acknowledged", "snoozed")
OFFLINE_CONDITION = "offline"


class AlertTransition(NamedTuple):
    station_id: int
    stream_id: int | None  # None if the center raised or cleared the alert
    seq: int
    time: datetime
    state: str
    condition: str
    zone: str | None
    label: str | None
    message: str

    @property
    def subject(self) -> str:
        """The hash that pairs a `cleared` transition with its `raised` transition."""
        key = json.dumps([self.station_id, self.condition, self.zone, self.label])
        return hashlib.sha256(key.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Note:
    time: datetime
    author: str | None
    text: str


@dataclass(frozen=True)
class Alert:
    id: int
    station_id: int
    station: str
    state: AlertState
    time: datetime
    condition: str
    zone: str | None
    label: str | None
    message: str
    acknowledged: datetime | None
    acknowledged_by: str | None
    snoozed_until: datetime | None
    cleared: datetime | None
    can_close: bool  # true if no station will clear it
    notes: list[Note]


def record_alert_events(connection: Connection, records: Sequence[EventRecord], now: datetime) -> None:
    for station_id, stream_id, event in records:
        if isinstance(event, AlertEvent):
            transition = AlertTransition(
                station_id=station_id,
                stream_id=stream_id,
                seq=event.seq,
                time=event.time,
                state=event.state,
                condition=event.condition,
                zone=event.zone,
                label=event.label,
                message=event.message,
            )
            _insert_transition(connection, transition, now)


def update_offline_alerts(
    connection: Connection, known_stations: Iterable[Station], offline_timeout: timedelta, now: datetime
) -> None:
    """Raise or clear the `offline` alert, which a station cannot report itself. A stopped station raises none."""
    query = select(alerts.c.station_id).where(alerts.c.latest.in_(("raised", "closed")), alerts.c.stream_id.is_(None))
    alerted_station_ids = set(connection.scalars(query))
    for station in known_stations:
        has_alert = station.id in alerted_station_ids
        status_age = now - station.heard
        if has_alert and (station.is_reachable or station.health == "stopped"):
            state = "cleared"
            message = "the station is reporting again"
        elif not has_alert and station.health in ("silent", "offline") and status_age > offline_timeout:
            state = "raised"
            minutes = status_age // timedelta(minutes=1)
            message = f"no status for {minutes} minutes. Check its power, its network and the broker."
        else:
            continue
        transition = AlertTransition(
            station_id=station.id,
            stream_id=None,
            seq=0,
            time=now,
            state=state,
            condition=OFFLINE_CONDITION,
            zone=None,
            label=None,
            message=message,
        )
        _insert_transition(connection, transition, now)


def _insert_transition(connection: Connection, transition: AlertTransition, now: datetime) -> None:
    """Store a transition. Unless it arrived out of order, it becomes its subject's latest, and is due for posting."""
    subject = transition.subject
    row: dict[str, Any] = {**transition._asdict(), "subject": subject}
    query = select(alerts).where(alerts.c.latest.in_(("raised", "cleared", "closed")), alerts.c.subject == subject)
    previous = connection.execute(query).first()
    if not previous or not transition.stream_id or is_same_or_later(transition, previous):
        row["latest"] = transition.state
        row["tell_after"] = now
        if previous:
            _update_alert(connection, previous.id, latest=None)
            if previous.snoozed_until and previous.snoozed_until > now:  # a snooze also covers a flapping alert
                row["snoozed_until"] = previous.snoozed_until
                row["tell_after"] = previous.snoozed_until
    connection.execute(insert(alerts), row)


def acknowledge_alert(connection: Connection, alert_id: int, author: str | None, now: datetime) -> None:
    if not get_alert(connection, alert_id, now).acknowledged:
        _update_alert(connection, alert_id, acknowledged=now, acknowledged_by=author)


def snooze_alert(connection: Connection, alert_id: int, duration: timedelta, now: datetime) -> None:
    """When `duration` has passed, the webhook is notified again. A zero duration ends a snooze."""
    if get_alert(connection, alert_id, now).state == "cleared":
        raise InputError(f"alert {alert_id} is already cleared, so it cannot be snoozed")
    end = now + duration
    _update_alert(connection, alert_id, snoozed_until=end, tell_after=end, acknowledged=None, acknowledged_by=None)


def close_alert(connection: Connection, alert_id: int, author: str | None, now: datetime) -> None:
    if not get_alert(connection, alert_id, now).can_close:
        raise InputError(f"alert {alert_id} cannot be closed, because its station clears it; acknowledge or snooze it")
    _update_alert(connection, alert_id, latest="closed", tell_after=None)
    add_note(connection, alert_id, "Closed manually.", author, now)


def add_note(connection: Connection, alert_id: int, text: str, author: str | None, now: datetime) -> None:
    get_alert(connection, alert_id, now)  # raises NotFoundError
    connection.execute(insert(notes).values(alert_id=alert_id, time=now, author=author, text=text))


def _update_alert(connection: Connection, alert_id: int, **values: object) -> None:
    connection.execute(update(alerts).where(alerts.c.id == alert_id).values(values))


def list_due_notifications(connection: Connection, now: datetime, limit: int) -> Sequence[AnyRow]:
    """Return the transitions that are due for posting, oldest first, with their station's `site` and `name`."""
    query = (
        select(alerts, stations.c.site, stations.c.name)
        .join(stations, stations.c.id == alerts.c.station_id)
        .where(alerts.c.tell_after <= now)
        .order_by(alerts.c.tell_after, alerts.c.id)
        .limit(limit)
    )
    return connection.execute(query).all()


def mark_notified(connection: Connection, alert_id: int, now: datetime) -> None:
    """Remove a transition from the notification queue, unless it has been snoozed past `now`."""
    connection.execute(
        update(alerts).where(alerts.c.id == alert_id, alerts.c.tell_after <= now).values(tell_after=None)
    )


def build_state_filter(state: AlertState, now: datetime) -> AlertFilter:
    is_raised = alerts.c.latest == "raised"
    is_acknowledged = alerts.c.acknowledged.is_not(None)
    is_not_snoozed = or_(alerts.c.snoozed_until.is_(None), alerts.c.snoozed_until <= now)
    match state:
        case "open":
            return [is_raised, is_not_snoozed, ~is_acknowledged]
        case "acknowledged":
            return [is_raised, is_not_snoozed, is_acknowledged]
        case "snoozed":
            return [is_raised, alerts.c.snoozed_until > now]
        case "cleared":
            return [alerts.c.state == "raised", func.coalesce(alerts.c.latest, "") != "raised"]


def build_period_filter(station_ids: Iterable[int], start: datetime, end: datetime) -> AlertFilter:
    """Match the alerts that were raised at or after `start`, and before `end`."""
    return [
        alerts.c.state == "raised",
        alerts.c.time >= start,
        alerts.c.time < end,
        alerts.c.station_id.in_(station_ids),
    ]


def build_carryover_filter(station_ids: Iterable[int], start: datetime) -> AlertFilter:
    """Match the alerts that were raised before `start`, and are still not cleared."""
    return [alerts.c.latest == "raised", alerts.c.time < start, alerts.c.station_id.in_(station_ids)]


def count_alerts(connection: Connection, conditions: AlertFilter) -> int:
    return connection.execute(select(func.count()).select_from(alerts).where(*conditions)).scalar_one()


def get_alert(connection: Connection, alert_id: int, now: datetime) -> Alert:
    matches = list_alerts(connection, [alerts.c.id == alert_id, alerts.c.state == "raised"], now, limit=1)
    if not matches:
        raise NotFoundError(f"alert {alert_id} does not exist")
    return matches[0]


def list_alerts(
    connection: Connection, conditions: AlertFilter, now: datetime, limit: int, offset: int = 0
) -> list[Alert]:
    """Newest first."""
    order = alerts.c.time.desc(), alerts.c.id.desc()
    id_query = select(alerts.c.id).where(*conditions).order_by(*order).limit(limit).offset(offset)
    alert_ids = connection.scalars(id_query).all()
    if not alert_ids:
        return []
    notes_by_alert = _load_notes(connection, alert_ids)
    later = alerts.alias()
    next_transition_time = (
        select(func.min(later.c.time))
        .where(later.c.subject == alerts.c.subject, later.c.time >= alerts.c.time, later.c.id != alerts.c.id)
        .scalar_subquery()
        .label("next_transition_time")
    )
    stream_name = streams.c.name.label("stream_name")
    query = (
        select(alerts, next_transition_time, stations.c.site, stations.c.name, stations.c.status, stream_name)
        .join(stations, stations.c.id == alerts.c.station_id)
        .outerjoin(streams, streams.c.id == alerts.c.stream_id)
        .where(alerts.c.id.in_(alert_ids))
        .order_by(*order)
    )
    return [_build_alert(row, notes_by_alert[row.id], now) for row in connection.execute(query)]


def _load_notes(connection: Connection, alert_ids: Sequence[int]) -> dict[int, list[Note]]:
    notes_by_alert: dict[int, list[Note]] = {alert_id: [] for alert_id in alert_ids}
    for row in connection.execute(select(notes).where(notes.c.alert_id.in_(alert_ids)).order_by(notes.c.id)):
        notes_by_alert[row.alert_id].append(Note(row.time, row.author, row.text))
    return notes_by_alert


def _build_alert(row: AnyRow, alert_notes: list[Note], now: datetime) -> Alert:
    state = _classify_alert(row, now)
    current_stream_name = (row.status or {}).get("stream", row.stream_name)
    is_from_current_stream = bool(row.stream_name) and row.stream_name == current_stream_name
    return Alert(
        id=row.id,
        station_id=row.station_id,
        station=f"{row.site}/{row.name}",
        state=state,
        time=row.time,
        condition=row.condition,
        zone=row.zone,
        label=row.label,
        message=row.message,
        acknowledged=row.acknowledged,
        acknowledged_by=row.acknowledged_by,
        snoozed_until=row.snoozed_until,
        cleared=row.next_transition_time if state == "cleared" else None,
        can_close=state != "cleared" and not is_from_current_stream,
        notes=alert_notes,
    )


def _classify_alert(row: AnyRow, now: datetime) -> AlertState:
    if row.latest != "raised":
        return "cleared"
    if row.snoozed_until and row.snoozed_until > now:
        return "snoozed"
    return "acknowledged" if row.acknowledged else "open"
