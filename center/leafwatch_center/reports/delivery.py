"""How completely the stations' messages have been delivered."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import Connection

from leafwatch_center.repositories.counters import DUPLICATE_EVENTS, REJECTED_MESSAGES, STORED_EVENTS, load_counters
from leafwatch_center.repositories.dead_letters import DeadLetter, list_dead_letters
from leafwatch_center.repositories.gaps import Gap, count_missing_events, list_latest_gaps
from leafwatch_center.repositories.stations import Station


@dataclass(frozen=True)
class DeliveryReport:
    events: int
    repeats: int  # duplicate events
    missing: int
    set_aside: int  # rejected messages
    gaps: list[Gap]
    latest_set_aside: list[DeadLetter]


def build_delivery_report(connection: Connection, stations: Mapping[int, Station], limit: int) -> DeliveryReport:
    """`limit` applies to the lists of gaps and dead letters."""
    counters = load_counters(connection)
    return DeliveryReport(
        events=counters[STORED_EVENTS],
        repeats=counters[DUPLICATE_EVENTS],
        missing=sum(count_missing_events(connection).values()),
        set_aside=counters[REJECTED_MESSAGES],
        gaps=list_latest_gaps(connection, stations, limit),
        latest_set_aside=list_dead_letters(connection, limit),
    )
