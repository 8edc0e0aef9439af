"""A sorting line's throughput, grades and rejects."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection

from leafwatch.messages.events import SceneEvent
from leafwatch_center.reports.plants import PlantView, load_plant_views
from leafwatch_center.repositories.event_counts import (
    DAY_S,
    HOUR_S,
    MINUTE_S,
    count_heads_by_step,
    floor_to_minute,
    get_reject_reason,
    has_head_counts,
    sum_event_counts,
)
from leafwatch_center.repositories.events import list_latest_events
from leafwatch_center.repositories.stations import Station

STEP_SIZES_S = (MINUTE_S, 5 * MINUTE_S, 10 * MINUTE_S, 30 * MINUTE_S, HOUR_S, 3 * HOUR_S, 12 * HOUR_S, DAY_S)
MAX_STEPS = 62
MAX_REJECTS = 12


@dataclass(frozen=True)
class ThroughputStep:
    start: datetime
    passed: int
    rejected: int


@dataclass(frozen=True)
class RejectedHead:
    event: SceneEvent
    reason: str
    head: PlantView | None


@dataclass(frozen=True)
class LineReport:
    station_id: int
    start: datetime
    passed: int
    rejected: int
    reject_rate: float | None
    heads_last_minute: int
    grades: dict[str, int]
    reasons: dict[str, int]
    step_s: int
    steps: list[ThroughputStep]
    latest_rejects: list[RejectedHead]


def is_sorting_line(connection: Connection, station: Station) -> bool:
    return bool(station.status and station.status.line) or has_head_counts(connection, station.id)


def compute_reject_rate(head_counts: Counter[str]) -> float | None:
    return head_counts["rejected"] / head_counts.total() if head_counts else None


def build_line_report(connection: Connection, station_id: int, hours: int, now: datetime) -> LineReport:
    """Cover the last `hours` in at most MAX_STEPS steps, the last of which contains `now`."""
    duration_s = hours * HOUR_S
    step_s = next(size_s for size_s in STEP_SIZES_S if duration_s <= MAX_STEPS * size_s)
    step_count = math.ceil(duration_s / step_s)
    end_s = (int(now.timestamp()) // step_s + 1) * step_s
    start_s = end_s - step_count * step_s
    start = datetime.fromtimestamp(start_s, UTC)
    end = datetime.fromtimestamp(end_s, UTC)

    counts = sum_event_counts(connection, [station_id], start, end)[station_id]
    steps = [
        ThroughputStep(datetime.fromtimestamp(start_s + index * step_s, UTC), heads["passed"], heads["rejected"])
        for index, heads in enumerate(count_heads_by_step(connection, station_id, start_s, step_s, step_count))
    ]
    last_minute_start_s = floor_to_minute(now) - MINUTE_S
    (last_minute_heads,) = count_heads_by_step(connection, station_id, last_minute_start_s, MINUTE_S, step_count=1)
    return LineReport(
        station_id=station_id,
        start=start,
        passed=counts["head"]["passed"],
        rejected=counts["head"]["rejected"],
        reject_rate=compute_reject_rate(counts["head"]),
        heads_last_minute=last_minute_heads.total(),
        grades=dict(counts["grade"].most_common()),
        reasons=dict(counts["reason"].most_common()),
        step_s=step_s,
        steps=steps,
        latest_rejects=_list_latest_rejects(connection, station_id),
    )


def _list_latest_rejects(connection: Connection, station_id: int) -> list[RejectedHead]:
    stored_events = list_latest_events(connection, "rejected", [station_id], MAX_REJECTS)
    scenes = [event for _, event in stored_events if isinstance(event, SceneEvent)]
    views = load_plant_views(connection, [scene.plant_ids[0] for scene in scenes if scene.plant_ids])
    return [
        RejectedHead(scene, get_reject_reason(scene), views.get(scene.plant_ids[0]) if scene.plant_ids else None)
        for scene in scenes
    ]
