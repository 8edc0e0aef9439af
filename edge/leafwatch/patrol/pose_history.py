"""Parses the robot's position messages, and interpolates the camera's pose at a frame's timestamp."""

import bisect
import math
from dataclasses import dataclass
from datetime import datetime
from threading import Lock
from typing import Annotated, NamedTuple

from pydantic import AliasChoices, AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from leafwatch.errors import format_validation_error
from leafwatch.geometry import Point
from leafwatch.messages.events import UnlocatedReason
from leafwatch.settings.layout import Meters
from leafwatch.settings.patrol import PatrolSettings, Side

MAX_MESSAGE_BYTES = 1_000_000
MAX_HISTORY_LENGTH = 20_000
MAX_CLOCK_SKEW_S = 0.1
# A displacement beyond these limits is a relocalization, not motion, and is not interpolated.
MAX_SPEED_M_S = 5
MAX_POSITION_NOISE_M = 0.2


class LocalizationError(Exception):
    """The camera's position relative to the racks is unknown at the requested time."""

    def __init__(self, reason: UnlocatedReason) -> None:
        super().__init__(reason)
        self.reason: UnlocatedReason = reason


class PositionFields(BaseModel):
    """Accepts the field names of plain JSON, VDA 5050 version 2 and VDA 5050 version 3."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    x: Meters | None = None
    y: Meters | None = None
    theta: Annotated[float, Field(ge=-2 * math.pi - 0.01, le=2 * math.pi + 0.01)] | None = None
    map: str | None = Field(default=None, validation_alias=AliasChoices("map", "mapId"))
    localized: bool = Field(default=True, validation_alias=AliasChoices("localized", "positionInitialized"))


class PositionMessage(PositionFields):
    vda_position: PositionFields | None = Field(
        default=None, validation_alias=AliasChoices("agvPosition", "mobileRobotPosition")
    )
    time: AwareDatetime | None = Field(default=None, validation_alias=AliasChoices("time", "timestamp"))
    level: Annotated[int, Field(ge=1, le=10_000)] | None = None
    side: Side | None = None


class RobotPose(NamedTuple):
    timestamp_s: float
    position: Point
    heading_rad: float
    map: str | None
    is_localized: bool = True


class ArmState(NamedTuple):
    """The rack level that the camera is lifted to, and the side of the aisle that it faces."""

    timestamp_s: float
    level: int | None
    side: Side | None


@dataclass(frozen=True)
class CameraPose:
    robot: RobotPose
    level: int | None
    side: Side


class PoseHistory:
    """The network thread adds messages and the main thread queries. Timestamps are the station's monotonic time."""

    def __init__(self, settings: PatrolSettings) -> None:
        assert settings.position
        self._settings = settings.position
        self._lock = Lock()
        self._poses: list[RobotPose] = []
        self._arm_states = [ArmState(-math.inf, settings.camera.level, settings.camera.side)]
        self._is_side_reported = False
        self.is_level_reported = False
        self.last_error: str | None = None
        self.rejected_count = 0

    def add_message(self, payload: bytes, now_s: float, wall_time: datetime, is_retained: bool = False) -> None:
        """An invalid `payload` sets `last_error` and increments `rejected_count`."""
        try:
            if len(payload) > MAX_MESSAGE_BYTES:
                raise ValueError(f"the message has {len(payload)} bytes; the limit is {MAX_MESSAGE_BYTES}")
            with self._lock:
                self._apply_message(PositionMessage.model_validate_json(payload), now_s, wall_time, is_retained)
        except ValueError as error:
            self.rejected_count += 1
            self.last_error = format_validation_error(error) if isinstance(error, ValidationError) else str(error)

    def record_disconnect(self, now_s: float) -> None:
        """Invalidate a reported level and side, since they may change while no messages arrive."""
        with self._lock:
            arm = self._arm_states[-1]
            level = None if self.is_level_reported else arm.level
            side = None if self._is_side_reported else arm.side
            self._record_arm_state(now_s, level, side)

    def has_pose_since(self, timestamp_s: float) -> bool:
        with self._lock:
            return bool(self._poses) and self._poses[-1].timestamp_s >= timestamp_s

    def interpolate_pose(self, timestamp_s: float) -> CameraPose:
        """Interpolate between the two adjacent poses, or raise `LocalizationError`. It never extrapolates."""
        with self._lock:
            index = bisect.bisect_left(self._poses, timestamp_s, key=_get_timestamp)
            if index == 0:
                raise LocalizationError("no_position")
            if index == len(self._poses):
                raise LocalizationError("stale_position")
            before = self._poses[index - 1]
            after = self._poses[index]
            arm = self._arm_states[bisect.bisect_right(self._arm_states, timestamp_s, key=_get_timestamp) - 1]
        if not (before.is_localized and after.is_localized):
            raise LocalizationError("no_position")
        interval_s = after.timestamp_s - before.timestamp_s
        displacement = after.position - before.position
        has_jumped = displacement.length > MAX_SPEED_M_S * interval_s + MAX_POSITION_NOISE_M
        if interval_s > self._settings.stale_s or before.map != after.map or has_jumped:
            raise LocalizationError("stale_position")
        if not arm.side:
            raise LocalizationError("no_level")
        fraction = (timestamp_s - before.timestamp_s) / interval_s
        rotation_rad = math.remainder(after.heading_rad - before.heading_rad, math.tau)  # the shorter direction
        position = before.position + fraction * displacement
        heading_rad = before.heading_rad + fraction * rotation_rad
        return CameraPose(RobotPose(timestamp_s, position, heading_rad, before.map), arm.level, arm.side)

    def _apply_message(self, message: PositionMessage, now_s: float, wall_time: datetime, is_retained: bool) -> None:
        settings = self._settings
        position = message.vda_position or message
        has_coordinates = position.x is not None or position.y is not None
        has_level = "level" in message.model_fields_set
        has_side = "side" in message.model_fields_set
        age_s = settings.latency_s
        if message.time and settings.use_timestamps:
            age_s = (wall_time - message.time).total_seconds()
        if age_s < -MAX_CLOCK_SKEW_S:
            raise ValueError(f"the timestamp is {-age_s:.1f} s ahead of the station's clock")
        if has_coordinates and is_retained:  # an outdated position, including its level and side
            return
        if has_coordinates and age_s > settings.late_s:
            raise ValueError(f"the timestamp is {age_s:.1f} s behind the station's clock")
        timestamp_s = now_s - max(0, age_s)
        if not position.localized:
            self._insert_pose(RobotPose(timestamp_s, Point(), 0, None, is_localized=False))
            self.last_error = "the robot reports that it is not localized"
        elif has_coordinates:
            self._insert_pose(self._parse_pose(position, timestamp_s))
            self.last_error = None
        elif not (has_level or has_side or self._poses):
            self.last_error = "the messages contain no position: expected x, y and theta, or VDA 5050 fields"
        self.is_level_reported |= has_level
        self._is_side_reported |= has_side
        arm = self._arm_states[-1]
        level = message.level if has_level else arm.level
        side = message.side if has_side else arm.side
        self._record_arm_state(timestamp_s, level, side)

    def _parse_pose(self, position: PositionFields, timestamp_s: float) -> RobotPose:
        heading_deg = self._settings.heading_deg
        heading_rad = position.theta if heading_deg is None else math.radians(heading_deg)
        if position.x is None or position.y is None or heading_rad is None:
            raise ValueError("expected x, y and theta, or patrol.position.heading_deg in place of theta")
        return RobotPose(timestamp_s, Point(position.x, position.y), heading_rad, position.map)

    def _insert_pose(self, pose: RobotPose) -> None:
        bisect.insort(self._poses, pose, key=_get_timestamp)
        del self._poses[:-MAX_HISTORY_LENGTH]

    def _record_arm_state(self, timestamp_s: float, level: int | None, side: Side | None) -> None:
        previous = self._arm_states[-1]
        if (level, side) != (previous.level, previous.side):
            self._arm_states.append(ArmState(max(timestamp_s, previous.timestamp_s), level, side))
            del self._arm_states[1:-MAX_HISTORY_LENGTH]


def _get_timestamp(entry: RobotPose | ArmState) -> float:
    return entry.timestamp_s
