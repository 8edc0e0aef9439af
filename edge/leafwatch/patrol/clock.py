"""The clock for patrol timeouts: the wall clock, plus an offset that keeps it from going backward."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from leafwatch.patrol.stored_records import ClockCheckpoint, load_records, save_record
from leafwatch.pipeline.recorder import EventRecorder

MIN_VALID_TIME = datetime(2025, 1, 1, tzinfo=UTC)  # an earlier wall clock has not been set
MIN_CLOCK_STEP = timedelta(seconds=2)
CHECKPOINT_INTERVAL = timedelta(seconds=10)


class SteadyClock:
    def __init__(self, recorder: EventRecorder, state: Mapping[str, str]) -> None:
        self._recorder = recorder
        self._checkpoint = next((checkpoint.time for _, checkpoint in load_records(state, ClockCheckpoint)), None)
        self._last_monotonic_s = time.monotonic()
        wall_time = datetime.now(UTC)
        self._offset = max(timedelta(), (self._checkpoint or wall_time) - wall_time)
        self._previous_offset = self._offset
        self._last_time = wall_time + self._offset
        self.was_set_back = self._offset > MIN_CLOCK_STEP  # while the station was not running

    def read_time(self) -> datetime:
        monotonic_s = time.monotonic()
        wall_time = datetime.now(UTC)
        expected_time = self._last_time + timedelta(seconds=monotonic_s - self._last_monotonic_s)
        offset = max(timedelta(), expected_time - wall_time)
        if abs(offset - self._offset) > MIN_CLOCK_STEP:
            self._previous_offset = self._offset
            self._offset = offset
        self._last_monotonic_s = monotonic_s
        self._last_time = wall_time + self._offset
        return self._last_time

    def convert_wall_time(self, wall_time: datetime) -> datetime:
        """Convert a recent frame's timestamp, which may predate the latest clock step."""
        now = self.read_time()
        candidates = (wall_time + self._offset, wall_time + self._previous_offset)
        return min(candidates, key=lambda candidate: abs(candidate - now))

    def save_checkpoint(self) -> None:
        """Store the time that was last read, at most once per `CHECKPOINT_INTERVAL`."""
        if not self._checkpoint or self._last_time - self._checkpoint > CHECKPOINT_INTERVAL:
            self._checkpoint = self._last_time
            save_record(self._recorder, (), ClockCheckpoint(time=self._last_time))
