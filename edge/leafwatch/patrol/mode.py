"""The mode of a station on a patrol robot: feeds tracked plants, poses and commands to the patrol session."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from leafwatch.capture.source import CaptureFailure, Frame, Source, Trigger
from leafwatch.codes import QualityIssue
from leafwatch.errors import CommandRejectedError
from leafwatch.messages.commands import HarvestCommand, PatrolCommand
from leafwatch.patrol.locator import SlotLocator
from leafwatch.patrol.pose_history import PoseHistory
from leafwatch.patrol.pose_subscriber import PoseSubscriber
from leafwatch.patrol.session import PatrolSession
from leafwatch.patrol.slot_assigner import FrameView, InspectedStill, SlotAssigner
from leafwatch.patrol.slot_map import Slot, SlotMap
from leafwatch.pipeline.config_snapshot import ConfigSnapshot
from leafwatch.pipeline.mode import ModeStatus, StationMode
from leafwatch.pipeline.plain_mode import inspect_and_record_still
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.tracking.stream_inspector import StreamInspector
from leafwatch.tracking.track import Odometry

FRAMES_PER_VIEW = 2  # in a stream, markers and empty slots are detected on every second frame
MAX_PENDING_COMMANDS = 1000
TIMEOUT_CHECK_INTERVAL_S = 1.0
UNLOCATED_DESCRIPTIONS = {
    "no_position": "no position has been received",
    "stale_position": "the position is stale",
    "no_level": "the level or the side is unknown",
    "no_marker": "no tray marker was detected near them",
    "off_layout": "they are in no slot of the layout",
    "slot_taken": "two of them map to the same slot",
}


class PendingCommand(NamedTuple):
    received_s: float
    request: PatrolCommand | list[Slot]  # a harvest command is resolved to its slots on arrival


class PatrolMode(StationMode):
    is_real_time = False

    def __init__(
        self,
        source: Source,
        snapshot: ConfigSnapshot,
        recorder: EventRecorder,
        load_state: Callable[[], Mapping[str, str]],
    ) -> None:
        """`load_state` returns the stored state, including every `recorder.save_state` call so far."""
        settings = snapshot.settings
        assert settings.patrol
        self._source = source
        self._snapshot = snapshot
        self._recorder = recorder
        self._load_state = load_state
        self._stream_inspector = StreamInspector(
            snapshot.inspector.analyzer, snapshot.inspector.correction, waits_for_motion=True, reports_returns=True
        )
        self._pending_commands: deque[PendingCommand] = deque()
        self._frame_count = 0
        self._has_new_frame = False
        self._last_timeout_check_s = 0.0
        position = settings.patrol.position
        self._poses = PoseHistory(settings.patrol) if position else None
        self._pose_subscriber: PoseSubscriber | None = None
        self._load_layout()
        if position and self._poses:
            self._pose_subscriber = PoseSubscriber(position.mqtt or settings.mqtt, position.topic, self._poses)

    def reconfigure(self, snapshot: ConfigSnapshot) -> None:
        has_new_layout = _get_layout_key(snapshot) != _get_layout_key(self._snapshot)
        if has_new_layout:
            self._flush_plants()
        self._snapshot = snapshot
        self._stream_inspector.reconfigure(snapshot.inspector.analyzer, snapshot.inspector.correction)
        if has_new_layout:
            self._load_layout()
        self._assigner.inspector = snapshot.inspector
        self._session.alerts.settings = snapshot.settings.alerts

    def process_still(self, frame: Frame) -> QualityIssue | None:
        self._has_new_frame = True
        self._execute_commands(frame.timestamp_s)
        if self._is_waiting_for_start():  # a trigger gets a response even outside a patrol
            return inspect_and_record_still(frame, self._snapshot.inspector, self._recorder)
        self._frame_count += 1
        analyzer = self._snapshot.inspector.analyzer
        segmentation = analyzer.segment_plants(frame.image)
        odometry = Odometry(epoch=-self._frame_count)  # a unique epoch, so that no marker carries over
        if self._locator.markers:
            self._locator.markers.detect_markers(frame.image, odometry)
        results = analyzer.analyze_plants(frame.image, segmentation.plants)
        still = InspectedStill(FrameView(frame, segmentation, odometry), results, analyzer.provenance)
        self._assigner.enqueue_results([still])
        return segmentation.quality_issue

    def process_stream_frame(self, frame: Frame) -> QualityIssue | None:
        self._has_new_frame = True
        self._execute_commands(frame.timestamp_s)
        if self._is_waiting_for_start():
            return None
        self._frame_count += 1
        update = self._stream_inspector.process_frame(frame)
        self._assigner.enqueue_results(update.results)
        quality_issue = update.segmentation.quality_issue
        if not quality_issue and not self._stream_inspector.is_parked and self._frame_count % FRAMES_PER_VIEW == 0:
            odometry = self._stream_inspector.odometry
            self._assigner.enqueue_view(FrameView(update.frame, update.segmentation, odometry))
            if self._locator.markers:
                self._locator.markers.detect_markers(update.frame.image, odometry)
                self._locator.markers.evict_distant_markers(odometry, max(update.frame.image.shape))
        return quality_issue

    def process_capture_failure(self, failure: CaptureFailure) -> None:
        self._recorder.record_capture_failure(failure)

    def set_camera_ready(self, is_ready: bool) -> None:
        pass

    def run_periodic_tasks(self) -> None:
        now_s = time.monotonic()
        if not self._has_new_frame:
            self._execute_commands(now_s)
        self._has_new_frame = False
        self._assigner.process_pending(self._stream_inspector.odometry)
        if now_s - self._last_timeout_check_s >= TIMEOUT_CHECK_INTERVAL_S:
            self._last_timeout_check_s = now_s
            now = self._session.clock.read_time()
            self._session.alerts.check_overdue(now)
            if self._session.is_idle(now):
                self._end_patrol()
        self._update_position_fault()

    def submit_trigger(self, trigger: Trigger) -> None:
        self._source.submit_trigger(trigger)

    def handle_command(self, command: PatrolCommand | HarvestCommand, received_s: float) -> None:
        request = self._slot_map.select_harvested_slots(command) if isinstance(command, HarvestCommand) else command
        if len(self._pending_commands) >= MAX_PENDING_COMMANDS:
            raise CommandRejectedError(f"the patrol command queue is full ({MAX_PENDING_COMMANDS} commands)")
        self._pending_commands.append(PendingCommand(received_s, request))

    def get_status(self) -> ModeStatus:
        return ModeStatus(patrol_id=self._session.patrol.id)

    def get_dropped_counts(self) -> dict[str, int]:
        return {"positions": self._poses.rejected_count} if self._poses else {}

    def finish(self, source_exhausted: bool) -> None:
        """Unless `source_exhausted`, the patrol stays open and resumes at the next start."""
        self._execute_commands(time.monotonic())
        if source_exhausted:
            self._end_patrol()
        else:
            self._flush_plants()
        self._update_position_fault()

    def close(self) -> None:
        if self._pose_subscriber:
            self._pose_subscriber.close()

    def _load_layout(self) -> None:
        settings = self._snapshot.settings
        layout = self._snapshot.config.layout
        assert settings.patrol
        assert layout
        self._starts_on_command = settings.patrol.starts == "on_command"
        self._slot_map = SlotMap(layout)
        self._locator = SlotLocator(self._slot_map, settings, self._poses)
        self._session = PatrolSession(self._slot_map, settings, self._recorder, self._load_state())
        inspector = self._snapshot.inspector
        self._assigner = SlotAssigner(self._slot_map, self._locator, self._session, inspector, self._recorder)

    def _is_waiting_for_start(self) -> bool:
        return self._starts_on_command and not self._session.patrol.id

    def _execute_commands(self, until_s: float) -> None:
        """Execute the commands received up to `until_s`. This orders them with frames, which may be queued longer."""
        while self._pending_commands and self._pending_commands[0].received_s <= until_s:
            request = self._pending_commands.popleft().request
            if isinstance(request, PatrolCommand):
                self._execute_patrol_command(request)
            else:
                self._assigner.flush()
                self._session.record_harvest(request)

    def _execute_patrol_command(self, command: PatrolCommand) -> None:
        names_running_patrol = command.id is not None and command.id == self._session.patrol.id
        if command.action == "end":
            if command.id is None or names_running_patrol:
                self._end_patrol()
        elif not names_running_patrol:  # MQTT may deliver a start command twice
            self._end_patrol()
            self._session.start_patrol(datetime.now(UTC), command.id, was_commanded=True)
            self._stream_inspector.is_parked = False

    def _flush_plants(self) -> None:
        self._assigner.enqueue_results(self._stream_inspector.finish())
        self._assigner.flush()

    def _end_patrol(self) -> None:
        self._flush_plants()
        self._session.end_patrol()
        self._stream_inspector.is_parked = True  # the plants in front of a stationary robot must not start a patrol

    def _update_position_fault(self) -> None:
        has_fault = self._assigner.has_position_fault
        if has_fault is None:
            return
        message = self._describe_position_fault() if has_fault else "plants can be located again"
        self._recorder.set_fault("position", has_fault, message)

    def _describe_position_fault(self) -> str:
        description = UNLOCATED_DESCRIPTIONS.get(self._assigner.last_unlocated_reason or "", "")
        message = f"plants cannot be located: {description}"
        if self._pose_subscriber and self._pose_subscriber.connection_error:
            return f"{message}; {self._pose_subscriber.connection_error}"
        if self._poses and self._poses.last_error:
            return f"{message}; {self._poses.last_error}"
        return message


def _get_layout_key(snapshot: ConfigSnapshot) -> object:
    """Return the parts of the configuration that the slot map, the locator and the session are built from."""
    return snapshot.config.layout, snapshot.settings.patrol, snapshot.settings.mm_per_px
