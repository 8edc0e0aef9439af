"""Gaps: ranges of sequence numbers that a station has sent and the center has not stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from leafwatch_center.database.connection import AnyRow
from leafwatch_center.database.tables import events, gaps, streams
from leafwatch_center.repositories.stations import Station

MAX_UNANSWERED_REQUESTS = 3  # after more replay requests than this, a gap is shown as `unanswered`

GAP_LENGTH = gaps.c.to_seq - gaps.c.from_seq + 1
IS_GAP_EXPIRED = gaps.c.to_seq < streams.c.oldest_seq
GAPS_JOIN_STREAMS = gaps.join(streams, streams.c.id == gaps.c.stream_id)
MAX_STORED_SEQ = (
    select(func.coalesce(func.max(events.c.seq), 0)).where(events.c.stream_id == streams.c.id).scalar_subquery()
)

GapState = Literal["asking", "waiting_for_station", "unanswered", "no_longer_kept"]


@dataclass(frozen=True)
class Gap:
    station_id: int
    stream: str
    from_seq: int
    to_seq: int  # inclusive
    found: datetime
    state: GapState


def update_gaps(connection: Connection, stations: Mapping[int, Station], now: datetime) -> None:
    _detect_new_gaps(connection, stations, now)
    _shrink_filled_gaps(connection, now)
    _split_expired_ranges(connection, now)


def _detect_new_gaps(connection: Connection, stations: Mapping[int, Station], now: datetime) -> None:
    """Check only up to the `sent_seq` that a station reports, because alerts are sent ahead of its backlog."""
    for stream in connection.execute(select(streams, MAX_STORED_SEQ.label("max_stored_seq"))).all():
        sent_seq = stream.sent_seq
        if stations[stream.station_id].has_finished_stream(stream.name):
            sent_seq = max(sent_seq, stream.max_stored_seq)
        if sent_seq > stream.checked_seq:
            _insert_gaps(connection, stream.id, stream.checked_seq + 1, sent_seq, detected=now, now=now)
            connection.execute(update(streams).where(streams.c.id == stream.id).values(checked_seq=sent_seq))


def _shrink_filled_gaps(connection: Connection, now: datetime) -> None:
    """Replace each gap in which events have arrived with the ranges that are still missing."""
    contains_event = exists().where(
        events.c.stream_id == gaps.c.stream_id, events.c.seq.between(gaps.c.from_seq, gaps.c.to_seq)
    )
    for gap in connection.execute(select(gaps).where(contains_event)).all():
        connection.execute(delete(gaps).where(gaps.c.id == gap.id))
        _insert_gaps(connection, gap.stream_id, gap.from_seq, gap.to_seq, detected=gap.found, now=now)


def _split_expired_ranges(connection: Connection, now: datetime) -> None:
    """Split each gap at the oldest event that its station still retains."""
    is_partly_retained = streams.c.oldest_seq.between(gaps.c.from_seq + 1, gaps.c.to_seq)
    query = select(gaps, streams.c.oldest_seq).select_from(GAPS_JOIN_STREAMS).where(is_partly_retained)
    for gap in connection.execute(query).all():
        connection.execute(update(gaps).where(gaps.c.id == gap.id).values(from_seq=gap.oldest_seq))
        insert_expired_range = insert(gaps).values(
            stream_id=gap.stream_id, from_seq=gap.from_seq, to_seq=gap.oldest_seq - 1, found=gap.found, ask_after=now
        )
        connection.execute(insert_expired_range)


def _insert_gaps(
    connection: Connection, stream_id: int, first_seq: int, last_seq: int, *, detected: datetime, now: datetime
) -> None:
    rows = [
        {"stream_id": stream_id, "from_seq": from_seq, "to_seq": to_seq, "found": detected, "ask_after": now}
        for from_seq, to_seq in _find_missing_ranges(connection, stream_id, first_seq, last_seq)
    ]
    if rows:
        connection.execute(insert(gaps), rows)


def _find_missing_ranges(
    connection: Connection, stream_id: int, first_seq: int, last_seq: int
) -> Iterator[tuple[int, int]]:
    """Yield the inclusive ranges from `first_seq` to `last_seq` that have no stored event."""
    conditions = events.c.stream_id == stream_id, events.c.seq.between(first_seq, last_seq)
    summary_query = select(func.count(events.c.seq.distinct()), func.max(events.c.seq)).where(*conditions)
    stored_count, max_seq = connection.execute(summary_query).one()
    if stored_count and stored_count <= max_seq - first_seq:
        previous = func.coalesce(func.lag(events.c.seq).over(order_by=events.c.seq), first_seq - 1)
        pairs = select(previous.label("previous_seq"), events.c.seq).where(*conditions).subquery()
        for previous_seq, seq in connection.execute(select(pairs).where(pairs.c.seq > pairs.c.previous_seq + 1)).all():
            yield previous_seq + 1, seq - 1
    tail_start_seq = max_seq + 1 if max_seq else first_seq
    if tail_start_seq <= last_seq:
        yield tail_start_seq, last_seq


def count_missing_events(connection: Connection) -> dict[int, int]:
    """Return the total length of the gaps, by station id."""
    query = (
        select(streams.c.station_id, func.sum(GAP_LENGTH)).select_from(GAPS_JOIN_STREAMS).group_by(streams.c.station_id)
    )
    return {station_id: int(total) for station_id, total in connection.execute(query)}


def list_latest_gaps(connection: Connection, stations: Mapping[int, Station], limit: int) -> list[Gap]:
    query = (
        select(gaps, streams.c.station_id, streams.c.name, IS_GAP_EXPIRED.label("is_expired"))
        .select_from(GAPS_JOIN_STREAMS)
        .order_by(gaps.c.found.desc(), gaps.c.from_seq.desc())
        .limit(limit)
    )
    return [
        Gap(row.station_id, row.name, row.from_seq, row.to_seq, row.found, _classify_gap(row, stations[row.station_id]))
        for row in connection.execute(query)
        if row.station_id in stations
    ]


def _classify_gap(row: AnyRow, station: Station) -> GapState:
    if row.is_expired:
        return "no_longer_kept"
    if row.asks > MAX_UNANSWERED_REQUESTS:
        return "unanswered"
    return "asking" if station.is_reachable else "waiting_for_station"
