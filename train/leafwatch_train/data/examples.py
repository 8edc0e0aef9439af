"""Samples after the device's own preprocessing, as a model receives them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.inference.model import Model
from leafwatch.model_card import SegmentCard
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch.vision.segment import create_segmenter_input, find_plants
from leafwatch.vision.types import Plant
from leafwatch_train.data.array_cache import MemmapArrayCache
from leafwatch_train.data.formats.masks import fill_convex_hull

MIN_DOMINANT_PLANT_FRACTION = 0.6  # of all foliage in the image
UNCERTAIN_PROBABILITY_MARGIN = 0.3  # around 0.5
MAX_UNCERTAIN_FRACTION = 0.15  # of the foliage area
MIN_CORE_DEPTH_FRACTION = 0.45  # of the largest distance from the hull's edge


@dataclass(frozen=True)
class Example:
    """`labeled_boxes` and `maps` are in pixels of `image`, the model's input. `foliage` has the source image's size."""

    image_path: Path
    image: Image
    label: str | None = None
    labeled_boxes: tuple[LabeledBox, ...] = ()
    maps: Image | None = None  # foliage and cores, 0 to 255
    foliage: Mask | None = None


def cache_examples(examples: Iterator[Example], directory: Path, keep_foliage: bool) -> list[Example]:
    """Return the examples with their arrays mapped from a temporary file in `directory`."""
    cache = MemmapArrayCache(directory)
    entries = []
    for example in examples:
        arrays = {"image": example.image, "maps": example.maps, "foliage": example.foliage if keep_foliage else None}
        keys = {name: cache.add_array(array) for name, array in arrays.items() if array is not None}
        without_arrays = Example(example.image_path, np.empty(0), example.label, example.labeled_boxes)
        entries.append((without_arrays, keys))
    cached_examples = []
    for without_arrays, keys in entries:
        mapped_arrays: dict[str, Any] = {name: cache[key] for name, key in keys.items()}
        cached_examples.append(replace(without_arrays, **mapped_arrays))
    return cached_examples


def subsample_evenly[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Use a constant stride, since samples are ordered by class and day."""
    stride = len(items) // (max_count + 1) + 1
    return items[::stride]


def find_main_plant(segmenter: Model[SegmentCard], image: Image) -> Plant | None:
    """Return the plant whose box covers the image's center, or else an untruncated one with most of the foliage."""
    bounds = Box.from_image(image)
    plants = find_plants(segmenter, create_segmenter_input(image, segmenter.card.long_side_px), bounds)
    center_pixel = Box(0, 0, 1, 1).translate(bounds.width // 2, bounds.height // 2)
    for plant in plants:
        if plant.box.intersect(center_pixel).area:
            return plant
    min_area_px = MIN_DOMINANT_PLANT_FRACTION * sum(plant.area_px for plant in plants)
    return next((plant for plant in plants if plant.area_px >= min_area_px and not plant.is_truncated), None)


def is_segmented_confidently(segmenter: Model[SegmentCard], image: Image) -> bool:
    """An uncertain mask splits a leaf into fragments, and the crop of one fragment can miss the symptom."""
    network_input = create_segmenter_input(image, segmenter.card.long_side_px)
    probabilities = segmenter.run(network_input[None])[0][0, 0]
    uncertain_px = np.count_nonzero(np.abs(probabilities - 0.5) < UNCERTAIN_PROBABILITY_MARGIN)
    foliage_px = np.count_nonzero(probabilities > 0.5)
    return bool(uncertain_px < MAX_UNCERTAIN_FRACTION * foliage_px and find_main_plant(segmenter, image))


def compute_cores(instances: Mask) -> Mask:
    """Return the inner half of each instance's convex hull, which is connected whatever the plant's shape."""
    cores = np.zeros(instances.shape, bool)
    bounds = Box.from_image(cores)
    for instance_id in np.unique(instances[instances > 0]):
        mask = (instances == instance_id).view(np.uint8)
        window = Box.from_mask(mask).pad(1).intersect(bounds).slices
        hull = fill_convex_hull(mask[window])
        depth_px: Floats = np.minimum(cv2.distanceTransform(hull, cv2.DIST_L2, 3), max(cores.shape))
        cores[window] |= depth_px > MIN_CORE_DEPTH_FRACTION * depth_px.max()
    return cores
