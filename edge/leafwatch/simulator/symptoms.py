"""Paints deficiencies and defects onto a plant.

Calcium, magnesium and the four leaf defects follow the descriptions in the two lettuce papers (see docs/models.md).
Potassium follows the usual horticultural description: scorched, spotted margins on old leaves.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Mask
from leafwatch.simulator.rosette import Rosette
from leafwatch.simulator.texture import blend_color, generate_noise, linear_ramp, sample_color

TIPBURN_BOX_MARGIN_PX = 9  # annotations of real tipburn have about this margin
FAR_SPOT_DISTANCE = 9  # in spot radii; beyond every painter's ramp


@dataclass(frozen=True)
class LabeledBox:
    label: str
    box: Box


@dataclass
class Canvas:
    """A plant being painted, with the ground truth boxes of its defects so far."""

    rng: Generator
    rosette: Rosette
    color: Floats
    mask: Mask
    illumination: Floats  # multiplies painted colors, so that they follow the leaf's shading
    labeled_boxes: list[LabeledBox] = field(default_factory=list)
    selected_leaves: set[int] = field(default_factory=set)

    def sample_noise(self, grain: float) -> Floats:
        """Return smooth noise whose feature size is `grain` times the plant's radius."""
        return generate_noise(self.rng, self.mask.shape, grain * self.rosette.radius_px)

    def paint(self, color: Floats, strength: Floats) -> None:
        """Blend in the RGB `color`, with a per-pixel `strength` from 0 to 1."""
        window = Box.from_mask(strength > 0).slices
        blend_color(self.color[window], color * self.illumination[window][..., None], strength[window])

    def add_labeled_box(self, label: str, region: Mask, margin_px: int = 0) -> None:
        """Record the bounding box of `region`, unless it is empty."""
        if region.any():
            self.labeled_boxes.append(LabeledBox(label, Box.from_mask(region).pad(margin_px)))

    def select_leaf(self) -> Mask:
        """Choose a well-exposed leaf that was not chosen before, and return its largest visible component."""
        visible_areas = np.bincount(self.rosette.leaf_index.ravel())
        visible_areas[[0, *self.selected_leaves]] = 0
        leaf_index = int(self.rng.choice(np.flatnonzero(visible_areas >= 0.55 * visible_areas.max())))
        self.selected_leaves.add(leaf_index)
        leaf_mask = (self.rosette.leaf_index == leaf_index).astype(np.uint8)
        _, components, stats, _ = cv2.connectedComponentsWithStats(leaf_mask)
        return np.asarray(components == 1 + stats[1:, cv2.CC_STAT_AREA].argmax())

    def sample_spot(self, candidates: Mask, size_px: float, stretch: float = 1.0) -> Floats:
        """Return the distance map of an irregular ellipse: 0 at its center, 1 on its outline.

        Args:
            candidates: The center is a random pixel of this mask.
            size_px: Mean radius.
            stretch: Multiplies the major axis and divides the minor axis.
        """
        row, column = divmod(int(self.rng.choice(np.flatnonzero(candidates))), candidates.shape[1])
        bounds = Box(column, row, column, row).pad(int(3 * size_px * stretch) + 2)
        window = bounds.intersect(Box.from_image(candidates)).slices
        rows, columns = np.mgrid[window]
        dx = columns - column
        dy = rows - row
        angle_rad = self.rng.uniform(0, np.pi)
        major = (dx * math.cos(angle_rad) - dy * math.sin(angle_rad)) / size_px
        minor = (dx * math.sin(angle_rad) + dy * math.cos(angle_rad)) / size_px
        irregularity = np.exp(0.16 * generate_noise(self.rng, dx.shape, size_px * 0.6))
        distance = np.full(candidates.shape, FAR_SPOT_DISTANCE, np.float32)
        distance[window] = np.hypot(major / stretch, minor * stretch) * irregularity
        return distance

    def sample_yellow(self) -> Floats:
        return sample_color(self.rng, (46, 57), (0.55, 0.85), (0.8, 0.97))

    def sample_brown(self) -> Floats:
        return sample_color(self.rng, (20, 36), (0.5, 0.8), (0.25, 0.55))


def _find_interior(leaf_mask: Mask) -> Mask:
    edge_distance = cv2.distanceTransform(leaf_mask.astype(np.uint8), cv2.DIST_L2, 3)
    return np.asarray(edge_distance >= 0.75 * edge_distance.max())


def _paint_potassium_deficiency(canvas: Canvas) -> None:
    rosette = canvas.rosette
    depth = canvas.rng.uniform(0.1, 0.2)
    old_leaf_weight = linear_ramp(rosette.age, 0.3, 0.5) * linear_ramp(rosette.axial_position, 0.3, 0.55)
    margin_distance = rosette.margin_distance + 0.035 * canvas.sample_noise(0.06)
    canvas.paint(canvas.sample_yellow(), 0.8 * old_leaf_weight * linear_ramp(margin_distance, 2 * depth, depth))
    spots = linear_ramp(canvas.sample_noise(0.028), 1.0, 1.4) * linear_ramp(margin_distance, 0.6, 0.3)
    scorch = linear_ramp(margin_distance, depth, 0.6 * depth)
    scorch_color = sample_color(canvas.rng, (24, 36), (0.55, 0.8), (0.42, 0.62))
    canvas.paint(scorch_color, old_leaf_weight * np.maximum(scorch, spots))


def _paint_calcium_deficiency(canvas: Canvas) -> None:
    rosette = canvas.rosette
    max_age = max(canvas.rng.uniform(0.24, 0.4), rosette.age[canvas.mask].min() + 0.11)
    heart_mask = (rosette.age < max_age) & canvas.mask
    depth = canvas.rng.uniform(0.25, 0.5)
    margin_distance = rosette.margin_distance + 0.1 * canvas.sample_noise(0.04)
    strength = heart_mask * linear_ramp(margin_distance, depth, 0.6 * depth)
    canvas.paint(sample_color(canvas.rng, (20, 36), (0.45, 0.8), (0.14, 0.42)), strength)
    canvas.add_labeled_box("tipburn", strength > 0.5)


def _paint_magnesium_deficiency(canvas: Canvas) -> None:
    rosette = canvas.rosette
    old_leaf_weight = linear_ramp(rosette.age, canvas.rng.uniform(0.2, 0.45), 0.6)
    margin_distance = rosette.margin_distance + 0.12 * canvas.sample_noise(0.05)
    margin_weight = linear_ramp(margin_distance, canvas.rng.uniform(0.8, 1.4), 0.35)
    vein_weight = np.clip(2.2 * cv2.GaussianBlur(rosette.vein, (0, 0), 0.4 + rosette.radius_px / 130), 0, 1)
    color = canvas.sample_yellow()
    canvas.paint(color, canvas.rng.uniform(0.8, 1) * old_leaf_weight * margin_weight * (1 - vein_weight))


def _paint_decay(canvas: Canvas) -> None:
    interior = _find_interior(canvas.select_leaf())
    distance = canvas.sample_spot(interior, canvas.rosette.radius_px * canvas.rng.uniform(0.09, 0.2))
    canvas.paint(canvas.sample_brown(), 0.8 * linear_ramp(distance, 1.2, 0.95))
    canvas.paint(sample_color(canvas.rng, (20, 50), (0.3, 0.7), (0.08, 0.22)), linear_ramp(distance, 1.0, 0.7))
    canvas.add_labeled_box("decayed", (distance < 1.1) & canvas.mask)


def _paint_hole(canvas: Canvas) -> None:
    size_px = canvas.rosette.radius_px * canvas.rng.uniform(0.05, 0.09)
    interior = _find_interior(canvas.select_leaf())
    distance = canvas.sample_spot(interior, size_px, stretch=canvas.rng.uniform(1, 2))
    canvas.paint(sample_color(canvas.rng, (38, 55), (0.25, 0.5), (0.7, 0.9)), linear_ramp(distance, 1.3, 1.1))
    canvas.add_labeled_box("broken", (distance < 1.25) & canvas.mask)
    canvas.mask &= distance >= 1


def _paint_yellow_leaf(canvas: Canvas) -> None:
    leaf_mask = canvas.select_leaf()
    canvas.paint(canvas.sample_yellow(), leaf_mask * np.clip(0.92 + 0.06 * canvas.sample_noise(0.15), 0, 1))
    canvas.add_labeled_box("yellow", leaf_mask)


def _paint_wilted_leaf(canvas: Canvas) -> None:
    leaf_mask = canvas.select_leaf()
    canvas.paint(sample_color(canvas.rng, (70, 105), (0.35, 0.55), (0.26, 0.4)), leaf_mask * np.float32(0.85))
    creases = linear_ramp(np.abs(canvas.sample_noise(0.05)), 0.5, 0)
    canvas.color[leaf_mask] *= (1.2 - 0.7 * creases[leaf_mask])[:, None]
    canvas.add_labeled_box("wilting", leaf_mask)


def _paint_tipburn(canvas: Canvas) -> None:
    rosette = canvas.rosette
    tips = canvas.mask & (rosette.margin_distance < 0.08) & (rosette.axial_position > 0.6)
    young_tips = tips & (rosette.age <= np.quantile(rosette.age[tips], 0.55))
    for _ in range(canvas.rng.integers(2, 6)):
        size_px = max(2.5, rosette.radius_px * canvas.rng.uniform(0.012, 0.03))
        distance = canvas.sample_spot(young_tips, size_px, stretch=canvas.rng.uniform(1, 1.6))
        canvas.paint(canvas.sample_brown(), linear_ramp(distance, 1.2, 0.7))
        canvas.add_labeled_box("tipburn", (distance < 1) & canvas.mask, TIPBURN_BOX_MARGIN_PX)


Painter = Callable[[Canvas], None]
DEFICIENCIES: dict[str, Painter] = {
    "potassium": _paint_potassium_deficiency,
    "calcium": _paint_calcium_deficiency,
    "magnesium": _paint_magnesium_deficiency,
}
DEFECTS: dict[str, Painter] = {
    "decayed": _paint_decay,
    "broken": _paint_hole,
    "yellow": _paint_yellow_leaf,
    "wilting": _paint_wilted_leaf,
    "tipburn": _paint_tipburn,
}
