"""Runs the segmenter, and splits its foliage map into one instance per plant."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.inference.model import Model
from leafwatch.model_card import SegmentCard
from leafwatch.resizing import resize
from leafwatch.vision.centers import split_by_centers
from leafwatch.vision.components import find_connected_components
from leafwatch.vision.holes import fill_foreign_patches
from leafwatch.vision.types import Plant

# Areas are in pixels of the segmenter's input.
MIN_CORE_AREA_PX = 3
MIN_PLANT_AREA_PX = 12
MIN_CORELESS_AREA_PX = 150  # smaller foliage without a core is a leaf tip or debris
MIN_CORE_FRACTION = 0.04  # of the largest core in the same component
MAX_FRAGMENT_FRACTION = 0.04  # of the largest plant
MAX_FRAGMENT_PROBABILITY = 0.85
MIN_INPUT_SIDE_PX = 32
INPUT_MULTIPLE_PX = 4


def create_segmenter_input(image: Image, long_side_px: int) -> Image:
    factor = long_side_px / max(image.shape[:2])
    height, width = (
        max(MIN_INPUT_SIDE_PX, INPUT_MULTIPLE_PX * round(side * factor / INPUT_MULTIPLE_PX)) for side in image.shape[:2]
    )
    return resize(image, width, height)


def find_plants(model: Model[SegmentCard], thumbnail: Image, region: Box) -> tuple[Plant, ...]:
    """Segment `thumbnail`, which `create_segmenter_input` made from `region` of the frame."""
    card = model.card
    outputs = model.run(thumbnail[None])
    foliage, cores = outputs[0][0]
    if card.center_threshold:
        instances, instance_ids = split_by_centers(foliage > card.threshold, outputs[1][0], card.center_threshold)
    else:
        instances, instance_count = split_instances(foliage, cores, card.threshold)
        instance_ids = _drop_fragments(instances, instance_count, foliage)
    fill_foreign_patches(instances, thumbnail)
    return extract_plants(instances, instance_ids, region)


def _drop_fragments(instances: Mask, instance_count: int, foliage: Floats) -> list[int]:
    """Erase small, low-probability instances, which are weeds or loose leaves, and return the remaining ids.

    A small instance with a high probability is a seedling, and is kept.
    """
    instance_ids = list(range(1, instance_count + 1))
    if instance_count <= 1:
        return instance_ids
    areas_px = np.bincount(instances.ravel(), minlength=instance_count + 1)[1:]
    for instance_id in (np.flatnonzero(areas_px < MAX_FRAGMENT_FRACTION * areas_px.max()) + 1).tolist():
        is_instance = instances == instance_id
        if foliage[is_instance].sum() <= MAX_FRAGMENT_PROBABILITY * areas_px[instance_id - 1]:
            instances[is_instance] = 0
            instance_ids.remove(instance_id)
    return instance_ids


def split_instances(foliage: Floats, cores: Floats, threshold: float) -> tuple[Mask, int]:
    """Return an instance map with ids from 1, and their count. Each pixel joins its component's nearest core."""
    is_core = cores > threshold
    instances = np.zeros(foliage.shape, np.int32)
    instance_count = 0
    for box, mask, area_px in find_connected_components(foliage > threshold, MIN_PLANT_AREA_PX):
        seeds = find_connected_components(is_core[box.slices] & mask, MIN_CORE_AREA_PX)
        min_seed_area_px = MIN_CORE_FRACTION * max((seed.area_px for seed in seeds), default=0)
        seeds = [seed for seed in seeds if seed.area_px >= min_seed_area_px]
        if len(seeds) > 1:
            is_outside_seeds = np.ones(mask.shape, np.uint8)
            for seed in seeds:
                is_outside_seeds[seed.box.slices][seed.mask] = 0
            _, nearest_seed = cv2.distanceTransformWithLabels(is_outside_seeds, cv2.DIST_L2, 3)
            np.copyto(instances[box.slices], instance_count + nearest_seed, where=mask)
            instance_count += int(nearest_seed.max())
        elif seeds or area_px >= MIN_CORELESS_AREA_PX:
            instance_count += 1
            np.copyto(instances[box.slices], instance_count, where=mask)
    return instances, instance_count


def paint_instances(plants: Sequence[Plant], frame: Box) -> Mask:
    """Return an instance map of the frame: 0 for background and n for `plants[n - 1]`."""
    instances = np.zeros((frame.height, frame.width), np.uint8 if len(plants) < 256 else np.uint16)
    for instance_id, plant in enumerate(plants, start=1):
        instances[plant.box.slices][plant.render_mask()] = instance_id
    return instances


def extract_plants(instances: Mask, instance_ids: Iterable[int], region: Box) -> tuple[Plant, ...]:
    """Convert an instance map that covers `region` to plants in frame pixels, largest first."""
    bounds = Box.from_image(instances)
    scale_x = region.width / bounds.width
    scale_y = region.height / bounds.height
    plants = []
    for instance_id in instance_ids:
        mask = cv2.inRange(instances, np.array(instance_id), np.array(instance_id))
        cells = Box.from_mask(mask)
        box = cells.scale(scale_x, scale_y).translate(region.x0, region.y0)
        if not box.area:
            continue
        window = cells.pad(1).intersect(bounds)
        is_border = cv2.dilate(mask[window.slices], np.ones((3, 3), np.uint8)) > mask[window.slices]
        plant = Plant(
            box,
            area_px=round(cv2.countNonZero(mask[cells.slices]) * scale_x * scale_y),
            is_truncated=window != cells.pad(1),
            coarse_mask=mask[cells.slices].copy(),
            is_overlapping=bool(instances[window.slices][is_border].any()),
        )
        plants.append(plant)
    return tuple(sorted(plants, key=lambda plant: -plant.area_px))
