"""Regions that a segmenter may misclassify as a plant. They train the non-lettuce outputs."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Image, Mask
from leafwatch.simulator.texture import generate_noise
from leafwatch.vision.components import find_connected_components
from leafwatch_train.synthesis import distractors
from leafwatch_train.synthesis.specimen import CONTEXT_FRACTION, Specimen, create_non_lettuce_specimen
from leafwatch_train.transforms.clutter import draw_weedy_soil
from leafwatch_train.transforms.sampling import choose_item, choose_weighted

KIND_WEIGHTS = {"weed": 0.35, "stain": 0.22, "hole": 0.15, "background": 0.28}
MIN_AREA_PX = 400
CLOSING_PX = 7


def create_non_plant(rng: Generator, backgrounds: Sequence[Image], holes: Sequence[Image]) -> Specimen:
    """`holes` are patches of `distractors.cut_empty_holes`."""
    kind = choose_weighted(rng, KIND_WEIGHTS)
    image = choose_item(rng, backgrounds).copy()
    if kind == "weed":
        image, mask = draw_weedy_soil(rng, len(image))
    elif kind == "stain":
        image, mask = distractors.add_stains(rng, image)
    else:
        radius_px = rng.uniform(15, 35) if kind == "hole" else rng.uniform(15, 70)
        mask = _draw_blob(rng, len(image), radius_px)
        if kind == "hole" and holes and rng.random() < 0.7:
            distractors.paste_hole(rng, image, radius_px, choose_item(rng, holes))
        elif kind == "hole":
            center_xy = (len(image) / 2, len(image) / 2)
            distractors.draw_holes(rng, image, [center_xy], radius_px)
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((CLOSING_PX, CLOSING_PX), np.uint8))
    regions = find_connected_components(closed, MIN_AREA_PX)
    if not regions:
        return create_non_plant(rng, backgrounds, holes)
    region = choose_item(rng, regions)
    mask = np.zeros(mask.shape, bool)
    mask[region.box.slices] = region.mask
    margin_px = round(CONTEXT_FRACTION * region.box.long_side)
    window = region.box.pad(margin_px).intersect(Box.from_image(mask)).slices
    return create_non_lettuce_specimen(image[window].copy(), mask[window].copy(), has_background=True)


def _draw_blob(rng: Generator, side_px: int, radius_px: float) -> Mask:
    distance_px = np.hypot(*(np.indices((side_px, side_px)) - side_px / 2))
    noise = generate_noise(rng, distance_px.shape, radius_px).clip(-2, 2)
    return np.asarray(distance_px < radius_px * (1 + 0.2 * noise))
