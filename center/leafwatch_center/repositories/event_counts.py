"""Event counts in minute, hour and day buckets (table `tallies`), from which any period's totals are summed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from leafwatch.messages.events import BaseEvent, PlantEvent, SceneEvent
from leafwatch_center.database.tables import tallies
from leafwatch_center.database.upsert import increment_totals
from leafwatch_center.messages.findings import describe_findings
from leafwatch_center.messages.parsing import MAX_NAME_LENGTH
from leafwatch_center.repositories.records import EventRecord

MINUTE_S = 60
HOUR_S = 3600
DAY_S = 86_400
BUCKET_SIZES_S = (DAY_S, HOUR_S, MINUTE_S)

EventCounts = defaultdict[str, Counter[str]]  # by kind (verdict, finding, head, grade or reason), then by name


class BucketRange(NamedTuple):
    bucket_size_s: int
    start_s: int
    end_s: int  # exclusive


def record_event_counts(connection: Connection, records: Sequence[EventRecord]) -> None:
    minute_counts = Counter(
        (station_id, floor_to_minute(event.time), kind, name[:MAX_NAME_LENGTH])
        for station_id, _, event in records
        for kind, name in _iter_count_keys(event)
    )
    bucket_counts: Counter[tuple[int, int, int, str, str]] = Counter()
    for (station_id, minute_s, kind, name), count in minute_counts.items():
        for size_s in BUCKET_SIZES_S:
            bucket_counts[station_id, size_s, minute_s - minute_s % size_s, kind, name] += count
    rows: list[dict[str, object]] = [
        {"station_id": station_id, "span_s": size_s, "start_s": start_s, "kind": kind, "name": name, "total": total}
        for (station_id, size_s, start_s, kind, name), total in bucket_counts.items()
    ]
    increment_totals(connection, tallies, rows)


def _iter_count_keys(event: BaseEvent) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each count that the event increments."""
    if isinstance(event, PlantEvent):
        yield "verdict", event.verdict
        for description in describe_findings(event).values():
            yield "finding", description
    elif isinstance(event, SceneEvent) and event.grade is not None:
        yield "head", "passed" if event.passed else "rejected"
        yield "grade", event.grade
        if not event.passed:
            yield "reason", get_reject_reason(event)


def get_reject_reason(head: SceneEvent) -> str:
    """Return exactly one reason, so that the counts by reason sum to the number of rejected heads."""
    if head.cause == "finding" and head.findings:
        return head.findings[0]
    return str(head.cause).replace("_", " ")


def floor_to_minute(time: datetime) -> int:
    """Return the Unix time of the start of the minute."""
    return int(time.timestamp() // MINUTE_S) * MINUTE_S


def sum_event_counts(
    connection: Connection, station_ids: Iterable[int], start: datetime, end: datetime
) -> dict[int, EventCounts]:
    """Return the counts by station id, from the minute of `start` up to, but excluding, the minute of `end`."""
    counts: dict[int, EventCounts] = {station_id: defaultdict(Counter) for station_id in station_ids}
    group = tallies.c.station_id, tallies.c.kind, tallies.c.name
    query = select(*group, func.sum(tallies.c.total)).where(tallies.c.station_id.in_(counts)).group_by(*group)
    for size_s, start_s, end_s in split_period(floor_to_minute(start), floor_to_minute(end)):
        range_query = query.where(tallies.c.span_s == size_s, tallies.c.start_s >= start_s, tallies.c.start_s < end_s)
        for station_id, kind, name, total in connection.execute(range_query):
            counts[station_id][kind][name] += int(total)
    return counts


def split_period(start_s: int, end_s: int, bucket_sizes_s: Sequence[int] = BUCKET_SIZES_S) -> Iterator[BucketRange]:
    """Split a period into whole days, with whole hours and then minutes at both ends."""
    if start_s >= end_s:
        return
    size_s, *smaller_sizes_s = bucket_sizes_s
    aligned_start_s = start_s + -start_s % size_s  # rounded up
    aligned_end_s = end_s - end_s % size_s
    if aligned_start_s >= aligned_end_s:
        yield from split_period(start_s, end_s, smaller_sizes_s)
    else:
        yield from split_period(start_s, aligned_start_s, smaller_sizes_s)
        yield BucketRange(size_s, aligned_start_s, aligned_end_s)
        yield from split_period(aligned_end_s, end_s, smaller_sizes_s)


def count_heads_by_step(
    connection: Connection, station_id: int, start_s: int, step_s: int, step_count: int
) -> list[Counter[str]]:
    """Return the `passed` and `rejected` counts of `step_count` consecutive intervals of `step_s` seconds."""
    bucket_size_s = next(size_s for size_s in BUCKET_SIZES_S if step_s % size_s == 0)
    query = select(tallies.c.start_s, tallies.c.name, tallies.c.total).where(
        tallies.c.station_id == station_id,
        tallies.c.span_s == bucket_size_s,
        tallies.c.start_s.between(start_s, start_s + step_count * step_s - 1),
        tallies.c.kind == "head",
    )
    counts: list[Counter[str]] = [Counter() for _ in range(step_count)]
    for bucket_start_s, name, total in connection.execute(query):
        counts[(bucket_start_s - start_s) // step_s][name] += total
    return counts


def has_head_counts(connection: Connection, station_id: int) -> bool:
    query = select(1).where(tallies.c.station_id == station_id, tallies.c.span_s == DAY_S, tallies.c.kind == "head")
    return bool(connection.scalar(query.limit(1)))
