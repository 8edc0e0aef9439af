"""Estimates the image's displacement from one frame to the next, in pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image, Point
from leafwatch.resizing import resize

THUMBNAIL_WIDTH = 128
THUMBNAIL_HEIGHT = 96
MIN_CORRELATION = 0.25  # unrelated images of lettuce stay below this
# A scene change alters this fraction of the pixels by this many gray levels. An empty belt's noise is weaker.
MIN_CHANGED_FRACTION = 0.1
MIN_CHANGED_LEVELS = 12
EDGE_TOLERANCE = 0.01  # of the region's side: a box edge that deviates more from the median has changed shape


class MotionEstimate(NamedTuple):
    displacement: Point
    is_measured: bool  # False on an empty belt, which shows no motion at any speed


class MotionEstimator:
    def __init__(self) -> None:
        self._window = np.sqrt(cv2.createHanningWindow((THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), cv2.CV_32F))
        self._previous: Floats | None = None

    def estimate_motion(self, view: Image) -> MotionEstimate | None:
        """Phase-correlate `view` with the previous one. Return None for the first view and after a scene change."""
        current = cv2.cvtColor(resize(view, THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), cv2.COLOR_RGB2GRAY).astype(np.float32)
        current -= current.mean()  # so that flicker is not a scene change
        previous = self._previous
        self._previous = current
        if previous is None:
            return None
        (dx, dy), correlation = cv2.phaseCorrelate(previous * self._window, current * self._window)
        if correlation >= MIN_CORRELATION:
            displacement = Point(dx * view.shape[1] / THUMBNAIL_WIDTH, dy * view.shape[0] / THUMBNAIL_HEIGHT)
            return MotionEstimate(displacement, is_measured=True)
        changed_count = np.count_nonzero(cv2.absdiff(previous, current) >= MIN_CHANGED_LEVELS)
        if changed_count >= MIN_CHANGED_FRACTION * current.size:
            return None
        return MotionEstimate(Point(), is_measured=False)


def refine_motion(estimate: MotionEstimate, box_pairs: Sequence[tuple[Box, Box]], region: Box) -> MotionEstimate:
    """Refine `estimate` with each plant's previous and current box, whose errors do not accumulate over frames."""
    if not box_pairs:
        return estimate
    previous, current = np.array(box_pairs).transpose(1, 0, 2)
    is_at_border = (previous == region) | (current == region)
    is_whole = ~is_at_border.any(1)
    displacement = list(estimate.displacement)
    is_measured = estimate.is_measured
    for axis, side in enumerate((region.width, region.height)):
        is_axis_at_border = is_at_border[:, axis::2]
        is_usable = is_whole
        if not is_whole.any():
            # Of a plant that is entering or leaving, only the edge opposite the truncated one moves with it.
            is_usable = ~is_at_border[:, 1 - axis :: 2].all(1) & is_axis_at_border.any(1)
        edge_shifts = np.sort((current - previous)[:, axis::2][is_usable[:, None] & ~is_axis_at_border])
        if edge_shifts.size:
            is_inlier = np.abs(edge_shifts - edge_shifts[edge_shifts.size // 2]) <= EDGE_TOLERANCE * side
            displacement[axis] = float(edge_shifts[is_inlier].mean())
            is_measured = True
    return MotionEstimate(Point(*displacement), is_measured)
