"""Painters beyond the simulator's symptoms: other cultivars, hard negatives, real specks and unlabeled anomalies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import override

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES, Canvas, LabeledBox
from leafwatch.simulator.texture import blend_color, generate_noise, linear_ramp, sample_color, to_uint8_image
from leafwatch_train.synthesis.catalog import AnnotatedImage
from leafwatch_train.transforms.sampling import choose_item

# The symptoms that change only color. A hole or a crease would be a real symptom in any color.
COLOR_ONLY_PAINTERS = (*DEFICIENCIES.values(), DEFECTS["decayed"], DEFECTS["yellow"], DEFECTS["tipburn"])
MIN_SPECK_SIDE_PX = 12
MAX_SPECK_SIDE_PX = 48
# Hue, saturation and value ranges, with their probabilities.
ANOMALY_COLORS = (
    (((0, 60), (0, 0.15), (0.75, 1)), 0.18),  # mildew
    (((20, 45), (0.1, 0.35), (0.4, 0.7)), 0.1),  # gray mold
    (((10, 40), (0.4, 0.9), (0.2, 0.7)), 0.3),  # rot, rust and soil
    (((32, 55), (0.3, 0.9), (0.65, 1)), 0.2),  # bleached and dry
    (((0, 360), (0, 0.4), (0.03, 0.12)), 0.1),  # soot and insects
    (((180, 370), (0.4, 1), (0.4, 1)), 0.12),  # plastic
)

OpacitySampler = Callable[[Canvas], Floats]


def recolor_red(rng: Generator, image: Image) -> Image:
    """Recolor green leaves as a red or bronze cultivar, whose pigment forms where the leaf is exposed to light."""
    hue, saturation, value = cv2.split(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV))
    red_hue = (rng.uniform(-28, 22) + 0.3 * (hue - np.median(hue[::4, ::4])).clip(-25, 25)) % 360
    red_saturation = saturation * rng.uniform(0.55, 1)
    red_value = value * rng.uniform(0.35, 0.8)
    red_image = cv2.cvtColor(cv2.merge([red_hue.astype(np.float32), red_saturation, red_value]), cv2.COLOR_HSV2RGB)

    y, x = np.ogrid[-1 : 1 : image.shape[0] * 1j, -1 : 1 : image.shape[1] * 1j]
    kernel_px = len(image) // 12 + 3
    local_contrast = (value - cv2.blur(value, (kernel_px, kernel_px))) / (value.std() + 1)
    exposure = rng.uniform(0, 5) * (np.hypot(x, y) - 0.5) + rng.uniform(0, 1.2) * local_contrast
    noise_scales_px = (len(image) / 5, len(image) / 30)
    exposure += sum(rng.uniform(0.2, 0.7) * generate_noise(rng, hue.shape, scale_px) for scale_px in noise_scales_px)
    threshold = rng.uniform(-3.5, -1)
    pigment = linear_ramp(exposure.astype(np.float32), threshold, threshold + rng.uniform(1.2, 2.6))

    recolored = image * np.float32(rng.uniform(0.65, 0.95))
    blend_color(recolored, red_image, pigment * linear_ramp(saturation, 0.08, 0.2))
    return to_uint8_image(recolored)


def recolor_green(rng: Generator, image: Image, mask: Mask) -> Image:
    """Recolor the plant as another green cultivar, from yellow-green to blue-green, and normalize its exposure."""
    hue, saturation, value = cv2.split(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV))
    median_hue = np.median(hue[mask][::7])
    if median_hue > 55:
        hue_shift = np.float32(rng.uniform(68, 125) - median_hue)
        if rng.random() < 0.7:
            hue = hue + hue_shift
        hue = hue % 360
    value *= np.float32(rng.uniform(120, 215) / (np.quantile(value[mask][::7], 0.75) + 1))
    saturation = (saturation * rng.uniform(0.7, 1.15)).clip(0, 1)
    return to_uint8_image(cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB))


@dataclass
class _HardNegativeCanvas(Canvas):
    """Paints with the leaf's local mean color, whichever color is requested."""

    @override
    def paint(self, color: Floats, strength: Floats) -> None:
        kernel_px = self.rosette.radius_px // 12 + 3
        kernel_size = (kernel_px, kernel_px)
        plant_weights = self.mask.astype(np.float32)
        leaf_color = cv2.blur(self.color * plant_weights[..., None], kernel_size)
        shading = self.illumination / (cv2.blur(self.illumination * plant_weights, kernel_size) + 1e-3)
        window = Box.from_mask(strength > 0).slices
        blend_color(self.color[window], leaf_color[window] * shading[window][..., None], strength[window])


def paint_hard_negative(canvas: Canvas) -> None:
    """Paint a symptom's shape in the leaf's own color, so that painting artifacts do not predict the label."""
    paint_symptom = choose_item(canvas.rng, COLOR_ONLY_PAINTERS)
    paint_symptom(_HardNegativeCanvas(canvas.rng, canvas.rosette, canvas.color, canvas.mask, canvas.illumination))


@dataclass(frozen=True)
class Speck:
    """A patch of real tipburn."""

    color: Floats
    opacity: Floats  # the necrotic fraction of each pixel
    leaf_brightness: float


def extract_specks(images: Sequence[AnnotatedImage]) -> list[Speck]:
    specks = []
    for annotated in images:
        for labeled in annotated.labeled_boxes:
            box = labeled.box
            if min(box.width, box.height) < MIN_SPECK_SIDE_PX or max(box.width, box.height) > MAX_SPECK_SIDE_PX:
                continue
            patch = annotated.image[box.slices].astype(np.float32)
            redness = (patch[..., 0] - patch[..., 1]) / (patch.max(axis=2) + 25)
            opacity = linear_ramp(cv2.blur(redness, (3, 3)), -0.08, 0.0)
            if 12 < opacity.sum() < 0.25 * box.area:
                specks.append(Speck(patch, opacity, float(np.quantile(patch.max(axis=2), 0.7))))
    return specks


def paste_specks(canvas: Canvas, specks: Sequence[Speck]) -> None:
    """Paste one farm's tipburn on the young leaves of another, so that the farm does not predict the label."""
    rng = canvas.rng
    rosette = canvas.rosette
    is_young_tip = canvas.mask & (rosette.margin_distance < 0.15) & (canvas.illumination > 0.7) & (rosette.age < 0.65)
    tip_indices = np.flatnonzero(is_young_tip)
    if not tip_indices.size:
        return
    for pixel_index in rng.choice(tip_indices, rng.integers(2, 7)).tolist():
        speck = choose_item(rng, specks)
        quarter_turns = int(rng.integers(4))
        color = np.rot90(speck.color, quarter_turns)
        row, column = divmod(pixel_index, len(is_young_tip))
        box = Box.from_image(color).translate(column - color.shape[1] // 2, row - color.shape[0] // 2)
        if box == box.intersect(Box.from_image(is_young_tip)):
            leaf = canvas.color[box.slices]
            gain = np.float32(np.quantile(leaf.max(axis=2), 0.7) / speck.leaf_brightness)
            blend_color(leaf, color * gain, np.rot90(speck.opacity, quarter_turns))
            canvas.labeled_boxes.append(LabeledBox("tipburn", box))


def _sample_anomaly_color(rng: Generator) -> Floats:
    index = rng.choice(len(ANOMALY_COLORS), p=[probability for _, probability in ANOMALY_COLORS])
    return sample_color(rng, *ANOMALY_COLORS[index][0])


def _sample_patches(canvas: Canvas) -> Floats:
    rng = canvas.rng
    radius_px = canvas.rosette.radius_px * np.exp(rng.uniform(np.log(0.07), np.log(0.4)))
    patch_count = rng.choice([1, 1, 2, 4])
    distances = [canvas.sample_spot(canvas.mask, radius_px, rng.uniform(1, 2.2)) for _ in range(patch_count)]
    return linear_ramp(np.minimum.reduce(distances), rng.uniform(1.02, 1.4), 0.9)


def _sample_spots(canvas: Canvas) -> Floats:
    rng = canvas.rng
    radius_px = canvas.rosette.radius_px * rng.uniform(0.25, 0.8)
    region = linear_ramp(canvas.sample_spot(canvas.mask, radius_px), 1.2, 0.8)
    threshold = rng.uniform(0.3, 1.0)
    return region * linear_ramp(canvas.sample_noise(rng.uniform(0.025, 0.06)), threshold, threshold + 0.3)


def _sample_speckles(canvas: Canvas) -> Floats:
    rng = canvas.rng
    thresholds = rng.uniform(0.2, 1.2) + rng.uniform(0, 0.5) * canvas.sample_noise(0.4)
    return linear_ramp(canvas.sample_noise(rng.uniform(0.012, 0.05)) - thresholds, 0, rng.uniform(0.2, 0.8))


def _sample_whole_leaf(canvas: Canvas) -> Floats:
    return canvas.select_leaf().astype(np.float32)


ANOMALY_SHAPES = (*[_sample_patches] * 3, _sample_spots, _sample_speckles, _sample_whole_leaf)


def paint_unlabeled_anomaly(canvas: Canvas, shapes: Sequence[OpacitySampler] = ANOMALY_SHAPES) -> None:
    """Paint abnormal tissue that matches no label. Some of it is unshaded, like matter that lies on the leaf."""
    rng = canvas.rng
    opacity = choose_item(rng, shapes)(canvas) * np.float32(rng.uniform(0.7, 1))
    texture = 1 + rng.uniform(0, 0.2) * canvas.sample_noise(rng.uniform(0.01, 0.06))
    shading = canvas.illumination ** np.float32(rng.choice([0, 0.5, 1, 1]))
    replace(canvas, illumination=shading * texture).paint(_sample_anomaly_color(rng), opacity)


def paint_random_symptoms(canvas: Canvas) -> None:
    """Paint other crops too, so that a painted symptom does not predict that a leaf is lettuce."""
    for _ in range(canvas.rng.integers(1, 4)):
        if canvas.rng.random() < 0.3:
            choose_item(canvas.rng, [*DEFICIENCIES.values(), *DEFECTS.values()])(canvas)
        else:
            paint_unlabeled_anomaly(canvas, (_sample_speckles, _sample_speckles, _sample_spots, _sample_patches))
