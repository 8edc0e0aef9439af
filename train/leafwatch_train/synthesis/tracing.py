"""Estimates the leaves, margins and veins of a real plant, so that the simulator can paint symptoms on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Floats, Image, Mask
from leafwatch.resizing import rescale
from leafwatch.simulator.rosette import Rosette
from leafwatch.simulator.symptoms import Canvas
from leafwatch.simulator.texture import generate_noise, linear_ramp

MAX_LEAF_COUNT = 250


@dataclass(frozen=True)
class Cutout:
    image: Image
    mask: Mask

    @property
    def radius_px(self) -> float:
        return int(max(self.mask.shape)) / 2


def create_offset_grid(radius_px: int) -> Sequence[Floats]:
    """Return the x and y offsets of each pixel of a square from its center."""
    offsets = np.arange(-radius_px, radius_px, dtype=np.float32)
    return np.meshgrid(offsets, offsets)


def randomize_pose(rng: Generator, cutout: Cutout, radius_px: int) -> Cutout:
    """Rotate, mirror and elastically deform the plant, and fit it into a square of `2 * radius_px`."""
    scale = 0.94 * radius_px / cutout.radius_px
    image = rescale(cutout.image, scale)
    alpha = rescale(cutout.mask * np.uint8(255), scale)
    deformation_px = radius_px * rng.uniform(0, 0.045)
    x, y = create_offset_grid(radius_px)
    x = x + deformation_px * generate_noise(rng, x.shape, radius_px / 2.5)
    y = y + deformation_px * generate_noise(rng, y.shape, radius_px / 2.5)
    angle = rng.uniform(0, 2 * np.pi)
    mirror_sign = float(rng.choice([-1, 1]))
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    source_x = mirror_sign * (x * cos - y * sin) + alpha.shape[1] / 2
    source_y = x * sin + y * cos + alpha.shape[0] / 2
    return Cutout(
        cv2.remap(image, source_x, source_y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT),
        cv2.remap(alpha, source_x, source_y, cv2.INTER_LINEAR) > 127,
    )


def trace_canvas(rng: Generator, plant: Cutout) -> Canvas:
    """`plant` must be square, with its heart at the center."""
    radius_px = len(plant.mask) // 2
    brightness = plant.image.max(axis=2).astype(np.float32)
    relative_radius = cv2.magnitude(*create_offset_grid(radius_px)) / np.float32(np.sqrt(plant.mask.sum() / np.pi))
    leaf_index = _segment_leaves(rng, plant, relative_radius)
    leaf_areas_px = np.bincount(leaf_index.ravel()).clip(1)
    leaf_mean_radii = np.bincount(leaf_index.ravel(), relative_radius.ravel()) / leaf_areas_px
    age = (leaf_mean_radii * 1.12).clip(0.02, 1).astype(np.float32)[leaf_index]

    smoothed = cv2.GaussianBlur(brightness * plant.mask, (0, 0), max(0.8, radius_px / 130))
    is_margin = _find_leaf_margins(smoothed, leaf_index, plant.mask)
    margin_distance_px = cv2.distanceTransform((~is_margin).view(np.uint8), cv2.DIST_L2, 3)
    margin_distance = margin_distance_px / (radius_px * (0.07 + 0.17 * age))

    kernel_px = radius_px // 30 + 3
    ridges = cv2.morphologyEx(smoothed, cv2.MORPH_TOPHAT, np.ones((kernel_px, kernel_px), np.uint8))
    veins = linear_ramp(ridges, 5, 22) * linear_ramp(margin_distance, 0.1, 0.3)
    axial_noise = 0.85 + 0.2 * generate_noise(rng, leaf_index.shape, radius_px / 5)
    axial_position = (1 - 0.5 * margin_distance).clip(0, 1) * axial_noise
    lit_brightness = np.quantile(brightness[plant.mask][::7], 0.75) + 1
    illumination = np.clip(brightness / lit_brightness, 0, 1.15).astype(np.float32)
    rosette = Rosette(radius_px, leaf_index, age, axial_position, margin_distance, veins, illumination)
    return Canvas(rng, rosette, plant.image.astype(np.float32), plant.mask.copy(), illumination)


def _find_leaf_margins(brightness: Floats, leaf_index: Mask, plant_mask: Mask) -> Mask:
    """Seen from above, a leaf ends where the brightness falls outward, into its shadow on the leaves below."""
    x, y = create_offset_grid(len(plant_mask) // 2)
    gradient_x = cv2.Sobel(brightness, -1, 1, 0)
    gradient_y = cv2.Sobel(brightness, -1, 0, 1)
    outward_term = 0.7 * (gradient_x * x + gradient_y * y) / (cv2.magnitude(x, y) + 1)
    edge_strength = cv2.magnitude(gradient_x, gradient_y) - outward_term
    is_leaf_border = cv2.morphologyEx(leaf_index, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    low_threshold, high_threshold = np.quantile(edge_strength[plant_mask][::7], [0.6, 0.97])
    is_edge = (is_leaf_border & (edge_strength > low_threshold)) | (edge_strength > high_threshold)
    return np.asarray(is_edge | ~plant_mask)


def _segment_leaves(rng: Generator, plant: Cutout, relative_radius: Floats) -> Mask:
    """Number the leaves by watershed. Its seeds are densest at the heart, where the leaves are small."""
    radius_px = len(relative_radius) // 2
    markers = np.where(plant.mask, 0, MAX_LEAF_COUNT + 1).astype(np.int32)
    seeds_xy: list[tuple[int, int]] = []
    spacing_px = radius_px * rng.uniform(0.3, 0.48)
    for pixel_index in rng.choice(np.flatnonzero(plant.mask), MAX_LEAF_COUNT).tolist():
        y, x = divmod(pixel_index, len(relative_radius))
        min_distance_px = spacing_px * (0.35 + 0.65 * relative_radius[y, x])
        if all(math.dist((x, y), seed_xy) > min_distance_px for seed_xy in seeds_xy):
            seeds_xy.append((x, y))
            cv2.circle(markers, (x, y), max(1, radius_px // 22), (len(seeds_xy),), -1)
    blurred = cv2.GaussianBlur(plant.image, (0, 0), max(0.8, radius_px / 90))
    regions = cv2.watershed(np.where(plant.mask[..., None], blurred, 255).astype(np.uint8), markers)
    leaf_index = np.where((regions > 0) & (regions <= MAX_LEAF_COUNT), regions, 0).astype(np.uint8)
    # Plant pixels that the watershed left unassigned go to the nearest leaf.
    _, nearest = cv2.distanceTransformWithLabels(
        (leaf_index == 0).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.asarray(leaf_index[leaf_index > 0][nearest.astype(int) - 1] * plant.mask)
