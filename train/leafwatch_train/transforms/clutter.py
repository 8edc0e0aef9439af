"""Random backgrounds, more varied than the simulator's, so that the models do not depend on one background."""

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Floats, Image, Mask
from leafwatch.simulator.rosette import GrowthHabit, generate_rosette
from leafwatch.simulator.texture import blend_color, generate_noise, linear_ramp, sample_color, to_uint8_image

# Hue, saturation and value ranges, with their probabilities.
OBJECT_COLORS = (
    (((0, 360), (0, 0.1), (0.8, 1.1)), 0.33),  # rafts and trays
    (((0, 360), (0, 0.25), (0.05, 0.7)), 0.32),  # steel, concrete, rubber
    (((-10, 45), (0.25, 1), (0.3, 1)), 0.15),  # crates and wood
    (((0, 360), (0.2, 1), (0.2, 1)), 0.2),
)
OBJECT_SHAPES = ("disk", "hose", "bar", "rectangle")


def draw_clutter(rng: Generator, side_px: int) -> Image:
    shape = (side_px, side_px)
    canvas = np.empty((*shape, 3), np.float32)
    if rng.random() < 0.3:
        _draw_soil(rng, canvas)
    else:
        _draw_equipment(rng, canvas)
    canvas *= 1 + rng.uniform(0, 0.15) * generate_noise(rng, shape, side_px / 3)[..., None]
    return cv2.GaussianBlur(to_uint8_image(canvas), (0, 0), rng.uniform(0.4, 1.0))


def draw_weedy_soil(rng: Generator, side_px: int) -> tuple[Image, Mask]:
    """Return an image of soil and the mask of its weeds, which may be empty."""
    canvas = np.empty((side_px, side_px, 3), np.float32)
    is_weed = _draw_soil(rng, canvas)
    return cv2.GaussianBlur(to_uint8_image(canvas), (0, 0), rng.uniform(0.4, 1.0)), is_weed


def _draw_equipment(rng: Generator, canvas: Floats) -> None:
    shape = canvas.shape[:2]
    canvas[:] = _sample_object_color(rng)
    for _ in range(rng.choice([0, 2, 8, 25, 60])):
        _draw_object_row(rng, canvas)
    if rng.random() < 0.12:
        _draw_color_chart(rng, canvas)
    canvas *= 1 + rng.uniform(0, 0.07) * generate_noise(rng, shape, rng.uniform(1, 12))[..., None]
    if rng.random() < 0.4:
        stain_opacity = linear_ramp(generate_noise(rng, shape, 30) + 0.6 * generate_noise(rng, shape, 4), 0.8, 2.5)
        blend_color(canvas, sample_color(rng, (10, 60), (0.1, 0.5), (0.2, 0.6)), stain_opacity)


def _sample_object_color(rng: Generator) -> Floats:
    index = rng.choice(len(OBJECT_COLORS), p=[probability for _, probability in OBJECT_COLORS])
    return sample_color(rng, *OBJECT_COLORS[index][0])


def _draw_object_row(rng: Generator, canvas: Floats) -> None:
    """Draw one shape once, or repeated along a row or column."""
    side_px = len(canvas)
    color = _sample_object_color(rng).tolist()
    start_xy = rng.uniform(0, side_px, 2)
    size = np.exp(rng.uniform(np.log(4), np.log(side_px / 2), 2))
    angle_deg = rng.choice([0, 0, rng.uniform(0, 90)]) + rng.normal(0, 1.5)
    step_xy = rng.permutation([rng.uniform(1.2, 3), 0]) * size.min()
    shape_name = OBJECT_SHAPES[rng.integers(len(OBJECT_SHAPES))]
    for index in range(rng.choice([1, 1, 4, 12])):
        x, y = (start_xy + index * step_xy).tolist()
        if shape_name == "disk":
            cv2.circle(canvas, (int(x), int(y)), int(size.min() / 2), color, -1)
        elif shape_name == "hose":
            segments = rng.normal(0, 12, 2) + np.cumsum(rng.normal(0, 3, (14, 2)), 0)
            points = np.cumsum(segments, 0) + np.array([x, y])
            cv2.polylines(canvas, [points.astype(np.int32)], False, color, int(rng.integers(1, 5)))
        else:
            sides = (size[0], 4 * size[1] if shape_name == "bar" else size[1])
            cv2.fillConvexPoly(canvas, cv2.boxPoints(((x, y), sides, angle_deg)).astype(np.int32), color)


def _draw_color_chart(rng: Generator, canvas: Floats) -> None:
    """Draw printed squares, as on a label or a color card, so that a green square is not detected as a plant."""
    pitch_px = int(rng.integers(12, len(canvas) // 7 + 13))
    left, top = rng.integers(0, len(canvas) // 2, 2)
    canvas[top : top + 6 * pitch_px, left : left + 4 * pitch_px] = sample_color(rng, (0, 360), (0, 0.1), (0.03, 0.3))
    patch_px = 3 * pitch_px // 4
    for row, column in np.ndindex(6, 4):
        x = left + column * pitch_px + pitch_px // 8
        y = top + row * pitch_px + pitch_px // 8
        canvas[y : y + patch_px, x : x + patch_px] = sample_color(rng, (0, 360), (0, 0.9), (0.25, 0.95))


def _draw_soil(rng: Generator, canvas: Floats) -> Mask:
    """Draw soil with stones, cracks and weeds, and return the weeds' mask."""
    shape = canvas.shape[:2]
    is_weed = np.zeros(shape, bool)
    canvas[:] = sample_color(rng, (-30, 45), (0.05, 0.4), (0.22, 0.62))
    for _ in range(rng.integers(0, 60)):
        stone = (rng.uniform(0, shape[0], 2).tolist(), (rng.exponential(6, 2) + 2).tolist(), rng.uniform(0, 180))
        cv2.ellipse(canvas, stone, sample_color(rng, (0, 50), (0, 0.35), (0.3, 0.8)).tolist(), -1)
    roughness = sum(rng.uniform(0.03, 0.14) * generate_noise(rng, shape, scale_px) for scale_px in (1.5, 4, 12, 40))
    crack_field = generate_noise(rng, shape, rng.uniform(20, 60)) + 0.15 * generate_noise(rng, shape, 5)
    cracks = linear_ramp(np.abs(crack_field), 0.07, 0)
    canvas *= ((1 + roughness) * (1 - rng.uniform(0, 0.8) * cracks))[..., None]
    for _ in range(rng.choice([0, 5, 14, 30])):
        radius_px = int(rng.integers(10, shape[0] // 5))
        habit = GrowthHabit(int(rng.integers(4, 22)), rng.uniform(0.04, 0.2), rng.uniform(0, 0.5))
        weed = generate_rosette(rng, radius_px, habit)
        top, left = rng.integers(0, shape[0] - 2 * radius_px, 2)
        colors = sample_color(rng, (105, 160), (0.2, 0.6), (0.25, 0.55)) * weed.shading[..., None]
        window = np.s_[top : top + 2 * radius_px, left : left + 2 * radius_px]
        blend_color(canvas[window], colors, (weed.leaf_index > 0).astype(np.float32))
        is_weed[window] |= weed.leaf_index > 0
    return is_weed
