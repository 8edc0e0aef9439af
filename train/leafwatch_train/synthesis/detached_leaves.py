"""Single lettuce leaves, made from the tissue of whole plants.

Nearly all real images of single leaves show other crops. Without these, a network learns that a single leaf is not
lettuce.
"""

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.resizing import resize
from leafwatch.simulator.rosette import GrowthHabit, generate_rosette
from leafwatch.simulator.symptoms import Canvas
from leafwatch.simulator.texture import blend_color, generate_noise, linear_ramp, sample_color, to_uint8_image
from leafwatch_train.synthesis.masking import fill_from_background
from leafwatch_train.synthesis.tracing import Cutout
from leafwatch_train.transforms.geometric import compute_view_matrix, warp_image

MIN_TISSUE_PX = 120  # of the source image, along the leaf


def draw_leaf_shape(rng: Generator, radius_px: int) -> tuple[Mask, Floats, Floats]:
    """Return the mask, veins and shading of one leaf, in a square of `2 * radius_px`."""
    rosette = generate_rosette(rng, 2 * radius_px, GrowthHabit(1, rng.uniform(0.2, 0.48), rng.uniform(0, 1.3)))
    box = Box.from_mask(rosette.leaf_index > 0)
    scale = 1.9 * radius_px / box.long_side
    size = (2 * radius_px, 2 * radius_px)
    center_xy = np.array([box.x0 + box.x1, box.y0 + box.y1]) / 2
    matrix = compute_view_matrix(rosette.leaf_index, scale, 0, size, center_xy)
    mask, veins, shading = (
        warp_image(layer, matrix, size, cv2.BORDER_CONSTANT)
        for layer in (rosette.leaf_index * np.uint8(255), rosette.vein, rosette.shading)
    )
    return mask > 127, veins, shading


def create_leaf(rng: Generator, source: Cutout, radius_px: int) -> Cutout:
    """Return a drawn leaf that is filled with a part of the tissue of `source`."""
    mask, veins, shading = draw_leaf_shape(rng, radius_px)
    tissue = _flatten_shadows(rng, _sample_tissue(rng, source, radius_px))
    relief = 1 + rng.uniform(0, 0.1) * generate_noise(rng, mask.shape, radius_px * rng.uniform(0.04, 0.15))
    tissue *= (shading.clip(0.4) ** rng.uniform(0, 0.6) * relief)[..., None]
    vein_color = 0.6 * tissue[mask].mean(0) + rng.uniform(0.3, 0.5) * np.array([240, 250, 190], np.float32)
    blend_color(tissue, vein_color, (veins ** rng.uniform(1, 3) * rng.uniform(0, 0.9)).astype(np.float32))
    return Cutout(to_uint8_image(tissue), mask)


def cut_insect_holes(canvas: Canvas) -> None:
    """Cut holes through the leaf, most of them with a dry rim."""
    rng = canvas.rng
    radius_px = canvas.rosette.radius_px
    rim_width = rng.uniform(0.1, 0.4) if rng.random() < 0.6 else 0.01
    rim_color = sample_color(rng, (25, 55), (0.4, 0.8), (0.2, 0.6))
    for _ in range(rng.choice([1, 1, 2, 3, 5])):
        interior = cv2.distanceTransform(canvas.mask.view(np.uint8), cv2.DIST_L2, 3) > 0.12 * radius_px
        if interior.any():
            distance = canvas.sample_spot(interior, radius_px * rng.uniform(0.05, 0.17), rng.uniform(1, 2))
            distance += 0.15 * canvas.sample_noise(0.06)
            canvas.paint(rim_color, linear_ramp(distance, 1 + rim_width, 1))
            canvas.mask[distance < 1] = False


def _sample_tissue(rng: Generator, source: Cutout, radius_px: int) -> Image:
    long_side_px = max(source.mask.shape)
    span_px = max(MIN_TISSUE_PX, long_side_px * rng.uniform(0.12, 0.45))
    rows, columns = np.nonzero(source.mask[::4, ::4])
    index = rng.integers(len(rows))
    image = source.image if source.mask.all() else fill_from_background(source.image, source.mask)
    size = (round(span_px), round(span_px))
    center_xy = 4 * np.array([columns[index], rows[index]])
    matrix = compute_view_matrix(image, 1, rng.uniform(0, 360), size, center_xy)
    return resize(warp_image(image, matrix, size), 2 * radius_px, 2 * radius_px)


def _flatten_shadows(rng: Generator, image: Image) -> Floats:
    """Weaken the shadows between leaves, which one flat leaf does not have."""
    colors = image.astype(np.float32) + 4
    brightness = cv2.GaussianBlur(colors[..., 1], (0, 0), len(image) * rng.uniform(0.004, 0.025))
    gain = (np.quantile(brightness, 0.6) / brightness) ** rng.uniform(0.4, 1)
    return np.asarray(colors * gain[..., None], np.float32)
