"""The station's side of the PLC handshake: matches heads to frames and results, and computes the output registers.

It does no I/O, and callers pass it the monotonic time. The Modbus thread and the main thread share one instance.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from threading import Condition

from leafwatch.capture.source import CaptureFailure, Frame, Trigger
from leafwatch.codes import Cause
from leafwatch.errors import CommandRejectedError
from leafwatch.settings.line import LineSettings
from leafwatch.sorting.grading import GradeOutcome
from leafwatch.sorting.registers import (
    CAUSES_BY_CODE,
    MAX_REGISTER_VALUE,
    InputRegisters,
    OutputRegisters,
    StatusFlag,
    increment_head_id,
)

TIMER_INTERVAL_S = 0.02
STALL_THRESHOLD_S = 0.045  # a longer gap between timer runs means that the process stalled with requests unread
HEARTBEAT_TIMEOUT_S = 1.0  # for the PLC and for the main thread
HEARTBEAT_INTERVAL_S = 0.1
ACK_TIMEOUT_S = 1.0  # counted from the head's deadline
MAX_OPEN_HEADS = 64
MAX_CLOSED_HEADS = 10_000


@dataclass(eq=False)
class Head:
    """One head's handshake. It is open from its announcement until it is acknowledged or times out."""

    id: int
    trigger: Trigger
    recipe: int
    earliest_s: float  # the announcement time lies between `earliest_s` and `latest_s`
    latest_s: float
    has_capture: bool = False
    outcome: GradeOutcome | None = None
    outcome_time_s: float | None = None
    reported_outcome: GradeOutcome | None = None  # the one that the PLC read last
    is_acknowledged: bool = False


class Handshake:
    def __init__(
        self,
        settings: LineSettings,
        recipes: Collection[int],
        trigger_camera: Callable[[Trigger], None] | None,
        now_s: float,
    ) -> None:
        """`trigger_camera` may raise `CommandRejectedError`. Pass None if the camera has a hardware trigger."""
        self._trigger_camera = trigger_camera
        self._condition = Condition()
        self.reconfigure(settings, recipes)
        self._open_heads: list[Head] = []
        self._closed_heads: deque[Head] = deque(maxlen=MAX_CLOSED_HEADS)
        self._latest_head: Head | None = None
        self._plc_heartbeat_s = -math.inf
        self._inspection_heartbeat_s = -math.inf
        self._last_timer_s = now_s
        self._stall_start_s = now_s
        self._stall_end_s = -math.inf
        self._has_overrun = False
        self._echoed_id = 0
        self.inputs = InputRegisters()
        self.is_camera_ready = False
        self.dropped_head_count = 0

    def reconfigure(self, settings: LineSettings, recipes: Collection[int]) -> None:
        with self._condition:
            self._settings = settings
            self._recipes = recipes
            self._deadline_s = settings.deadline_ms / 1000
            self._max_lag_s = settings.max_lag_ms / 1000

    def is_plc_alive(self, now_s: float) -> bool:
        return now_s - self._plc_heartbeat_s < HEARTBEAT_TIMEOUT_S

    def is_ready(self, now_s: float) -> bool:
        return not self._has_error(now_s) and self.is_plc_alive(now_s)

    def check_timeouts(self, now_s: float) -> None:
        """Reject and close overdue heads. The Modbus thread calls this every `TIMER_INTERVAL_S`."""
        with self._condition:
            if now_s - self._last_timer_s > STALL_THRESHOLD_S:
                self._stall_start_s = self._last_timer_s
                self._stall_end_s = now_s
            self._last_timer_s = now_s
            for head in list(self._open_heads):
                if now_s - head.earliest_s > self._deadline_s:
                    was_idle = not head.has_capture and self._inspection_heartbeat_s > head.latest_s + self._max_lag_s
                    self._reject_head(head, "no_picture" if was_idle else "late", now_s)
                if now_s - head.latest_s > self._deadline_s + ACK_TIMEOUT_S:
                    self._close_head(head)

    def write_inputs(self, inputs: InputRegisters, now_s: float) -> None:
        with self._condition:
            self.check_timeouts(now_s)
            previous_inputs = self.inputs
            self.inputs = inputs
            for head in self._open_heads:
                if head.id == inputs.ack_id and head.reported_outcome:
                    head.is_acknowledged = True
                    self._close_head(head)
                    break
            # Handle the id before the heartbeat: after a timeout, it may belong to a head that has left the camera.
            if inputs.trigger_id not in (0, previous_inputs.trigger_id) and self._settings.numbering == "plc":
                follows_stall = now_s - self._stall_end_s < STALL_THRESHOLD_S
                self._open_head(inputs.trigger_id, self._stall_start_s if follows_stall else now_s, now_s)
            if inputs.heartbeat != previous_inputs.heartbeat:
                self._plc_heartbeat_s = now_s

    def read_outputs(self, now_s: float, includes_result: bool = True) -> OutputRegisters:
        """A result counts as reported to the PLC only if its request `includes_result`, the result id register."""
        with self._condition:
            self.check_timeouts(now_s)
            flags = self._compute_flags(now_s)
            outputs = OutputRegisters(
                heartbeat=self._compute_heartbeat(now_s),
                flags=flags,
                trigger_id=self._update_echoed_id(),
                recipe=self.inputs.recipe,
            )
            head = min(self._open_heads, key=lambda head: head.outcome_time_s or math.inf, default=None)
            if not head or not head.outcome:
                return outputs
            outcome = head.outcome
            if outcome.passes and now_s - head.earliest_s > self._deadline_s:
                outcome = GradeOutcome("late", findings=outcome.findings)
            if includes_result:
                head.reported_outcome = outcome
            flags |= StatusFlag.RESULT_VALID
            if outcome.passes:
                flags |= StatusFlag.PASS
            return outputs._replace(
                flags=flags,
                result_id=head.id,
                pass_id=head.id if outcome.passes else 0,
                grade=outcome.grade_number,
                cause=CAUSES_BY_CODE.index(outcome.cause),
                recipe=head.recipe,
            )

    def record_inspection_heartbeat(self, now_s: float) -> None:
        self._inspection_heartbeat_s = now_s

    def match_capture(self, capture: Frame | CaptureFailure, clock: Callable[[], float]) -> Head | None:
        """Return the head that `capture` belongs to. It is already rejected if the capture may not show it."""
        with self._condition:
            head = self._find_head(capture, clock)
            if head:
                head.has_capture = True
                if isinstance(capture, CaptureFailure):
                    self._reject_head(head, "no_picture", clock())
                elif not self._is_within_lag(capture, head):
                    self._reject_head(head, "late", clock())
            return head

    def set_outcome(self, head: Head, outcome: GradeOutcome, now_s: float) -> None:
        """Only the first outcome of a head takes effect."""
        with self._condition:
            if not head.outcome:
                head.outcome = outcome
                head.outcome_time_s = now_s

    def wait_for_acknowledgements(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not self._open_heads, min(ACK_TIMEOUT_S, self._deadline_s))

    def pop_closed_heads(self, include_open: bool = False) -> list[Head]:
        with self._condition:
            heads = list(self._closed_heads)
            self._closed_heads.clear()
            if include_open:
                heads += self._open_heads
                self._open_heads = []
            return heads

    def _has_error(self, now_s: float) -> bool:
        is_inspecting = now_s - self._inspection_heartbeat_s < HEARTBEAT_TIMEOUT_S
        return not (self.is_camera_ready and is_inspecting and self.inputs.recipe in self._recipes)

    def _compute_flags(self, now_s: float) -> StatusFlag:
        flags = StatusFlag(0)
        if self._has_error(now_s):
            flags |= StatusFlag.ERROR
        elif self.is_plc_alive(now_s):
            flags |= StatusFlag.READY
        if self._has_overrun:
            flags |= StatusFlag.OVERRUN
        if self._settings.shadow:
            flags |= StatusFlag.SHADOW
        return flags

    def _compute_heartbeat(self, now_s: float) -> int:
        """The counter stops `HEARTBEAT_TIMEOUT_S` after the main thread stalls."""
        if self._inspection_heartbeat_s <= 0:
            return 0
        counted_s = min(now_s, self._inspection_heartbeat_s + HEARTBEAT_TIMEOUT_S)
        return int(counted_s / HEARTBEAT_INTERVAL_S) & MAX_REGISTER_VALUE

    def _update_echoed_id(self) -> int:
        """Echo an id only after the camera has fired, so that the PLC's lag check covers network and station."""
        head = self._latest_head
        if head and (not self._trigger_camera or head.trigger.fired.is_set()):
            self._echoed_id = head.id
        return self._echoed_id

    def _open_head(self, head_id: int, earliest_s: float, now_s: float) -> Head:
        # A restarted PLC may reuse an id, and must not read the result of the earlier head.
        same_id_heads = [head for head in self._open_heads if head.id == head_id]
        excess_heads = self._open_heads[: 1 - MAX_OPEN_HEADS]
        for stale_head in same_id_heads or excess_heads:
            self._close_head(stale_head)
        if self._echoed_id == head_id:
            self._echoed_id = 0
        previous_head = self._latest_head
        head = Head(head_id, Trigger(str(head_id)), self.inputs.recipe, earliest_s, now_s)
        self._latest_head = head
        self._open_heads.append(head)
        if head.recipe not in self._recipes:
            self._reject_head(head, "unknown_recipe", now_s)
        elif not self.is_ready(now_s):
            self._reject_head(head, "not_ready", now_s)
        elif now_s - earliest_s > self._max_lag_s:
            self._reject_head(head, "late", now_s)
        elif self._trigger_camera:
            try:
                self._trigger_camera(head.trigger)
            except CommandRejectedError:
                self._reject_overrun(head, now_s)
        elif previous_head and now_s - previous_head.latest_s < self._max_lag_s:
            # The frame of either head could be mistaken for that of the other.
            self._reject_overrun(previous_head, now_s)
            self._reject_overrun(head, now_s)
        self._condition.notify_all()
        return head

    def _find_head(self, capture: Frame | CaptureFailure, clock: Callable[[], float]) -> Head | None:
        if self._trigger_camera:
            return next((head for head in self._open_heads if head.trigger is capture.trigger), None)
        if self._settings.numbering == "station":
            now_s = clock()
            earliest_s = _compute_earliest_exposure_s(capture) if isinstance(capture, Frame) else now_s
            # The first id is random, so that an id from before a restart is unlikely to recur immediately.
            last_id = self._latest_head.id if self._latest_head else random.randrange(MAX_REGISTER_VALUE)
            return self._open_head(increment_head_id(last_id), earliest_s, now_s)
        return self._wait_for_head(capture, clock) if isinstance(capture, Frame) else None

    def _wait_for_head(self, frame: Frame, clock: Callable[[], float]) -> Head | None:
        """Match a hardware-triggered frame to the one id that arrives within `most_lag_ms` before or after it."""
        earliest_exposure_s = _compute_earliest_exposure_s(frame)

        def list_candidates() -> list[Head]:
            return [
                head
                for head in self._open_heads
                if head.earliest_s - self._max_lag_s <= frame.timestamp_s
                and earliest_exposure_s <= head.latest_s + self._max_lag_s
            ]

        timeout_s = max(0, frame.timestamp_s + self._max_lag_s - clock())
        candidates = self._condition.wait_for(list_candidates, timeout_s)
        for earlier_head in self._open_heads:
            if not earlier_head.has_capture and earlier_head.latest_s + self._max_lag_s < earliest_exposure_s:
                self._reject_head(earlier_head, "no_picture", clock())
        head = min(candidates, key=lambda head: abs(head.latest_s - frame.timestamp_s), default=None)
        if not head or head.has_capture:
            return None
        if sum(self._is_within_lag(frame, candidate) for candidate in candidates) > 1:
            self._reject_overrun(head, clock())
        return head

    def _is_within_lag(self, frame: Frame, head: Head) -> bool:
        """Whether the largest possible interval between announcement and exposure is within `most_lag_ms`."""
        lag_s = max(frame.timestamp_s - head.earliest_s, head.latest_s - _compute_earliest_exposure_s(frame))
        return lag_s <= self._max_lag_s

    def _reject_head(self, head: Head, cause: Cause, now_s: float) -> None:
        self.set_outcome(head, GradeOutcome(cause), now_s)

    def _reject_overrun(self, head: Head, now_s: float) -> None:
        self._has_overrun = True
        self._reject_head(head, "overrun", now_s)

    def _close_head(self, head: Head) -> None:
        self._open_heads.remove(head)
        was_overrun = head.reported_outcome is not None and head.reported_outcome.cause == "overrun"
        self._has_overrun = was_overrun or not head.is_acknowledged
        if len(self._closed_heads) == MAX_CLOSED_HEADS:
            self.dropped_head_count += 1
        self._closed_heads.append(head)
        self._condition.notify_all()


def _compute_earliest_exposure_s(frame: Frame) -> float:
    return frame.timestamp_s - frame.timestamp_uncertainty_s
