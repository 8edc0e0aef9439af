"""The station's status, as other threads see it."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from threading import Lock

from leafwatch.control.protocol import StationReport
from leafwatch.messages.events import Fault, LineStatus, Status
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.storage.database import StorageError
from leafwatch.storage.store import EventStore

FRAME_RATE_WINDOW_S = 5.0
MAX_READY_AGE_S = 1.0  # after a longer stall of the main loop, the PLC reads "not ready", and the status must agree


@dataclass(frozen=True)
class StatusSnapshot:
    """The main loop's state after one iteration. It shares no mutable value with the loop."""

    created_s: float
    config_snapshot: ConfigSnapshot
    frame_count: int
    plant_count: int
    dropped_counts: Mapping[str, int]
    faults: frozenset[Fault]
    settings_error: str | None
    broker_error: str | None
    patrol_id: str | None
    line: LineStatus | None

    def requires_immediate_status(self, previous: StatusSnapshot) -> bool:
        """Whether the change from `previous` should not wait for the periodic status message."""
        return (
            self.faults != previous.faults
            or self.settings_error != previous.settings_error
            or self.config_snapshot.provenance != previous.config_snapshot.provenance
        )


class StatusCollector:
    """Combines the latest `StatusSnapshot` with the outbox's counters. Every method is thread-safe."""

    def __init__(self, store: EventStore, clock: Callable[[], float] = time.monotonic) -> None:
        self._store = store
        self._clock = clock
        self._version = version("leafwatch")
        self._lock = Lock()
        self._snapshot: StatusSnapshot | None = None
        self._frame_count_samples = deque([(clock(), 0)], maxlen=2)

    def publish_snapshot(self, snapshot: StatusSnapshot) -> StatusSnapshot | None:
        """Return the snapshot that it replaces. The first call must precede `get_status` and `get_report`."""
        with self._lock:
            previous = self._snapshot
            self._snapshot = snapshot
        return previous

    def get_status(self) -> Status:
        return self.get_report().status

    def get_report(self) -> StationReport:
        with self._lock:
            snapshot = self._snapshot
            assert snapshot
            frames_per_s = self._measure_frame_rate(snapshot.frame_count)
        return StationReport(self._build_status(snapshot, frames_per_s), snapshot.broker_error)

    def _measure_frame_rate(self, frame_count: int) -> float:
        now_s = self._clock()
        latest_sample_s, _ = self._frame_count_samples[-1]
        if now_s - latest_sample_s >= FRAME_RATE_WINDOW_S:
            self._frame_count_samples.append((now_s, frame_count))
        window_start_s, start_frame_count = self._frame_count_samples[0]
        return round((frame_count - start_frame_count) / (now_s - window_start_s), 1)

    def _build_status(self, snapshot: StatusSnapshot, frames_per_s: float) -> Status:
        outbox = self._store.outboxes[0]
        sequence_numbers = {}
        with suppress(StorageError):
            sequence_numbers = outbox.get_sequence_numbers()
        dropped_counts = Counter(snapshot.dropped_counts)
        dropped_counts.update(self._store.dropped)
        config_snapshot = snapshot.config_snapshot
        line_settings = config_snapshot.settings.line
        has_plc = line_settings is not None and line_settings.modbus is not None
        line = snapshot.line
        if line and has_plc and self._clock() - snapshot.created_s > MAX_READY_AGE_S:
            line = line.model_copy(update={"ready": False})
        return Status(
            site=config_snapshot.settings.site,
            station=config_snapshot.settings.station,
            stream=outbox.stream,
            state="online",
            run_id=self._store.restore_detector.run_id,
            time=datetime.now(UTC),
            version=self._version,
            frames=snapshot.frame_count,
            frames_per_s=frames_per_s,
            plants=snapshot.plant_count,
            dropped=dict(dropped_counts),
            faults=sorted(snapshot.faults),
            backlog=self._store.backlog,
            labels=config_snapshot.inspector.analyzer.models.get_finding_labels_by_task(),
            settings_error=snapshot.settings_error,
            patrol_id=snapshot.patrol_id,
            line=line,
            **sequence_numbers,
            **config_snapshot.provenance,
        )
