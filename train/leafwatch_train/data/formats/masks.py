"""Converts mask images and polygons to instance maps: 0 for background, and n for the nth plant."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from faster_coco_eval.core import mask as coco_mask
from PIL import ImageOps

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.image_io import open_image

MAX_DISCRETE_LEVELS = 16  # more levels come from a soft brush or from JPEG artifacts
SOFT_MASK_THRESHOLD = 64
STEM_GAP_FRACTION = 0.015  # of the image's longer side
MIN_CONTAINED_FRACTION = 0.9


def read_mask(path: Path) -> Mask:
    """Return the instance map of a mask image, in which every pixel that is not black is foliage.

    Consecutive levels from 1 are instance IDs. With other levels, each connected component is one plant.
    """
    levels = _read_levels(path)
    used_levels = np.flatnonzero(np.bincount(levels.ravel())[1:]) + 1
    if len(used_levels) > MAX_DISCRETE_LEVELS and used_levels[-1] == 255:
        return _label_components(levels >= SOFT_MASK_THRESHOLD)
    if len(used_levels) > 1 and used_levels[-1] == len(used_levels):
        instances = create_instance_map((levels == level for level in used_levels), Box.from_image(levels))
        if instances.max() > 1:  # otherwise the levels are classes, such as leaf and lesion
            return instances
    return _label_components(levels > 0)


def fill_polygons(polygons: Sequence[Floats], bounds: Box) -> Mask:
    limit_px = 2 * max(bounds)  # the time to rasterize a polygon is proportional to its perimeter
    clipped = [
        np.nan_to_num(points).clip(-limit_px, limit_px).ravel().tolist() for points in polygons if len(points) > 2
    ]
    if not clipped:
        return np.zeros((bounds.height, bounds.width), bool)
    merged = coco_mask.merge(coco_mask.frPyObjects(clipped, bounds.height, bounds.width))
    return np.asarray(coco_mask.decode(merged)) > 0


def create_instance_map(masks: Iterable[Mask], bounds: Box) -> Mask:
    """A mask inside a larger one's convex hull, such as a lesion or an inner leaf, joins that instance."""
    regions = []
    for mask in masks:
        box = Box.from_mask(mask)
        if box.area:
            regions.append((box, mask[box.slices].copy()))
    regions.sort(key=lambda region: -int(region[1].sum()))

    instances = np.zeros((bounds.height, bounds.width), np.uint16)
    hulls = np.zeros_like(instances)
    instance_count = 0
    for box, mask in regions:
        overlaps_px = np.bincount(hulls[box.slices][mask], minlength=2)
        instance_id = int(overlaps_px[1:].argmax()) + 1
        if overlaps_px[instance_id] < MIN_CONTAINED_FRACTION * overlaps_px.sum():
            instance_count += 1
            instance_id = instance_count
            hulls[box.slices][fill_convex_hull(mask) > 0] = instance_id
        instances[box.slices][mask] = instance_id
    return instances


def fill_convex_hull(mask: Mask) -> Mask:
    """Return a uint8 mask that is 1 inside the convex hull of `mask`."""
    hull = cv2.convexHull(cv2.findNonZero(mask.view(np.uint8)))
    return cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull, (1,))


def _read_levels(path: Path) -> Image:
    """Return one value for each pixel: the gray level, the alpha of a cutout, or the largest color channel."""
    with open_image(path) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I") or upright.mode == "L":
            return np.asarray(upright).astype(np.uint16)
        rgba = np.asarray(upright.convert("RGBA"))
    alpha = rgba[..., 3]
    return alpha if alpha.min() == 0 else np.asarray(rgba[..., :3].max(2))


def _label_components(foliage: Mask) -> Mask:
    """Dilates first, so that leaves joined by a thin stem that is not in the mask are one component."""
    gap_px = max(1, round(STEM_GAP_FRACTION * max(foliage.shape)))
    dilated = cv2.dilate(foliage.view(np.uint8), np.ones((gap_px, gap_px), np.uint8))
    _, components = cv2.connectedComponents(dilated)
    return np.where(foliage, components, 0).astype(np.uint16)
