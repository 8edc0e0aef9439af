"""Objects near plants that a segmenter must not classify as foliage: planting holes, algae and hands."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.resizing import resize
from leafwatch.simulator.texture import blend_color, generate_noise, linear_ramp, sample_color, to_uint8_image
from leafwatch_train.synthesis.catalog import AnnotatedImage

HOLE_PATCH_RADIUS_PX = 30
# Ranges of hue, saturation and value.
HOLE_FILL_COLORS = (
    ((0, 360), (0, 0.4), (0.02, 0.18)),  # dark water, listed twice to double its frequency
    ((0, 360), (0, 0.4), (0.02, 0.18)),
    ((20, 55), (0.3, 0.7), (0.12, 0.5)),  # peat or rock wool
    ((70, 130), (0.3, 0.8), (0.06, 0.25)),  # algae
)
HAND_COLORS = (
    ((8, 30), (0.2, 0.6), (0.35, 0.95)),
    ((190, 260), (0.3, 0.8), (0.5, 0.95)),
    ((0, 360), (0, 0.1), (0.8, 1)),
)


def draw_holes(rng: Generator, image: Image, centers_xy: list[tuple[float, float]], radius_px: float) -> None:
    fill = sample_color(rng, *HOLE_FILL_COLORS[rng.integers(len(HOLE_FILL_COLORS))])
    rim = sample_color(rng, (0, 360), (0, 0.15), (0.1, 1)).tolist()
    size = 2 * radius_px * np.array([1, rng.uniform(0.7, 1.3)])
    rim_scale = rng.uniform(1, 1.3)
    for center_xy in centers_xy:
        cv2.ellipse(image, (center_xy, (rim_scale * size).tolist(), 0), rim, -1, cv2.LINE_AA)
        cv2.ellipse(image, (center_xy, size.tolist(), 0), (0.5 * fill).tolist(), -1, cv2.LINE_AA)
        inner_xy = (center_xy + rng.normal(0, 0.08 * radius_px, 2)).tolist()
        inner_color = (fill * rng.uniform(0.7, 1.4)).tolist()
        cv2.ellipse(image, (inner_xy, (0.8 * size).tolist(), 0), inner_color, -1, cv2.LINE_AA)


def cut_empty_holes(annotated: AnnotatedImage) -> Iterator[Image]:
    """Yield an RGBA patch around each labeled hole that no foliage covers. Its alpha fades toward the edge."""
    bounds = Box.from_image(annotated.image)
    side_px = 2 * HOLE_PATCH_RADIUS_PX
    distance = np.hypot(*(np.indices((side_px, side_px)) / HOLE_PATCH_RADIUS_PX - 1))
    is_foliage = annotated.mask_possible_foliage()
    for x, y in annotated.empty_holes_xy:
        box = Box(x, y, x, y).pad(HOLE_PATCH_RADIUS_PX)
        if box.intersect(bounds) == box and is_foliage[box.slices].mean() < 0.1:
            alpha = to_uint8_image(255 * linear_ramp(distance, 1, 0.75))
            alpha[is_foliage[box.slices]] = 0
            yield np.dstack([annotated.image[box.slices], alpha])


def paste_hole(rng: Generator, image: Image, radius_px: float, patch: Image) -> None:
    """Paste a `cut_empty_holes` patch at the center of the square `image`, with a color cast like that of algae."""
    side_px = round(2.6 * radius_px)
    offset_px = len(image) // 2 - side_px // 2
    window = Box(0, 0, side_px, side_px).translate(offset_px, offset_px).slices
    rotated = np.rot90(patch, rng.integers(4))
    resized = resize(np.ascontiguousarray(rotated), side_px, side_px)
    colors = cv2.transform(resized[..., :3], np.diag(np.exp(rng.normal((0, 0, -0.05), 0.08))))
    alpha = resized[..., 3] * np.float32(1 / 255)
    image[window] = cv2.blendLinear(colors, image[window], alpha, 1 - alpha)


def draw_plain_surface(rng: Generator, side_px: int) -> Image:
    """A pale raft, table or sheet of paper under uneven light. A camera's white balance often turns it green."""
    hue_range = (80, 160) if rng.random() < 0.4 else (0, 360)
    color = sample_color(rng, hue_range, (0, 0.35), (0.4, 1))
    shape = (side_px, side_px)
    coarse_noise = rng.uniform(0, 0.15) * generate_noise(rng, shape, side_px / 2)
    fine_noise = rng.uniform(0, 0.02) * generate_noise(rng, shape, 2)
    illumination = 1 + coarse_noise + fine_noise
    return to_uint8_image(color * illumination[..., None])


def add_stains(rng: Generator, image: Image) -> tuple[Image, Mask]:
    """Return the image with opaque crusts of algae, moss or salt, and their mask."""
    shape = image.shape[:2]
    coarse_noise = generate_noise(rng, shape, rng.uniform(12, 45))
    fine_noise = rng.uniform(0.3, 0.9) * generate_noise(rng, shape, rng.uniform(1.5, 5))
    threshold = rng.uniform(0.6, 1.4)
    coverage = linear_ramp(coarse_noise + fine_noise, threshold, threshold + rng.uniform(0.4, 1.7))
    colors = image.astype(np.float32)
    blend_color(colors, sample_color(rng, (25, 125), (0.2, 0.7), (0.2, 0.65)), coverage)
    return to_uint8_image(colors), coverage > 0.3


def add_algae(rng: Generator, image: Image) -> Image:
    """Return the image under a translucent green film with soft edges."""
    shape = image.shape[:2]
    coarse_noise = generate_noise(rng, shape, rng.uniform(15, 70))
    fine_noise = 0.4 * generate_noise(rng, shape, rng.uniform(2, 6))
    density = linear_ramp(coarse_noise + fine_noise, 0.4, 2.2)
    transmission = sample_color(rng, (65, 125), (0.35, 0.85), (0.4, 0.8)) / 255
    filtered = cv2.transform(image, np.diag(transmission))
    return cv2.blendLinear(filtered, image, density, 1 - density)


def draw_hand(rng: Generator, image: Image) -> Mask:
    """Draw a bare or gloved hand with its arm, and return its mask."""
    shape = image.shape[:2]
    palm_xy = rng.uniform(0, 1, 2) * shape[::-1]
    palm_px = rng.uniform(14, 55)
    direction = rng.uniform(0, 2 * np.pi)
    mask = np.zeros(shape, np.uint8)

    def draw_limb(angle: float, length: float, thickness: float) -> None:
        end_xy = palm_xy + length * palm_px * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(mask, palm_xy.astype(int).tolist(), end_xy.astype(int).tolist(), (1,), round(thickness * palm_px))

    draw_limb(direction, 0.3, 2)
    draw_limb(direction + np.pi, 20, 1.5)
    for spread in (-1.1, -0.36, -0.12, 0.12, 0.36):
        draw_limb(direction + spread * rng.uniform(0.9, 1.4), rng.uniform(1.7, 2.6), 0.42)
    depth: Floats = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
    skin_texture = 1 + 0.05 * generate_noise(rng, shape, palm_px / 2)
    shading = (0.55 + 0.45 * linear_ramp(depth, 0, 0.3 * palm_px)) * skin_texture
    is_hand = mask > 0
    color = sample_color(rng, *HAND_COLORS[rng.choice(3, p=[0.6, 0.25, 0.15])])
    image[is_hand] = (shading[is_hand][:, None] * color).clip(0, 255)
    return is_hand
