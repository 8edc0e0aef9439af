"""Composites plants onto a belt or a raft, and records the ground truth of each."""

from dataclasses import dataclass, replace
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Image, Mask
from leafwatch.simulator.plant import Condition, Sprite, apply_lens_blur, draw_plant
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch.simulator.texture import generate_noise, sample_color, to_uint8_image

Layout = Literal["head", "belt", "raft"]

FRAME_SIZE = (1292, 964)  # width, height
GRID_SIZES = {"head": (1, 1), "belt": (2, 1), "raft": (4, 3)}  # columns, rows

# Intervals of hue in degrees, saturation and value.
BLUE_BELT_HSV = ((200, 225), (0.5, 0.8), (0.4, 0.7))
DARK_BELT_HSV = ((0, 360), (0, 0.15), (0.26, 0.36))
WHITE_HSV = ((0, 360), (0.02, 0.08), (0.75, 0.92))
WHITE_BELT_PROBABILITY = 0.25


@dataclass(frozen=True)
class PlantGroundTruth:
    condition: Condition
    box: Box
    labeled_boxes: tuple[LabeledBox, ...]

    def translate(self, dx: int, dy: int) -> PlantGroundTruth:
        labeled_boxes = tuple(replace(labeled, box=labeled.box.translate(dx, dy)) for labeled in self.labeled_boxes)
        return PlantGroundTruth(self.condition, self.box.translate(dx, dy), labeled_boxes)


@dataclass
class Scene:
    image: Image
    instances: Mask  # 0 is background, n is plants[n - 1]
    plants: list[PlantGroundTruth]

    @classmethod
    def from_background(cls, background: Image) -> Scene:
        return cls(background.copy(), np.zeros(background.shape[:2], np.uint8), [])

    def add_plant(self, sprite: Sprite, center_x: int, center_y: int, shadow: float = 0.4) -> None:
        """Composite `sprite` over the image, with a `shadow` of 0 to 1. Its ground truth boxes are not clipped."""
        sprite_height, sprite_width = sprite.mask.shape
        left = center_x - sprite_width // 2
        top = center_y - sprite_height // 2
        target = Box.from_image(sprite.image).translate(left, top).intersect(Box.from_image(self.image))
        if not target.area:
            return
        sprite_window = target.translate(-left, -top).slices
        coverage = sprite.mask[sprite_window].astype(np.float32)
        shadow_px = max(3, sprite_height // 16)
        shading = 1 - shadow * cv2.blur(coverage, (shadow_px, shadow_px))
        background = cv2.multiply(self.image[target.slices], cv2.merge([shading] * 3), dtype=cv2.CV_8U)
        alpha = apply_lens_blur(coverage) * coverage
        self.image[target.slices] = cv2.blendLinear(sprite.image[sprite_window], background, alpha, 1 - alpha)
        ground_truth = PlantGroundTruth(sprite.condition, Box.from_mask(sprite.mask), sprite.labeled_boxes)
        self.plants.append(ground_truth.translate(left, top))
        self.instances[target.slices][sprite.mask[sprite_window]] = len(self.plants)


def draw_background(rng: Generator, layout: Layout, size: tuple[int, int]) -> Image:
    """Draw a white raft, or a blue, dark or white belt, with a seam at its left edge. `size` is (width, height)."""
    if layout == "raft" or rng.random() < WHITE_BELT_PROBABILITY:
        color = sample_color(rng, *WHITE_HSV)
    else:
        color = sample_color(rng, *(BLUE_BELT_HSV, DARK_BELT_HSV)[rng.integers(2)])
    width, height = size
    shape = (height, width)
    texture = 1 + 0.02 * generate_noise(rng, shape, 120) + 0.015 * generate_noise(rng, shape, 3)
    sensor_noise = rng.integers(-2, 3, (*shape, 3), np.int8)
    background = to_uint8_image(color * texture[..., None] + sensor_noise)
    cv2.line(background, (1, 0), (1, height), (0.6 * color).tolist(), 3)
    return background


def draw_scene(
    seed: int, layout: Layout = "head", index: int = 0, sick_share: float = 0.5, size: tuple[int, int] = FRAME_SIZE
) -> Scene:
    """Draw scene number `index` of `seed`. Belt and raft scenes of one seed share a background, so they tile.

    Args:
        sick_share: Probability that a plant has a deficiency or defects.
        size: Width and height in pixels.
    """
    rng = np.random.default_rng([seed, index])
    background_rng = rng if layout == "head" else np.random.default_rng(seed)
    scene = Scene.from_background(draw_background(background_rng, layout, size))
    column_count, row_count = GRID_SIZES[layout]
    cell_width = size[0] / column_count
    cell_height = size[1] / row_count
    for column, row in np.ndindex(column_count, row_count):
        radius_px = round(min(cell_width, cell_height) * rng.uniform(0.36, 0.48))
        x = (column + 0.5) * cell_width + rng.uniform(-0.5, 0.5) * (cell_width / 2 - radius_px)
        y = (row + 0.5) * cell_height + rng.uniform(-0.5, 0.5) * (cell_height / 2 - radius_px)
        sprite = draw_plant(rng, radius_px, Condition.sample(rng, sick_share))
        scene.add_plant(sprite, round(x), round(y))
    return scene
