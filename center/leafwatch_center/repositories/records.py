"""An event with the database ids of its source, and the order of such events."""

from datetime import datetime
from typing import NamedTuple, Protocol

from leafwatch.messages.events import BaseEvent


class EventRecord(NamedTuple):
    station_id: int
    stream_id: int
    event: BaseEvent


class Sequenced(Protocol):
    @property
    def stream_id(self) -> int | None: ...
    @property
    def seq(self) -> int: ...
    @property
    def time(self) -> datetime: ...


def is_same_or_later(candidate: Sequenced, reference: Sequenced) -> bool:
    """Compare by `seq` within a stream, and by `time` across streams.

    Replays arrive late and a station's clock may be set back, so only `seq` is reliable within a stream.
    """
    if candidate.stream_id and candidate.stream_id == reference.stream_id:
        return candidate.seq >= reference.seq
    return candidate.time >= reference.time
