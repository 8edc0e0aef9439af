"""The geometry of a plant seen from above: which leaf is visible at each pixel, and which part of that leaf."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Mask
from leafwatch.simulator.texture import generate_noise, linear_ramp

GOLDEN_ANGLE_RAD = math.radians(137.5)
OUTLINE_STEPS = 720


@dataclass(frozen=True)
class GrowthHabit:
    leaf_count: int
    half_width_ratio: float  # half a leaf's width, divided by its length
    frill: float  # 0 is butterhead, 1 is lollo

    @classmethod
    def sample(cls, rng: Generator, radius_px: int) -> GrowthHabit:
        seedling_probability = 0.4 if radius_px < 90 else 0.12
        if rng.random() < seedling_probability:
            return cls(int(rng.integers(5, 11)), rng.uniform(0.2, 0.36), rng.uniform(0, 1))
        frill = rng.uniform(0, 1)
        return cls(int(rng.integers(16, 26) + 22 * frill), rng.uniform(0.33, 0.5), frill)


@dataclass(frozen=True)
class Rosette:
    """Per-pixel maps of side `2 * radius_px`, centered on the plant's heart."""

    radius_px: int
    leaf_index: Mask  # 0 is background, 1 is the oldest leaf
    age: Floats  # 1 on the oldest leaf, near 0 at the heart
    axial_position: Floats  # 0 at a leaf's base, 1 at its tip
    margin_distance: Floats  # 0 on a leaf's margin, about 1 at its center
    vein: Floats  # 1 on the midrib, 0 between the veins
    shading: Floats  # brightness factor


def generate_rosette(rng: Generator, radius_px: int, habit: GrowthHabit) -> Rosette:
    shape = (2 * radius_px, 2 * radius_px)
    rosette = Rosette(
        radius_px,
        leaf_index=np.zeros(shape, np.uint8),
        age=np.zeros(shape, np.float32),
        axial_position=np.zeros(shape, np.float32),
        margin_distance=np.zeros(shape, np.float32),
        vein=np.zeros(shape, np.float32),
        shading=np.ones(shape, np.float32),
    )
    # Noise in the coordinates ruffles every leaf.
    ruffle_px = radius_px * (0.004 + 0.011 * habit.frill)
    grain_px = radius_px * rng.uniform(0.035, 0.08)
    rows, columns = np.indices(shape, dtype=np.float32) - radius_px
    xs = columns + ruffle_px * generate_noise(rng, shape, grain_px)
    ys = rows + ruffle_px * generate_noise(rng, shape, grain_px)
    heading_rad = rng.uniform(0, math.tau)
    for index in range(habit.leaf_count):
        heading_rad += GOLDEN_ANGLE_RAD + rng.normal(0, 0.15)
        _add_leaf(rng, rosette, habit, index, heading_rad, xs, ys)
    return rosette


def _sample_outline(rng: Generator, frill: float) -> tuple[Floats, Floats]:
    """Return the blade's relative radius and its pleat wave, both indexed by the angle around the blade."""
    angles = np.linspace(0, math.tau, OUTLINE_STEPS + 1)

    def sample_wave(min_cycles: int, max_cycles: int) -> Floats:
        cycle_count = rng.integers(min_cycles, max_cycles)
        return np.sin(cycle_count * angles + 1.5 * np.sin(3 * angles + rng.uniform(0, 7)))

    pleats = sample_wave(9, 17)
    lobes = sample_wave(3, 6)
    serration = np.abs(sample_wave(14, 26)) - 0.6
    radii = 1 + 0.04 * lobes + (0.015 + 0.06 * frill) * pleats + 0.06 * frill * serration
    return radii.astype(np.float32), pleats.astype(np.float32)


def _add_leaf(
    rng: Generator, rosette: Rosette, habit: GrowthHabit, index: int, heading_rad: float, xs: Floats, ys: Floats
) -> None:
    """Draw one leaf over the older ones. `xs` and `ys` are each pixel's coordinates relative to the heart."""
    age = 1 - index / habit.leaf_count
    radius_px = rosette.radius_px
    length_px = radius_px * 0.9 * (0.12 + 0.88 * age**0.85) * rng.uniform(0.86, 1)
    cos = math.cos(heading_rad)
    sin = math.sin(heading_rad)
    center_x = round(radius_px + 0.52 * length_px * cos)
    center_y = round(radius_px + 0.52 * length_px * sin)
    bounds = Box(center_x, center_y, center_x, center_y).pad(round(0.68 * length_px) + 2)
    window = bounds.intersect(Box.from_image(xs)).slices

    # Leaf coordinates, in leaf lengths: along the curved midrib, and perpendicular to it.
    axial = (xs[window] * cos + ys[window] * sin) / length_px
    lateral = (ys[window] * cos - xs[window] * sin) / length_px - rng.normal(0, 0.08) * axial * axial
    taper = np.clip(0.4 + 0.9 * axial, 0.25, 1.1)
    center_distance, angle = cv2.cartToPolar((axial - 0.48) / 0.54, lateral / (habit.half_width_ratio * taper))
    angle_index = (angle * (OUTLINE_STEPS / math.tau)).astype(np.intp)
    outline_radii, pleats = _sample_outline(rng, habit.frill)
    margin_distance = outline_radii[angle_index] - center_distance
    is_inside = margin_distance > 0

    shadow_px = max(3, round(radius_px * 0.07))
    shadow = cv2.blur(is_inside.astype(np.float32), (shadow_px, shadow_px))
    rosette.shading[window] *= 1 - rng.uniform(0.45, 0.95) * shadow

    midrib_distance = np.abs(lateral)
    midrib = linear_ramp(midrib_distance / np.clip(1.1 - axial, 0.1, 1), 0.04, 0.005)
    vein_phase = axial - 1.3 * midrib_distance + 0.9 * midrib_distance * midrib_distance
    side_veins = linear_ramp(np.sin(vein_phase * rng.uniform(34, 50)), 0.85, 1)
    vein = np.maximum(midrib, 0.55 * side_veins * linear_ramp(margin_distance, 0, 0.3))

    pleat_shading = (0.06 + 0.13 * habit.frill) * pleats[angle_index] * linear_ramp(margin_distance, 0.55, 0)
    shading = 0.62 + 0.36 * axial + rng.normal(0, 0.3) * lateral + pleat_shading
    margin_highlight = 0.12 * linear_ramp(margin_distance, 0.12, 0)
    shading = (shading + margin_highlight) * rng.uniform(0.9, 1.08)

    for target_map, values in (
        (rosette.leaf_index, np.uint8(index + 1)),
        (rosette.age, np.float32(age)),
        (rosette.axial_position, axial),
        (rosette.margin_distance, margin_distance),
        (rosette.vein, vein),
        (rosette.shading, shading),
    ):
        np.copyto(target_map[window], values, where=is_inside)
