"""Creates the detector's view of each plant, and decodes defects from its scores and maps for that view."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import DetectCard
from leafwatch.resizing import resize
from leafwatch.vision.classify import compute_crop_box
from leafwatch.vision.components import find_connected_components
from leafwatch.vision.types import Defect, Plant

BATCH_SIZE = 4  # larger batches are no faster, and onnxruntime never frees their memory
BLANK_FRAME = np.zeros((1, 32, 32, 3), np.uint8)
MAP_UPSAMPLING = 2
REGION_LEVEL = 0.5  # of the map's peak
REGION_GAP_FRACTION = 1 / 20  # of the view's side: regions that are nearer share one box
MAX_BOXES_PER_LABEL = 12
MAX_LESION_FRACTION = 0.05  # of the view's area
MIN_INSIDE_FRACTION = 0.8  # of the weaker box's area


@dataclass(frozen=True)
class PlantDefects:
    defects: list[Defect]
    novelty: float | None = None  # the probability that the plant is not of the detector's crop


def inspect_plant_views(
    model: Model[DetectCard], image: Image, plants: Sequence[Plant], threshold_fraction: float
) -> list[PlantDefects]:
    """Run the detector on each plant's view, in batches of equal size."""
    assert model.card.plant_views
    sides_px = [choose_view_side(plant, model.card.plant_views.sides_px) for plant in plants]
    results = {}
    for side_px in set(sides_px):
        same_side_indices = [index for index, side in enumerate(sides_px) if side == side_px]
        for indices in batched(same_side_indices, BATCH_SIZE, strict=False):
            views = np.stack([create_plant_view(image, plants[index], side_px) for index in indices])
            view_outputs = model.run(BLANK_FRAME, views)[2:]
            for index, view, scores, maps, novelty in zip(indices, views, *view_outputs, strict=True):
                window = compute_crop_box(plants[index], Box.from_image(image))
                defects = decode_symptoms(model.card, scores, maps, view, window, threshold_fraction)
                results[index] = PlantDefects(defects, float(novelty))
    return [results[index] for index in range(len(plants))]


def choose_view_side(plant: Plant, sides_px: Sequence[int]) -> int:
    """Return the largest side that is at most half the plant's, or else the smallest."""
    return max((side_px for side_px in sides_px if 2 * side_px <= plant.box.long_side), default=min(sides_px))


def create_plant_view(image: Image, plant: Plant, side_px: int) -> Image:
    """Return the plant's box with a margin, stretched to a square: RGB, and the plant's mask as a fourth channel."""
    window = compute_crop_box(plant, Box.from_image(image))
    view = cv2.cvtColor(resize(image[window.slices], side_px, side_px), cv2.COLOR_RGB2RGBA)
    inner = plant.box.translate(-window.x0, -window.y0).scale(side_px / window.width, side_px / window.height)
    view[..., 3] = 0
    if inner.area:
        view[..., 3][inner.slices] = plant.render_mask(inner.width, inner.height) * np.uint8(255)
    return view


def decode_symptoms(
    card: DetectCard, scores: Floats, maps: Floats, view: Image, window: Box, threshold_fraction: float
) -> list[Defect]:
    """Box each label that scores at least `threshold_fraction` of its threshold. `window` is the view in the frame."""
    detections = [
        (label, score, label_map)
        for label, threshold, score, label_map in zip(card.labels, card.thresholds, scores.tolist(), maps, strict=True)
        if score >= threshold_fraction * threshold
    ]
    if not detections:
        return []
    side = MAP_UPSAMPLING * len(maps[0])
    near_plant = cv2.dilate(resize(view[..., 3], side, side), np.ones((5, 5), np.uint8)) > 0
    defects = []
    for label, score, label_map in detections:
        for box, strength in find_regions((cv2.resize(label_map, (side, side)) + 1e-6) * near_plant):
            frame_box = box.scale(window.width / side, window.height / side).translate(window.x0, window.y0)
            if frame_box.area:
                defects.append(Defect(label, round(score * strength, 3), frame_box, label in card.tested_on_real))
    return [defect for defect in defects if not any(_duplicates_lesion(defect, other, window) for other in defects)]


def _duplicates_lesion(defect: Defect, other: Defect, window: Box) -> bool:
    """Return whether `defect` is a second, weaker label for the single lesion `other`."""
    is_lesion = other.box.area < MAX_LESION_FRACTION * window.area
    is_inside = defect.box.intersect(other.box).area >= MIN_INSIDE_FRACTION * defect.box.area
    return is_lesion and is_inside and other.label != defect.label and other.score > defect.score


def find_regions(label_map: Floats) -> list[tuple[Box, float]]:
    """Return the box of each region, and its peak as a fraction of the map's peak. Strongest first."""
    peak = max(float(label_map.max()), 1e-9)
    is_symptom = label_map >= REGION_LEVEL * peak
    gap = 2 * round(REGION_GAP_FRACTION * len(label_map) / 2) + 1
    regions = []
    for group in find_connected_components(cv2.dilate(is_symptom.view(np.uint8), np.ones((gap, gap), np.uint8)), 1):
        is_region = is_symptom[group.box.slices] & group.mask
        box = Box.from_mask(is_region).translate(group.box.x0, group.box.y0)
        regions.append((box, float(label_map[group.box.slices][is_region].max()) / peak))
    return sorted(regions, key=lambda region: -region[1])[:MAX_BOXES_PER_LABEL]
