"""Maps pixels of a frame to slots, and slots to pixels, from the robot's pose or a tray's marker."""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leafwatch.geometry import Box, Point, Transform2D
from leafwatch.messages.events import UnlocatedReason
from leafwatch.patrol.markers import MarkerTracker
from leafwatch.patrol.pose_history import CameraPose, LocalizationError, PoseHistory
from leafwatch.patrol.slot_map import Slot, SlotGrid, SlotMap
from leafwatch.settings.schema import StationSettings
from leafwatch.tracking.track import Odometry, TrackPoint

# By `forward_in_picture`: the rotation after which the robot drives toward the right of the image.
FORWARD_ROTATIONS_RAD = {"right": 0, "up": -math.pi / 2, "left": math.pi, "down": math.pi / 2}
MARKER_TIMEOUT_S = 30
EDGE_MARGIN = 0.3  # in pitches; a slot closer to the image edge has much of its plant outside the image
CELL_HALF_WIDTH = 0.5  # in pitches


class ImageToGridTransform(NamedTuple):
    """Relates the pixels of one frame to the slots of one rack level or tray."""

    rack: str | None  # as in `Slot`
    level: int
    grid: SlotGrid
    pixel_to_meters: Transform2D

    @property
    def pitch_px(self) -> float:
        return self.grid.min_pitch_m / self.pixel_to_meters.scale

    def find_visible_slots(self, region: Box) -> Iterator[tuple[Slot, Point]]:
        """Yield each slot that is at least `EDGE_MARGIN` inside `region`, with the pixel of its center."""
        margin_px = min(round(EDGE_MARGIN * self.pitch_px), region.short_side // 4)
        box = region.pad(-margin_px)
        corners = [
            self.pixel_to_meters.transform_point(Point(x, y)) for x in (box.x0, box.x1) for y in (box.y0, box.y1)
        ]
        meters_to_pixel = self.pixel_to_meters.invert()
        for number in self.grid.list_enclosed_slot_numbers(corners):
            pixel = meters_to_pixel.transform_point(self.grid.compute_slot_center(number))
            if box.contains_point(pixel):
                yield Slot(self.rack, self.level, number), pixel


@dataclass(frozen=True)
class PlantLocation:
    rack_slot: Slot | None = None
    tray_slot: Slot | None = None
    unlocated_reason: UnlocatedReason | None = None

    @classmethod
    def from_slot(cls, slot: Slot) -> PlantLocation:
        return cls(rack_slot=slot) if slot.rack else cls(tray_slot=slot)

    @property
    def home_slot(self) -> Slot | None:
        """The slot that identifies the plant: that of its tray, which may move, or else that of the rack."""
        return self.tray_slot or self.rack_slot

    def __str__(self) -> str:
        if self.rack_slot and self.tray_slot:
            return f"{self.rack_slot} ({self.tray_slot})"
        return str(self.home_slot or "unknown")


class SlotLocator:
    def __init__(self, slot_map: SlotMap, settings: StationSettings, poses: PoseHistory | None) -> None:
        assert settings.patrol
        layout = slot_map.layout
        self._patrol_settings = settings.patrol
        self._mm_per_px = settings.mm_per_px
        self._racks = [(rack, SlotGrid(rack)) for rack in layout.racks]
        # Bounding circles preselect the racks near the camera in one vectorized step.
        diagonals = [
            (grid.compute_slot_center(1), grid.compute_slot_center(rack.slot_count)) for rack, grid in self._racks
        ]
        self._rack_centers = np.array([(first + last) / 2 for first, last in diagonals]).reshape(-1, 2)
        half_diagonals_m = np.array([first.measure_distance(last) / 2 for first, last in diagonals])
        self._rack_radii_m = half_diagonals_m + np.array([rack.pitch_m for rack in layout.racks])
        self._tray_grids: dict[int, SlotGrid] = {}
        for tray in layout.trays:
            self._tray_grids |= dict.fromkeys(tray.markers, SlotGrid(tray))
        self._max_tray_radius_m = max((SlotGrid(tray).max_distance_m for tray in layout.trays), default=0)
        self.poses = poses
        self.markers = MarkerTracker(layout.markers, slot_map.trays, settings.mm_per_px) if slot_map.trays else None

    def is_pose_pending(self, timestamp_s: float, now_s: float) -> bool:
        """Whether the position message that follows `timestamp_s` may still arrive."""
        position_settings = self._patrol_settings.position
        if not (self.poses and position_settings):
            return False
        return now_s - timestamp_s < position_settings.late_s and not self.poses.has_pose_since(timestamp_s)

    def is_marker_pending(self, track_point: TrackPoint, frame_box: Box, odometry: Odometry, now_s: float) -> bool:
        """Whether a marker may still come into view, since it can be at the end of the tray that is seen last."""
        if not self.markers or odometry.epoch != track_point.odometry.epoch:
            return False
        travel_px = odometry.offset.measure_distance(track_point.odometry.offset) - frame_box.long_side
        has_passed_tray = self._mm_per_px is not None and travel_px * self._mm_per_px / 1000 > self._max_tray_radius_m
        return not has_passed_tray and now_s - track_point.timestamp_s < MARKER_TIMEOUT_S

    def compute_transforms(self, track_point: TrackPoint, frame_box: Box) -> list[ImageToGridTransform]:
        """Return a transform for each rack level and tray that can be located in the frame of `track_point`."""
        transforms = []
        with suppress(LocalizationError):
            transforms = self._compute_rack_transforms(track_point.timestamp_s, frame_box)
        return transforms + self._compute_tray_transforms(track_point.odometry)

    def find_tray_slot(self, track_points: Sequence[TrackPoint]) -> Slot | None:
        return _find_unique_slot([(point, self._compute_tray_transforms(point.odometry)) for point in track_points])

    def locate_plant(self, track_points: Sequence[TrackPoint], frame_box: Box) -> PlantLocation:
        localized_points = []
        failure_reason: UnlocatedReason | None = None
        for point in track_points:
            try:
                localized_points.append((point, self._compute_rack_transforms(point.timestamp_s, frame_box)))
            except LocalizationError as error:
                failure_reason = error.reason
        location = PlantLocation(_find_unique_slot(localized_points), self.find_tray_slot(track_points))
        if location.home_slot:
            return location
        return PlantLocation(unlocated_reason="off_layout" if localized_points else failure_reason)

    def _compute_rack_transforms(self, timestamp_s: float, frame_box: Box) -> list[ImageToGridTransform]:
        """Raises `LocalizationError` if the pose, or the level of every nearby rack, is unknown."""
        if not (self.poses and self._mm_per_px):
            raise LocalizationError("no_marker" if self.markers else "no_position")
        pose = self.poses.interpolate_pose(timestamp_s)
        m_per_px = self._mm_per_px / 1000
        view_center, view_rotation_rad = self._compute_view_pose(pose)
        centered_transform = _build_pixel_transform(frame_box.center, view_rotation_rad, m_per_px)
        pixel_to_meters = Transform2D.from_translation(view_center) @ centered_transform
        distances_m = np.linalg.norm(self._rack_centers - view_center, axis=1)
        is_near = distances_m < self._rack_radii_m + frame_box.center.length * m_per_px
        transforms = []
        is_level_missing = False
        for index in np.flatnonzero(is_near):
            rack, grid = self._racks[index]
            if rack.map and pose.robot.map and rack.map != pose.robot.map:
                continue
            level = pose.level
            if level is None and rack.levels == 1 and not self.poses.is_level_reported:
                level = 1
            if level is None:
                is_level_missing = True
            elif level <= rack.levels:
                transforms.append(ImageToGridTransform(rack.name, level, grid, pixel_to_meters))
        if is_level_missing and not transforms:
            raise LocalizationError("no_level")
        return transforms

    def _compute_view_pose(self, pose: CameraPose) -> tuple[Point, float]:
        """Return the map position of the image center, and the direction of the image's x axis in radians."""
        mount = self._patrol_settings.camera
        lateral_offset_m = mount.reach_m if pose.side == "left" else -mount.reach_m
        robot_rotation = Transform2D.from_rotation(pose.robot.heading_rad)
        center = pose.robot.position + robot_rotation.transform_vector(Point(mount.ahead_m, lateral_offset_m))
        rotation_rad = pose.robot.heading_rad + FORWARD_ROTATIONS_RAD[mount.forward_in_image]
        if mount.turns_with_side and pose.side != mount.side:
            rotation_rad += math.pi
        return center, rotation_rad

    def _compute_tray_transforms(self, odometry: Odometry) -> list[ImageToGridTransform]:
        if not self.markers:
            return []
        transforms = []
        for marker_id, marker in self.markers.get_markers(odometry.epoch).items():
            m_per_px = self.markers.compute_m_per_px(marker_id, marker)
            marker_pixel = marker.center + odometry.offset
            pixel_to_meters = _build_pixel_transform(marker_pixel, marker.top_edge.angle_rad, m_per_px)
            transforms.append(ImageToGridTransform(None, marker_id, self._tray_grids[marker_id], pixel_to_meters))
        return transforms


def _build_pixel_transform(origin_px: Point, rotation_rad: float, m_per_px: float) -> Transform2D:
    """Map pixels to meters from `origin_px`. The y axis is mirrored, because an image's y axis points down."""
    return (
        Transform2D.from_rotation(rotation_rad)
        @ Transform2D.from_scale(m_per_px, -m_per_px)
        @ Transform2D.from_translation(-origin_px)
    )


def _find_unique_slot(samples: Sequence[tuple[TrackPoint, Sequence[ImageToGridTransform]]]) -> Slot | None:
    """Return the slot at the median position, which suppresses pose noise, or None unless exactly one matches."""
    positions_by_grid: dict[tuple[str | None, int, SlotGrid], list[Point]] = {}
    for track_point, transforms in samples:
        for rack, level, grid, pixel_to_meters in transforms:
            position = pixel_to_meters.transform_point(track_point.center)
            positions_by_grid.setdefault((rack, level, grid), []).append(position)
    slots = []
    for (rack, level, grid), positions in positions_by_grid.items():
        probe_positions = (positions[len(positions) // 2], positions[0])
        if not any(grid.find_slot_number(position, CELL_HALF_WIDTH) for position in probe_positions):
            continue
        median_x = statistics.median(position.x for position in positions)
        median_y = statistics.median(position.y for position in positions)
        number = grid.find_slot_number(Point(median_x, median_y))
        if number:
            slots.append(Slot(rack, level, number))
    return slots[0] if len(slots) == 1 else None
