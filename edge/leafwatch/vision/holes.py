"""Fills holes in plant masks that do not show the background: a segmenter mistakes mold or plastic for a gap."""

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.vision.components import may_have_hole

MIN_HOLE_AREA_PX = 10
MAX_HOLES = 40
BACKGROUND_STRIDE = 5
MIN_BACKGROUND_FRACTION = 0.03  # of the frame; in closed canopy, the background's colors are unknown
CHROMATICITY_TOLERANCE = 0.06
MIN_BACKGROUND_BRIGHTNESS_RATIO = 0.75  # relative to the hole: a real gap is shaded, never brighter
MIN_MATCHING_FRACTION = 0.02  # of the background's samples
WALL_THICKNESS_PX = 3
MIN_ENCLOSED_HOLE_FRACTION = 0.01  # of the plant's area
MIN_RIM_FRACTION = 0.75  # that one plant must own; otherwise the hole is a gap between plants


def fill_foreign_patches(instances: Mask, thumbnail: Image) -> None:
    """Modify `instances` in place. `thumbnail` is the image that it was segmented from."""
    if not may_have_hole(instances > 0, MIN_HOLE_AREA_PX):
        return
    gap_count, gaps, stats, _ = cv2.connectedComponentsWithStats((instances == 0).view(np.uint8), connectivity=4)
    touches_border = np.zeros(gap_count, bool)
    touches_border[np.concatenate([gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]])] = True
    touches_border[0] = False  # component 0 is the foliage
    hole_areas_px = np.where(touches_border, 0, stats[:, cv2.CC_STAT_AREA])
    largest_ids = np.argsort(-hole_areas_px)[:MAX_HOLES].tolist()
    hole_ids = [gap_id for gap_id in largest_ids if gap_id and hole_areas_px[gap_id] >= MIN_HOLE_AREA_PX]
    if not hole_ids:
        return
    is_background = touches_border[gaps[::BACKGROUND_STRIDE, ::BACKGROUND_STRIDE].astype(int)]
    if is_background.mean() < MIN_BACKGROUND_FRACTION:
        return
    background = thumbnail[::BACKGROUND_STRIDE, ::BACKGROUND_STRIDE][is_background]
    background_chromaticities, background_brightness = _split_chromaticity(background)
    plant_areas_px = np.bincount(instances.ravel())
    for hole_id in hole_ids:
        x, y, width, height, _ = stats[hole_id].tolist()
        window = Box(x, y, x + width, y + height).pad(WALL_THICKNESS_PX).intersect(Box.from_image(gaps)).slices
        is_hole = gaps[window] == hole_id
        rim_counts = np.bincount(instances[window][_create_ring_mask(is_hole, 1)], minlength=2)[1:]
        if rim_counts.max() < MIN_RIM_FRACTION * rim_counts.sum():
            continue
        instance_id = 1 + int(rim_counts.argmax())
        chromaticity, brightness = _split_chromaticity(np.median(thumbnail[window][is_hole], 0))
        is_match = np.abs(background_chromaticities - chromaticity).max(1) < CHROMATICITY_TOLERANCE
        is_match &= background_brightness >= MIN_BACKGROUND_BRIGHTNESS_RATIO * brightness
        # Mold on a white raft matches the raft. But a real gap that large is never enclosed by solid tissue.
        is_large = hole_areas_px[hole_id] >= MIN_ENCLOSED_HOLE_FRACTION * plant_areas_px[instance_id]
        is_enclosed = (instances[window][_create_ring_mask(is_hole, WALL_THICKNESS_PX)] == instance_id).all()
        if (is_large and is_enclosed) or is_match.mean() < MIN_MATCHING_FRACTION:
            instances[window][is_hole] = instance_id


def _create_ring_mask(mask: Mask, thickness_px: int) -> Mask:
    side = 2 * thickness_px + 1
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)) > mask)


def _split_chromaticity(colors: Image) -> tuple[Floats, Floats]:
    """Return each channel's fraction of the channel sum, and that sum. An offset of 10 stabilizes dark colors."""
    brightness = colors.sum(-1, keepdims=True, dtype=np.float32) + 30
    return (colors + np.float32(10)) / brightness, brightness[..., 0]
