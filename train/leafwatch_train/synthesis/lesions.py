"""Real lesions, cut from symptomatic plants and transplanted onto healthy ones."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.resizing import resize
from leafwatch.simulator.symptoms import Canvas
from leafwatch.simulator.texture import blend_color, linear_ramp, sample_color
from leafwatch.vision.components import find_connected_components
from leafwatch_train.synthesis.specimen import SYMPTOM_BITS, Specimen
from leafwatch_train.transforms.geometric import compute_view_matrix, warp_image
from leafwatch_train.transforms.sampling import choose_item

MIN_LESION_AREA_PX = 40
MIN_TEXTURE_AREA_PX = 250
MAX_LESIONS_PER_PLANT = 4


@dataclass(frozen=True)
class Lesion:
    image: Image  # outside the lesion, filled with its nearest pixels
    alpha: Floats
    area_px: int


class WeightedPainter(NamedTuple):
    label: str
    paint: Callable[[Canvas], None]
    weight: float  # relative frequency


def sample_lesion_recoloring(rng: Generator) -> Floats:
    """Return a color matrix that makes a lesion darker or grayer, like those of other diseases."""
    saturation = min(1, rng.uniform(0.35, 1.4))
    brightness = np.exp(rng.uniform(np.log(0.3), np.log(1.25)))
    return np.asarray(brightness * (saturation * np.eye(3) + (1 - saturation) / 3))


def extract_lesions(specimens: Iterable[Specimen]) -> list[Lesion]:
    lesions = []
    for specimen in specimens:
        is_necrotic = (specimen.symptom_map & SYMPTOM_BITS["necrosis"]).astype(bool).view(np.uint8)
        opened = cv2.morphologyEx(is_necrotic, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        regions = find_connected_components(opened, 1)
        for region in sorted(regions, key=lambda region: -region.area_px)[:MAX_LESIONS_PER_PLANT]:
            if region.area_px >= max(MIN_LESION_AREA_PX, 0.3 * region.box.area):
                inside = np.pad(region.mask, 2)
                pixels = specimen.image[region.box.slices][region.mask]
                _, nearest = cv2.distanceTransformWithLabels(
                    (~inside).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
                )
                alpha = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), 0.8)
                lesions.append(Lesion(pixels[nearest.astype(int) - 1], alpha, region.area_px))
    return lesions


@dataclass(frozen=True)
class LesionPainter:
    lesions_by_source: Sequence[Sequence[Lesion]]

    def get_painters(self) -> list[WeightedPainter]:
        return [
            WeightedPainter("necrosis", self.paste_spots, 5),
            WeightedPainter("necrosis", self.paint_speckles, 0.8),
            WeightedPainter("necrosis", self.paint_scorched_margins, 2),
            WeightedPainter("necrosis", self.paint_dead_leaves, 1),
            WeightedPainter("tipburn", self.paint_advanced_tipburn, 3),
            WeightedPainter("decayed", self.paint_rot, 1.2),
            WeightedPainter("decayed", paint_mold, 0.8),
            WeightedPainter("yellow", paint_yellow_leaves, 1.5),
            WeightedPainter("yellow", paint_yellow_blotches, 1.2),
        ]

    def paste_spots(self, canvas: Canvas) -> None:
        rng = canvas.rng
        rosette = canvas.rosette
        source = choose_item(rng, self.lesions_by_source)
        spot_count = int(rng.choice([1, 2, 3, 5, 8, 14, 30]))
        diameter_px = rosette.radius_px * np.exp(rng.uniform(np.log(0.07), np.log(0.5))) / spot_count**0.25
        candidates = canvas.mask & (canvas.illumination > 0.55)
        if rng.random() < 0.5:
            candidates &= canvas.sample_spot(candidates, rosette.radius_px * rng.uniform(0.3, 0.7)) < 1
        halo_strength = rng.uniform(0.3, 0.9)
        has_halo = rng.random() < 0.3
        recoloring = sample_lesion_recoloring(rng)
        for index in rng.choice(np.flatnonzero(candidates), spot_count).tolist():
            row, column = divmod(index, canvas.mask.shape[1])
            lesion = choose_item(rng, source)
            width, height = (max(5, round(diameter_px * rng.uniform(0.7, 1.4))) for _ in range(2))
            quarter_turns = int(rng.integers(4))
            colors, alpha = (
                resize(np.rot90(layer, quarter_turns), width, height) for layer in (lesion.image, lesion.alpha)
            )
            box = Box(0, 0, width, height).translate(column - width // 2, row - height // 2)
            visible = box.intersect(Box.from_image(canvas.mask))
            lesion_window = visible.translate(-box.x0, -box.y0).slices
            if has_halo:
                halo = np.zeros(canvas.mask.shape, np.float32)
                halo[visible.slices] = alpha[lesion_window]
                canvas.paint(canvas.sample_yellow(), halo_strength * (2 * cv2.blur(halo, (width, height))).clip(0, 1))
            shading = np.sqrt(canvas.illumination[visible.slices].clip(0))[..., None]
            shaded_colors = (colors[lesion_window] @ recoloring * shading).astype(np.float32)
            blend_color(canvas.color[visible.slices], shaded_colors, alpha[lesion_window])

    def paint_speckles(self, canvas: Canvas) -> None:
        """Many tiny spots, as with bacterial leaf spot."""
        rng = canvas.rng
        threshold = rng.uniform(0.7, 1.8) + rng.uniform(0.2, 0.6) * canvas.sample_noise(0.4)
        strength = linear_ramp(canvas.sample_noise(rng.uniform(0.015, 0.05)) - threshold, 0, rng.uniform(0.2, 0.6))
        self._paint_texture(canvas, strength, min_brightness=0.2, max_brightness=1)

    def paint_scorched_margins(self, canvas: Canvas) -> None:
        rng = canvas.rng
        rosette = canvas.rosette
        depth = rng.uniform(0.12, 0.5)
        on_margin = linear_ramp(rosette.margin_distance + 0.3 * depth * canvas.sample_noise(0.06), depth, 0.6 * depth)
        threshold = rng.uniform(-1, 0.7)
        on_old_leaf = linear_ramp(rosette.age, 0.5, 0.7)
        patches = linear_ramp(canvas.sample_noise(0.45), threshold, threshold + 0.3)
        self._paint_texture(canvas, on_margin * on_old_leaf * patches)

    def paint_advanced_tipburn(self, canvas: Canvas) -> None:
        """Paint necrotic margins on the young leaves."""
        rng = canvas.rng
        rosette = canvas.rosette
        max_age = max(rng.uniform(0.25, 0.65), rosette.age[canvas.mask].min() + 0.12)
        depth = rng.uniform(0.12, 0.5)
        on_margin = linear_ramp(rosette.margin_distance + 0.35 * depth * canvas.sample_noise(0.04), depth, 0.6 * depth)
        threshold = rng.uniform(-1.2, 0.4)
        patches = linear_ramp(canvas.sample_noise(0.15), threshold, threshold + 0.3)
        strength = np.where(rosette.age < max_age, on_margin * patches, 0)
        self._paint_texture(canvas, strength, min_brightness=0.35)

    def paint_dead_leaves(self, canvas: Canvas) -> None:
        if canvas.rng.random() < 0.15:
            dead = canvas.mask
        else:
            dead = np.logical_or.reduce([canvas.select_leaf() for _ in range(canvas.rng.integers(1, 4))])
        self._paint_texture(canvas, cv2.blur(dead.astype(np.float32), (3, 3)))

    def paint_rot(self, canvas: Canvas) -> None:
        rng = canvas.rng
        radius_px = canvas.rosette.radius_px * rng.uniform(0.15, 0.6)
        distance = canvas.sample_spot(canvas.mask, radius_px, rng.uniform(1, 1.6))
        strength = linear_ramp(distance + 0.15 * canvas.sample_noise(0.08), rng.uniform(1.05, 1.4), 0.85)
        self._paint_texture(canvas, strength, min_brightness=0.25, max_brightness=0.7)

    def _paint_texture(
        self, canvas: Canvas, strength: Floats, min_brightness: float = 0.6, max_brightness: float = 1.2
    ) -> None:
        rng = canvas.rng
        size = canvas.mask.shape[::-1]
        source = choose_item(rng, self.lesions_by_source)
        candidates = [choose_item(rng, source) for _ in range(6)]
        lesion = max(candidates, key=lambda candidate: min(candidate.area_px, MIN_TEXTURE_AREA_PX))
        zoom = rng.uniform(0.6, 1.4) * max(1, canvas.rosette.radius_px / 120)
        texture = warp_image(lesion.image, compute_view_matrix(lesion.image, zoom, rng.uniform(0, 360), size), size)
        shading = canvas.illumination.clip(0) * np.float32(rng.uniform(min_brightness, max_brightness))
        blend_color(canvas.color, texture * shading[..., None], (strength * rng.uniform(0.85, 1)).astype(np.float32))


def paint_yellow_leaves(canvas: Canvas) -> None:
    """Uniform chlorosis of the older leaves, as with nitrogen deficiency."""
    min_age = canvas.rng.uniform(0.2, 0.8)
    threshold = canvas.rng.uniform(-2, 0.3)
    on_old_leaf = linear_ramp(canvas.rosette.age, min_age, min_age + 0.15)
    patches = linear_ramp(canvas.sample_noise(0.6), threshold, threshold + 0.6)
    _shift_to_yellow(canvas, on_old_leaf * patches)


def paint_yellow_blotches(canvas: Canvas) -> None:
    """Irregular chlorosis, as with downy mildew or a virus."""
    rng = canvas.rng
    area = linear_ramp(canvas.sample_spot(canvas.mask, canvas.rosette.radius_px * rng.uniform(0.4, 1.1)), 1.2, 0.8)
    threshold = rng.uniform(0.1, 0.9)
    noise = canvas.sample_noise(rng.uniform(0.07, 0.2))
    _shift_to_yellow(canvas, area * linear_ramp(noise, threshold, threshold + rng.uniform(0.15, 0.6)))


def paint_mold(canvas: Canvas) -> None:
    rng = canvas.rng
    area = linear_ramp(canvas.sample_spot(canvas.mask, canvas.rosette.radius_px * rng.uniform(0.2, 0.8)), 1.3, 0.7)
    threshold = rng.uniform(-1, 0.6)
    noise = canvas.sample_noise(rng.uniform(0.04, 0.15)) + 0.5 * canvas.sample_noise(0.015)
    coverage = linear_ramp(noise, threshold, threshold + 1)
    grain = 1 + 0.08 * canvas.sample_noise(0.012)
    color = sample_color(rng, (25, 70), (0.03, 0.25), (0.5, 0.95))
    illumination = np.sqrt(canvas.illumination.clip(0)) * grain
    replace(canvas, illumination=illumination).paint(color, area * coverage * np.float32(0.9))


def _shift_to_yellow(canvas: Canvas, strength: Mask) -> None:
    rng = canvas.rng
    color = sample_color(rng, (46, 60), (0.35, 0.85), (0.72, 0.98))
    canvas.paint(color, (strength * rng.uniform(0.75, 1)).astype(np.float32))
