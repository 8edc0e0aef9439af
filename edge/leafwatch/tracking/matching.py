"""Matches the predicted boxes of tracks to the boxes of a frame's plants."""

from collections.abc import Sequence

import numpy as np

from leafwatch.geometry import Box, Floats

MIN_OVERLAP = 0.5  # of the smaller box, which may be a plant that is just entering
MIN_CANOPY_OVERLAP = 0.1  # closed canopy never leaves the frame, but shows other plants after a frame's length
MIN_SPAN_FRACTION = 0.98


def fills_region(box: Box, region: Box) -> bool:
    return box.width >= MIN_SPAN_FRACTION * region.width and box.height >= MIN_SPAN_FRACTION * region.height


def compute_match_scores(predicted: Sequence[Box], detected: Sequence[Box], region: Box) -> Floats:
    """Return the IoU of each predicted box (row) and detected box (column), or 0 where they overlap too little."""
    if not (predicted and detected):
        return np.zeros((len(predicted), len(detected)))
    rows = np.array(predicted).reshape(-1, 1, 4)
    columns = np.array(detected).reshape(1, -1, 4)
    overlap_sizes = np.minimum(rows[..., 2:], columns[..., 2:]) - np.maximum(rows[..., :2], columns[..., :2])
    intersections = overlap_sizes.clip(0).prod(2)
    row_sizes = rows[..., 2:] - rows[..., :2]
    column_sizes = columns[..., 2:] - columns[..., :2]
    row_areas = row_sizes.prod(2)
    column_areas = column_sizes.prod(2)
    min_canopy_size = MIN_SPAN_FRACTION * np.array([region.width, region.height])
    is_canopy = (np.minimum(row_sizes, column_sizes) >= min_canopy_size).any(2)
    min_intersections = np.where(is_canopy, MIN_CANOPY_OVERLAP, MIN_OVERLAP) * np.minimum(row_areas, column_areas)
    ious = intersections / (row_areas + column_areas - intersections)
    return np.asarray(np.where(intersections >= min_intersections, ious, 0))


def match_greedily(scores: Floats) -> dict[int, int]:
    """Return the matched row of each column that has one, by descending score. A score of 0 never matches."""
    scores = scores.copy()
    rows_by_column = {}
    while scores.any():
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        rows_by_column[column] = row
        scores[row, :] = 0
        scores[:, column] = 0
    return rows_by_column
