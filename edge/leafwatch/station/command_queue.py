"""The one path by which MQTT commands enter the station.

The main loop drains the queue between two captures. A trigger cannot wait for that, because the loop may be busy with
a frame or blocked on the source. So it goes directly to the mode's thread-safe `submit_trigger`, and only a rejected
trigger is queued, for the loop to answer with a scene event.
"""

import logging
import time
from collections import Counter
from dataclasses import dataclass
from threading import Lock

from pydantic import ValidationError

from leafwatch.capture.source import Trigger
from leafwatch.errors import CommandRejectedError, escape_unprintable, format_validation_error
from leafwatch.messages.commands import (
    COMMAND_ADAPTER,
    MAX_COMMAND_BYTES,
    HarvestCommand,
    PatrolCommand,
    ReplayCommand,
    TriggerCommand,
)
from leafwatch.pipeline.mode import StationMode

MAX_QUEUED_PER_TYPE = 1000  # per type, so that a flood of one type cannot displace the others
ALWAYS_LOGGED_DROP_COUNT = 100  # later drops are logged only at powers of two
NO_SOURCE_REASON = "the source has ended or is restarting"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RejectedTrigger:
    trigger: Trigger
    reason: str


type QueuedCommand = PatrolCommand | HarvestCommand | ReplayCommand | RejectedTrigger


@dataclass(frozen=True)
class QueueEntry:
    command: QueuedCommand
    received_s: float  # `time.monotonic()`, comparable with a frame's timestamp


class CommandQueue:
    """Every method is thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._entries: list[QueueEntry] = []
        self._counts_by_type: Counter[type] = Counter()
        self._trigger_target: StationMode | None = None
        self._dropped_count = 0

    @property
    def dropped_count(self) -> int:
        with self._lock:
            return self._dropped_count

    def set_trigger_target(self, mode: StationMode | None) -> None:
        """With None, triggers are rejected."""
        with self._lock:
            self._trigger_target = mode

    def submit_payload(self, payload: bytes) -> None:
        """Parse and route a message from the `command` topic. Never raises, and never waits for the main loop."""
        try:
            command = COMMAND_ADAPTER.validate_json(payload[:MAX_COMMAND_BYTES])
        except ValidationError as error:
            self.record_dropped_command(format_validation_error(error))
            return
        if isinstance(command, TriggerCommand):
            self._submit_trigger(Trigger.from_command(command))
        else:
            self._enqueue(command)

    def pop_entries(self) -> list[QueueEntry]:
        """Return the queued commands in order of arrival."""
        with self._lock:
            entries = self._entries
            self._entries = []
            self._counts_by_type.clear()
        return entries

    def record_dropped_command(self, reason: str) -> None:
        with self._lock:
            self._dropped_count += 1
            dropped_count = self._dropped_count
        if dropped_count <= ALWAYS_LOGGED_DROP_COUNT or dropped_count.bit_count() == 1:
            log.warning("ignored a command: %s", escape_unprintable(reason))

    def _submit_trigger(self, trigger: Trigger) -> None:
        try:
            # Under the lock, so that no trigger reaches a source after `set_trigger_target(None)` has returned.
            with self._lock:
                if self._trigger_target is None:
                    raise CommandRejectedError(NO_SOURCE_REASON)
                self._trigger_target.submit_trigger(trigger)
        except CommandRejectedError as error:
            self._enqueue(RejectedTrigger(trigger, str(error)))

    def _enqueue(self, command: QueuedCommand) -> None:
        command_type = type(command)
        with self._lock:
            if self._counts_by_type[command_type] < MAX_QUEUED_PER_TYPE:
                self._counts_by_type[command_type] += 1
                self._entries.append(QueueEntry(command, time.monotonic()))
                return
        self.record_dropped_command(f"{MAX_QUEUED_PER_TYPE} commands of the same type are already queued")
