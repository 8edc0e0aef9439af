"""One plant with its training targets, and how it is cut from an annotated image."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.resizing import resize
from leafwatch.simulator.plant import Condition, Sprite
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES
from leafwatch_train.synthesis.catalog import AnnotatedImage, PlantLabel

SYMPTOM_LABELS = (*DEFECTS, "necrosis")
HEALTHY_LABEL = "healthy"
NUTRIENT_LABELS = (HEALTHY_LABEL, *DEFICIENCIES)
SYMPTOM_BITS = {label: 1 << index for index, label in enumerate(SYMPTOM_LABELS)}
FOREIGN_BIT = 1 << len(SYMPTOM_LABELS)  # abnormal, but not a symptom
UNKNOWN = -1

CONTEXT_FRACTION = 0.4  # of the plant's longer side, kept on each side of it
MAX_PLANT_PX = 330
MIN_PLANT_AREA_PX = 250
# Hue angles in CIELAB, in degrees. Healthy green lettuce lies at 112 to 135.
MAX_BROWN_HUE = 94
MAX_YELLOW_HUE = 108
DARK_SPOT_FRACTION = 0.7  # of the plant's median lightness
MIN_REGION_FRACTION = 0.004
HEART_RADIUS_FRACTION = 0.55


@dataclass(frozen=True)
class Specimen(Sprite):
    symptom_map: Mask  # for each pixel, a union of SYMPTOM_BITS and FOREIGN_BIT
    targets: Floats  # the probability of any symptom, then of each of SYMPTOM_LABELS; or UNKNOWN
    nutrient_index: int = 0  # into NUTRIENT_LABELS, or UNKNOWN
    is_lettuce: bool = True
    has_exact_map: bool = True
    has_background: bool = False

    @cached_property
    def hull_xy(self) -> Floats:
        contours, _ = cv2.findContours(self.mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        return np.asarray(cv2.convexHull(np.concatenate(contours))).reshape(-1, 2).astype(np.float32)

    def resize_to(self, width: int, height: int, quarter_turns: int = 0) -> Specimen:
        """Return a resized and rotated copy without labeled boxes."""
        layers = (
            resize(self.image, width, height),
            resize(self.mask * np.uint8(255), width, height) > 127,
            cv2.resize(self.symptom_map, (width, height), interpolation=cv2.INTER_NEAREST_EXACT),
        )
        image, mask, symptom_map = (np.ascontiguousarray(np.rot90(layer, quarter_turns)) for layer in layers)
        return replace(self, image=image, mask=mask, symptom_map=symptom_map, labeled_boxes=())

    def resize_randomly(self, rng: Generator, radius_px: float) -> Specimen:
        width, height = (max(4, round(2 * radius_px * rng.uniform(0.88, 1.12))) for _ in range(2))
        return self.resize_to(width, height, int(rng.integers(4)))

    def limit_size(self, max_side_px: float) -> Specimen:
        rows, columns = self.mask.shape
        scale = max_side_px / max(rows, columns)
        return self.resize_to(max(4, round(columns * scale)), max(4, round(rows * scale))) if scale < 1 else self

    def crop_to_plant(self) -> Specimen:
        window = Box.from_mask(self.mask).slices
        return replace(self, image=self.image[window], mask=self.mask[window], symptom_map=self.symptom_map[window])

    def with_targets(self, targets: Floats) -> Specimen:
        """Return a copy with these targets, and with the regions that its colors suggest for them."""
        present = [label for label, target in zip(SYMPTOM_LABELS, targets[1:], strict=True) if target > 0.5]
        return replace(self, targets=targets, symptom_map=estimate_symptom_map(self.image, self.mask, present))


def create_targets(any_symptom: float, by_label: Mapping[str, float], default: float) -> Floats:
    return np.array([any_symptom, *(by_label.get(label, default) for label in SYMPTOM_LABELS)], np.float32)


def create_non_lettuce_specimen(image: Image, mask: Mask, has_background: bool) -> Specimen:
    """Return a specimen whose symptom and nutrient targets are all unknown."""
    return Specimen(
        Condition(),
        image,
        mask,
        labeled_boxes=(),
        symptom_map=np.zeros(mask.shape, np.uint8),
        targets=create_targets(UNKNOWN, {}, UNKNOWN),
        nutrient_index=UNKNOWN,
        is_lettuce=False,
        has_exact_map=False,
        has_background=has_background,
    )


def encode_label(label: PlantLabel) -> Floats:
    if label.health == "unclear":
        return create_targets(UNKNOWN, {}, UNKNOWN)
    by_label = {"wilting": 0, "tipburn": 0} | dict.fromkeys(label.symptoms, 1)
    return create_targets(label.health == "symptomatic", by_label, 0 if label.lists_all_symptoms else UNKNOWN)


def cut_specimens(annotated: AnnotatedImage, is_lettuce: bool) -> Iterator[Specimen]:
    """Yield each plant with its surroundings, at most `MAX_PLANT_PX` wide."""
    for instance_id, label in enumerate(annotated.plants, start=1):
        mask = annotated.instances == instance_id
        if np.count_nonzero(mask) < MIN_PLANT_AREA_PX:
            continue
        box = Box.from_mask(mask)
        plant_px = box.long_side
        window = box.pad(round(CONTEXT_FRACTION * plant_px)).intersect(Box.from_image(mask))
        lesions = np.zeros_like(mask) if annotated.lesions is None else annotated.lesions
        specimen = Specimen(
            Condition(),
            annotated.image[window.slices].copy(),
            mask[window.slices].copy(),
            labeled_boxes=(),
            symptom_map=lesions[window.slices] * np.uint8(SYMPTOM_BITS["necrosis"]),
            targets=encode_label(label),
            # Real tipburn may resemble the calcium pattern. No other real plant shows a nutrient-specific pattern.
            nutrient_index=UNKNOWN if "tipburn" in label.symptoms else 0,
            is_lettuce=is_lettuce,
            has_exact_map=label.health == "healthy" or annotated.lesions is not None,
            has_background=True,
        ).limit_size(window.long_side * MAX_PLANT_PX / plant_px)
        yield specimen if specimen.has_exact_map else specimen.with_targets(specimen.targets)


def estimate_symptom_map(image: Image, mask: Mask, labels: list[str]) -> Mask:
    """Estimate from the hue of the tissue where the symptoms `labels` are. The result is model-labeled."""
    symptom_map = np.zeros(mask.shape, np.uint8)
    if not labels:
        return symptom_map
    lab = cv2.cvtColor(cv2.GaussianBlur(image, (0, 0), 0.8), cv2.COLOR_RGB2LAB).astype(np.float32)
    lightness = lab[..., 0]
    redness = lab[..., 1] - 128
    yellowness = lab[..., 2] - 128
    hue = np.degrees(np.arctan2(yellowness, redness))
    is_colored = mask & (yellowness > 3)
    if not is_colored.any():
        return symptom_map
    is_brown = is_colored & (hue <= max(MAX_BROWN_HUE, float(np.quantile(hue[is_colored], MIN_REGION_FRACTION))))
    is_brown |= is_colored & (redness > -4) & (lightness < DARK_SPOT_FRACTION * np.median(lightness[mask]))
    is_light = is_colored & ~is_brown & (lightness >= np.quantile(lightness[mask], 0.25))
    is_yellow = is_light & (hue <= max(MAX_YELLOW_HUE, float(np.quantile(hue[is_colored], 0.25))))
    box = Box.from_mask(mask)
    rows, columns = np.indices(mask.shape)
    radius = 2 * np.hypot((columns - box.center.x) / box.width, (rows - box.center.y) / box.height)
    is_heart = is_colored & (radius < HEART_RADIUS_FRACTION)
    heart_hue_limit = max(MAX_BROWN_HUE, float(np.quantile(hue[is_heart], 0.04))) if is_heart.any() else 0
    regions = {"necrosis": is_brown, "yellow": is_yellow, "tipburn": is_heart & (hue <= heart_hue_limit)}
    for label in labels:
        symptom_map[regions.get(label, mask)] |= SYMPTOM_BITS[label]
    return symptom_map
