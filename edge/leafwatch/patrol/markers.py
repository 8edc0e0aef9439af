"""Detects the ArUco markers of trays and gutters, and tracks them by image odometry after they leave the frame."""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image, Point
from leafwatch.patrol.slot_map import SlotGrid
from leafwatch.settings.layout import Trays
from leafwatch.tracking.track import Odometry, TrackPoint
from leafwatch.vision.aruco import ARUCO_DICTIONARIES

THRESHOLD_WINDOW_PX = 31
MIN_SIDE_PX = 28
MIN_SIZE_RATIO = 0.7  # to the size that `mm_per_px` predicts; beyond it, the marker is on another level or spurious
MAX_EPOCHS = 16


@dataclass(frozen=True)
class TrackedMarker:
    center: Point  # in pixels, minus the odometry offset
    top_edge: Point  # the vector from its top left to its top right corner, in pixels
    detection_count: int = 1


class MarkerTracker:
    def __init__(self, dictionary_name: str, trays: Mapping[int, Trays], mm_per_px: float | None) -> None:
        self._trays = trays
        self._mm_per_px = mm_per_px
        parameters = cv2.aruco.DetectorParameters()
        parameters.adaptiveThreshWinSizeMin = THRESHOLD_WINDOW_PX
        parameters.adaptiveThreshWinSizeMax = THRESHOLD_WINDOW_PX
        parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        parameters.errorCorrectionRate = 0.3  # a misread id would reassign a whole tray's history
        dictionary = cv2.aruco.getPredefinedDictionary(ARUCO_DICTIONARIES[dictionary_name])
        self._detector = cv2.aruco.ArucoDetector(dictionary, parameters)
        self._markers_by_epoch: dict[int, dict[int, TrackedMarker]] = {}

    def detect_markers(self, image: Image, odometry: Odometry) -> None:
        markers = self._markers_by_epoch.get(odometry.epoch, {})
        outlines, id_array, _ = self._detector.detectMarkers(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        marker_ids = [] if id_array is None else [int(marker_id) for marker_id in np.ravel(id_array)]
        for outline, marker_id in zip(outlines, marker_ids, strict=True):
            if marker_ids.count(marker_id) > 1 or marker_id not in self._trays:
                continue
            center, top_edge = _measure_outline(outline)
            if not self._has_expected_size(marker_id, top_edge.length):
                continue
            # The position of a gutter's far end is sensitive to the marker's angle, so average all detections.
            previous = markers.get(marker_id, TrackedMarker(Point(), Point(), 0))
            detection_count = previous.detection_count + 1
            mean_top_edge = (previous.top_edge * previous.detection_count + top_edge) / detection_count
            markers[marker_id] = TrackedMarker(center - odometry.offset, mean_top_edge, detection_count)
        if markers:
            self._markers_by_epoch[odometry.epoch] = markers
            for epoch in list(self._markers_by_epoch)[:-MAX_EPOCHS]:
                del self._markers_by_epoch[epoch]

    def get_markers(self, epoch: int) -> Mapping[int, TrackedMarker]:
        return self._markers_by_epoch.get(epoch, {})

    def is_marker(self, track_point: TrackPoint, box: Box) -> bool:
        """Whether a segmented plant is in fact a marker, which the segmenter can mistake for a seedling."""
        center = track_point.center - track_point.odometry.offset
        return any(
            center.measure_distance(marker.center) < marker.top_edge.length
            and box.long_side < 2 * marker.top_edge.length
            for marker in self.get_markers(track_point.odometry.epoch).values()
        )

    def evict_distant_markers(self, odometry: Odometry, frame_side_px: int) -> None:
        """Odometry drifts, so the marker of a tray far out of view must be detected again."""
        markers = self._markers_by_epoch.get(odometry.epoch, {})
        for marker_id, marker in list(markers.items()):
            tray_radius_px = SlotGrid(self._trays[marker_id]).max_distance_m / self.compute_m_per_px(marker_id, marker)
            if (marker.center + odometry.offset).length > 2 * tray_radius_px + 4 * frame_side_px:
                del markers[marker_id]

    def compute_m_per_px(self, marker_id: int, marker: TrackedMarker) -> float:
        mm_per_px = self._mm_per_px or self._trays[marker_id].marker_mm / marker.top_edge.length
        return mm_per_px / 1000

    def _has_expected_size(self, marker_id: int, side_px: float) -> bool:
        size_ratio = side_px * self._mm_per_px / self._trays[marker_id].marker_mm if self._mm_per_px else 1
        return side_px >= MIN_SIDE_PX and MIN_SIZE_RATIO <= size_ratio <= 1 / MIN_SIZE_RATIO


def _measure_outline(outline: Floats) -> tuple[Point, Point]:
    """Return a marker's center and its top edge vector, which is estimated from all four edges."""
    top_left, top_right, bottom_right, bottom_left = (Point(x, y) for x, y in outline.reshape(4, 2).tolist())
    center = (top_left + top_right + bottom_right + bottom_left) / 4
    rightward = (top_right - top_left) + (bottom_right - bottom_left)
    upward = (top_left - bottom_left) + (top_right - bottom_right)
    upward_rotated = Point(-upward.y, upward.x)  # by 90 degrees clockwise, so parallel to `rightward`
    return center, (rightward + upward_rotated) / 4
