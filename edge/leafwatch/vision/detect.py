"""Runs the defect detector on a frame, and assigns each box to the plant that it lies on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.inference.model import Model
from leafwatch.model_card import DetectCard
from leafwatch.resizing import rescale
from leafwatch.vision.symptoms import PlantDefects, inspect_plant_views
from leafwatch.vision.types import Defect, Plant

CONTEXT_PX = 32
NMS_IOU_THRESHOLD = 0.3
MAX_CANDIDATES = 3000
MIN_COVERAGE = 0.5  # the fraction of a defect's box that lies on its plant
MIN_SPECK_COVERAGE = 0.3  # most of the box of a speck on a leaf tip lies beside the leaf
MAX_SPECK_FRACTION = 1 / 16  # of the frame's long side
MIN_CLOSE_UP_FRACTION = 0.35


def compute_detector_scale(image: Image, max_pixels: int) -> float:
    return min(1.0, math.sqrt(max_pixels / (image.shape[0] * image.shape[1])))


def select_detections(
    boxes_xyxy: Floats, class_scores: Floats, score_thresholds: Sequence[float]
) -> tuple[Floats, Floats, Floats]:
    """Apply per-class thresholds and non-maximum suppression.

    Args:
        boxes_xyxy: Shape (4, anchor_count), in input pixels.
        class_scores: Shape (class_count, anchor_count).
        score_thresholds: Minimum score of each class.

    Returns:
        The class index, score and xyxy box of each detection, by descending score.
    """
    is_candidate = class_scores >= np.array(score_thresholds, np.float32)[:, None]
    # Much faster than a two-dimensional np.nonzero.
    class_indices, anchor_indices = np.divmod(np.flatnonzero(is_candidate), class_scores.shape[1])
    order = np.argsort(-class_scores[class_indices, anchor_indices])[:MAX_CANDIDATES]
    class_indices = class_indices[order]
    anchor_indices = anchor_indices[order]
    scores = class_scores[class_indices, anchor_indices]
    boxes = boxes_xyxy[:, anchor_indices].T
    boxes_xywh = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = np.array(
        cv2.dnn.NMSBoxesBatched(boxes_xywh.tolist(), scores.tolist(), class_indices.tolist(), 0, NMS_IOU_THRESHOLD), int
    )
    return class_indices[kept], scores[kept], boxes[kept]


def detect_in_region(
    model: Model[DetectCard], image: Image, region: Box, threshold_fraction: float = 1
) -> list[Defect]:
    """Return the defects in and around `region` that score at least `threshold_fraction` of their threshold.

    The detector sees `region` at the scale that the whole frame would have.
    """
    card = model.card
    frame = Box.from_image(image)
    scale = compute_detector_scale(image, card.max_pixels)
    region = region.pad(round(CONTEXT_PX / scale)).intersect(frame)
    view = rescale(image[region.slices], scale * card.input_scale)
    all_boxes, all_scores, *_ = model.run(np.ascontiguousarray(view)[None])
    thresholds = [threshold_fraction * threshold for threshold in card.thresholds]
    class_indices, scores, view_boxes = select_detections(all_boxes[0], all_scores[0], thresholds)

    view_to_frame = np.array([region.width / view.shape[1], region.height / view.shape[0]] * 2)
    origin = (region.x0, region.y0) * 2
    frame_boxes = (np.rint(view_boxes * view_to_frame) + origin).clip(0, (frame.x1, frame.y1) * 2).astype(int)
    return [
        Defect(card.labels[index], round(score, 3), Box(*box), card.labels[index] in card.tested_on_real)
        for index, score, box in zip(class_indices.tolist(), scores.tolist(), frame_boxes.tolist(), strict=True)
    ]


def find_defects(
    model: Model[DetectCard], image: Image, plants: Sequence[Plant], indices: Sequence[int], threshold_fraction: float
) -> list[PlantDefects]:
    """Inspect the plants at `indices`. The other `plants` only keep their defects from being assigned to a neighbor."""
    card = model.card
    inspected = [plants[index] for index in indices]
    frame_defects = detect_in_region(model, image, Box.union(plant.box for plant in inspected), threshold_fraction)
    defects_by_index = assign_defects(frame_defects, plants, Box.from_image(image))
    if not card.plant_views:
        return [PlantDefects(defects_by_index.get(index, [])) for index in indices]

    min_close_up_px = card.plant_views.least_speck_plant_px / compute_detector_scale(image, card.max_pixels)
    foliage_box = Box.union(plant.box for plant in plants)
    view_results = inspect_plant_views(model, image, inspected, threshold_fraction)
    results = []
    for index, view_result in zip(indices, view_results, strict=True):
        specks = defects_by_index.get(index, [])
        if not _is_close_up(plants[index], foliage_box, min_close_up_px):
            specks = [speck for speck in specks if speck.score >= card.plant_views.speck_threshold_when_small]
        confident_specks = [speck for speck in specks if speck.score >= card.thresholds[card.labels.index(speck.label)]]
        defects = specks + [defect for defect in view_result.defects if not _duplicates_speck(defect, confident_specks)]
        results.append(replace(view_result, defects=sorted(defects, key=lambda defect: -defect.score)))
    return results


def assign_defects(defects: Sequence[Defect], plants: Sequence[Plant], frame: Box) -> dict[int, list[Defect]]:
    """Group `defects` by index into `plants`. A box that lies on no plant is dirt or a weed, and is dropped."""
    defect_boxes = np.array([defect.box for defect in defects]).reshape(-1, 1, 4)
    plant_boxes = np.array([plant.box for plant in plants]).reshape(-1, 4)
    overlaps: Mask = np.all(
        (defect_boxes[..., :2] < plant_boxes[:, 2:]) & (defect_boxes[..., 2:] > plant_boxes[:, :2]), axis=2
    )
    max_speck_px = MAX_SPECK_FRACTION * frame.long_side
    defects_by_index: dict[int, list[Defect]] = {}
    for defect, is_overlapped in zip(defects, overlaps.tolist(), strict=True):
        candidates = compress(enumerate(plants), is_overlapped)
        coverages = ((plant.compute_coverage(defect.box), index) for index, plant in candidates)
        coverage, plant_index = max(coverages, default=(0, 0))
        min_coverage = MIN_SPECK_COVERAGE if defect.box.long_side <= max_speck_px else MIN_COVERAGE
        if coverage >= min_coverage:
            defects_by_index.setdefault(plant_index, []).append(defect)
    return defects_by_index


def _is_close_up(plant: Plant, foliage_box: Box, min_width_px: float) -> bool:
    """A truncated plant is wider than its box, so a large one counts as being as wide as `foliage_box`."""
    width_px = plant.box.long_side
    if plant.is_truncated and width_px >= MIN_CLOSE_UP_FRACTION * min_width_px:
        width_px = foliage_box.long_side
    return width_px >= min_width_px


def _duplicates_speck(defect: Defect, specks: Sequence[Defect]) -> bool:
    return any(
        speck.label == defect.label and 2 * speck.box.intersect(defect.box).area > defect.box.area for speck in specks
    )
