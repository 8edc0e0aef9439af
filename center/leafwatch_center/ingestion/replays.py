"""Schedules replay requests for gaps, for the tails of earlier streams, and for missing images."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select, update

from leafwatch.messages.commands import ReplayCommand
from leafwatch_center.database.tables import gaps, pictures, streams
from leafwatch_center.messages.parsing import MAX_NUMBER
from leafwatch_center.repositories.gaps import GAPS_JOIN_STREAMS, IS_GAP_EXPIRED, MAX_STORED_SEQ
from leafwatch_center.repositories.stations import Station

MAX_EVENTS_PER_ROUND = 2000  # a broker drops the messages that do not fit in its subscriber's queue
MAX_REQUESTS_PER_ROUND = 100  # of each kind
MIN_RETRY_DELAY = timedelta(seconds=3)
MAX_RETRY_DELAY = timedelta(hours=1)
MAX_IMAGE_REQUESTS = 3
MAX_PROBED_SEQ = MAX_NUMBER // 2  # keeps the end of a requested range below MAX_NUMBER


class ReplayRequest(NamedTuple):
    station: Station
    command: ReplayCommand

    @classmethod
    def from_range(cls, station: Station, stream: str, from_seq: int, to_seq: int) -> ReplayRequest:
        return cls(station, ReplayCommand(type="replay", stream=stream, from_seq=from_seq, to_seq=to_seq))


def claim_due_requests(connection: Connection, stations: Mapping[int, Station], now: datetime) -> list[ReplayRequest]:
    """Return the due requests, and record them as sent. Images are requested only when no event request is due."""
    reachable = {station_id: station for station_id, station in stations.items() if station.is_reachable}
    event_requests = [*_claim_gap_requests(connection, reachable, now), *_claim_tail_requests(connection, reachable)]
    return event_requests or list(_claim_image_requests(connection, reachable, now))


def _claim_gap_requests(
    connection: Connection, stations: Mapping[int, Station], now: datetime
) -> Iterator[ReplayRequest]:
    """Request each gap's newest events first, because the station is most likely to retain those."""
    query = (
        select(gaps, streams.c.station_id, streams.c.name)
        .select_from(GAPS_JOIN_STREAMS)
        .where(gaps.c.ask_after <= now, ~IS_GAP_EXPIRED, streams.c.station_id.in_(stations))
        .order_by(gaps.c.ask_after, gaps.c.id)
        .limit(MAX_REQUESTS_PER_ROUND)
    )
    remaining_event_count = MAX_EVENTS_PER_ROUND
    for gap in connection.execute(query).all():
        if remaining_event_count <= 0:
            return
        from_seq = max(gap.from_seq, gap.to_seq - remaining_event_count + 1)
        remaining_event_count -= gap.to_seq - from_seq + 1
        retry_delay = min(MIN_RETRY_DELAY * 2 ** min(gap.asks, 20), MAX_RETRY_DELAY)
        connection.execute(
            update(gaps).where(gaps.c.id == gap.id).values(asks=gap.asks + 1, ask_after=now + retry_delay)
        )
        yield ReplayRequest.from_range(stations[gap.station_id], gap.name, from_seq, gap.to_seq)


def _claim_tail_requests(connection: Connection, stations: Mapping[int, Station]) -> Iterator[ReplayRequest]:
    """No status reports where an earlier stream ended, so request further ranges until one returns no events."""
    query = select(streams).where(
        streams.c.station_id.in_(stations),
        streams.c.probed_seq < streams.c.checked_seq,
        streams.c.checked_seq >= MAX_STORED_SEQ,
    )
    for stream in connection.execute(query).all():
        station = stations[stream.station_id]
        checked_seq = stream.checked_seq
        if station.has_finished_stream(stream.name) and checked_seq < MAX_PROBED_SEQ:
            connection.execute(update(streams).where(streams.c.id == stream.id).values(probed_seq=checked_seq))
            yield ReplayRequest.from_range(station, stream.name, checked_seq + 1, checked_seq + MAX_EVENTS_PER_ROUND)


def _claim_image_requests(
    connection: Connection, stations: Mapping[int, Station], now: datetime
) -> Iterator[ReplayRequest]:
    idle_station_ids = [station.id for station in stations.values() if station.status and not station.status.backlog]
    query = (
        select(pictures.c.id, pictures.c.station_id, pictures.c.seq, pictures.c.asks, streams.c.name)
        .join(streams, streams.c.id == pictures.c.stream_id)
        .where(pictures.c.ask_after <= now, pictures.c.station_id.in_(idle_station_ids))
        .order_by(pictures.c.ask_after)
        .limit(MAX_REQUESTS_PER_ROUND)
    )
    for image in connection.execute(query).all():
        request_count = image.asks + 1
        retry_time = now + timedelta(minutes=10**image.asks) if request_count < MAX_IMAGE_REQUESTS else None
        connection.execute(
            update(pictures).where(pictures.c.id == image.id).values(asks=request_count, ask_after=retry_time)
        )
        yield ReplayRequest.from_range(stations[image.station_id], image.name, image.seq, image.seq)
