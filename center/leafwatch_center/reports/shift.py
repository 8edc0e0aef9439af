"""The shift report: each station's counts, and the alerts of a period."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from leafwatch_center.reports.sorting_line import compute_reject_rate
from leafwatch_center.repositories.alerts import (
    Alert,
    build_carryover_filter,
    build_period_filter,
    count_alerts,
    list_alerts,
)
from leafwatch_center.repositories.event_counts import EventCounts, sum_event_counts
from leafwatch_center.repositories.gaps import count_missing_events
from leafwatch_center.repositories.patrols import Patrol, list_patrols
from leafwatch_center.repositories.stations import Station

MAX_ALERTS = 100


@dataclass(frozen=True)
class StationSummary:
    station_id: int
    station: str
    verdicts: dict[str, int]
    findings: dict[str, int]
    grades: dict[str, int]
    reasons: dict[str, int]
    reject_rate: float | None
    patrols: int
    coverage: float | None  # the fraction of slots observed by the patrols that have ended
    missing_events: int  # not limited to the period


@dataclass(frozen=True)
class ShiftReport:
    start: datetime
    end: datetime
    stations: list[StationSummary]
    alerts_raised: int
    alerts: list[Alert]
    earlier_alerts: list[Alert]  # raised before `start`, and still not cleared


def build_shift_report(
    connection: Connection, stations: Sequence[Station], start: datetime, end: datetime, now: datetime
) -> ShiftReport:
    station_ids = [station.id for station in stations]
    counts = sum_event_counts(connection, station_ids, start, end)
    missing_counts = count_missing_events(connection)
    patrols = defaultdict(list)
    for patrol in list_patrols(connection, station_ids, start, end):
        patrols[patrol.station_id].append(patrol)
    summaries = [
        _summarize_station(station, counts[station.id], patrols[station.id], missing_counts.get(station.id, 0))
        for station in stations
    ]
    period_filter = build_period_filter(station_ids, start, end)
    return ShiftReport(
        start=start,
        end=end,
        stations=summaries,
        alerts_raised=count_alerts(connection, period_filter),
        alerts=list_alerts(connection, period_filter, now, MAX_ALERTS),
        earlier_alerts=list_alerts(connection, build_carryover_filter(station_ids, start), now, MAX_ALERTS),
    )


def _summarize_station(
    station: Station, counts: EventCounts, patrols: Sequence[Patrol], missing_event_count: int
) -> StationSummary:
    return StationSummary(
        station_id=station.id,
        station=station.full_name,
        verdicts=dict(counts["verdict"].most_common()),
        findings=dict(counts["finding"].most_common()),
        grades=dict(counts["grade"].most_common()),
        reasons=dict(counts["reason"].most_common()),
        reject_rate=compute_reject_rate(counts["head"]),
        patrols=len(patrols),
        coverage=_compute_coverage(patrols),
        missing_events=missing_event_count,
    )


def _compute_coverage(patrols: Sequence[Patrol]) -> float | None:
    coverages = [patrol.coverage for patrol in patrols if patrol.coverage]
    slot_count = sum(coverage.slots for coverage in coverages)
    observed_count = sum(coverage.occupied + coverage.empty for coverage in coverages)
    return observed_count / slot_count if slot_count else None
