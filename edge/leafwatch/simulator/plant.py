"""Renders one plant as a masked sprite."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Floats, Image, Mask
from leafwatch.simulator.rosette import GrowthHabit, Rosette, generate_rosette
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES, Canvas, LabeledBox
from leafwatch.simulator.texture import blend_color, generate_noise, linear_ramp, sample_color, to_uint8_image

Cultivar = Literal["green", "red"]

RED_CULTIVAR_PROBABILITY = 0.3
DEFICIENCY_PROBABILITY = 0.45  # among affected plants; the others have one or two defects
VEIN_RGB = np.array([205, 225, 160], np.float32)


@dataclass(frozen=True)
class Condition:
    cultivar: Cultivar = "green"
    deficiency: str | None = None
    defects: tuple[str, ...] = ()

    @classmethod
    def sample(cls, rng: Generator, sick_share: float) -> Condition:
        """`sick_share` is the probability that the plant has a deficiency or defects."""
        cultivar: Cultivar = "red" if rng.random() < RED_CULTIVAR_PROBABILITY else "green"
        if rng.random() >= sick_share:
            return cls(cultivar)
        if rng.random() < DEFICIENCY_PROBABILITY:
            return cls(cultivar, deficiency=str(rng.choice(list(DEFICIENCIES))))
        defect_count = rng.integers(1, 3)
        defects = rng.choice(list(DEFECTS), defect_count, replace=False)
        return cls(cultivar, defects=tuple(map(str, defects)))


@dataclass(frozen=True)
class Sprite:
    condition: Condition
    image: Image
    mask: Mask
    labeled_boxes: tuple[LabeledBox, ...]


def draw_plant(rng: Generator, radius_px: int, condition: Condition) -> Sprite:
    """Draw a plant in a square sprite of side `2 * radius_px`."""
    canvas = draw_healthy_plant(rng, radius_px, condition.cultivar)
    paint_symptoms(canvas, condition)
    return Sprite(condition, apply_lens_blur(to_uint8_image(canvas.color)), canvas.mask, tuple(canvas.labeled_boxes))


def draw_healthy_plant(rng: Generator, radius_px: int, cultivar: Cultivar) -> Canvas:
    rosette = generate_rosette(rng, radius_px, GrowthHabit.sample(rng, radius_px))
    texture = rng.uniform(0.02, 0.07) * generate_noise(rng, rosette.shading.shape, radius_px / 35)
    illumination = rosette.shading * (1 + texture)
    color = _sample_albedo(rng, rosette, cultivar) * illumination[..., None]
    return Canvas(rng, rosette, color, rosette.leaf_index > 0, illumination)


def paint_symptoms(canvas: Canvas, condition: Condition) -> None:
    if condition.deficiency:
        DEFICIENCIES[condition.deficiency](canvas)
    for defect in condition.defects:
        DEFECTS[defect](canvas)


def apply_lens_blur(image: Image) -> Image:
    return cv2.GaussianBlur(image, (3, 3), 0.6)


def _sample_albedo(rng: Generator, rosette: Rosette, cultivar: Cultivar) -> Floats:
    """Return the RGB color of each pixel before shading."""
    hue = rng.uniform(72, 118)
    saturation = rng.uniform(0.45, 0.88)
    value = rng.uniform(0.45, 0.85)
    outer_color = sample_color(rng, (hue, hue + 6), (saturation, saturation), (value, value))
    heart_color = sample_color(rng, (hue - 8, hue), (saturation, saturation + 0.1), (value + 0.03, value + 0.15))
    albedo = np.empty((*rosette.age.shape, 3), np.float32)
    albedo[:] = heart_color
    blend_color(albedo, outer_color, rosette.age)
    if cultivar == "red":
        # The red pigment forms only in tissue exposed to light, so the leaf bases stay green.
        tip_weight = linear_ramp(rosette.axial_position, rng.uniform(-0.4, 0.45), 0.7)
        age_weight = linear_ramp(rosette.age, rng.uniform(-1.5, 0.1), 0.3)
        pigment_color = sample_color(rng, (-25, 16), (0.45, 0.85), (0.28, 0.6))
        blend_color(albedo, pigment_color, rng.uniform(0.8, 1) * (tip_weight * age_weight))
    blend_color(albedo, VEIN_RGB, rng.uniform(0.1, 0.45) * rosette.vein)
    return albedo
