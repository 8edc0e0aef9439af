"""Photometric augmentation. Hue shifts are too small to create or hide a symptom."""

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Image

LUMA_WEIGHTS = np.array([[0.3, 0.59, 0.11]])
UNIT_LEVELS = np.arange(256)[:, None] / 255


def simulate_camera(rng: Generator, image: Image, min_gain: float = 0.6, min_saturation: float = 0.7) -> Image:
    """Jitter the colors, and then randomly blur or sharpen, add noise, and apply JPEG compression."""
    image = _jitter_colors(rng, image, min_gain, min_saturation)
    filter_draw = rng.random()
    if filter_draw < 0.45:
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.0))
        image = blurred if filter_draw < 0.25 else cv2.addWeighted(image, 1.8, blurred, -0.8, 0)
    if rng.random() < 0.3:
        noise = rng.integers(0, 256, image.shape, dtype=np.uint8)
        noise_weight = rng.uniform(0.01, 0.06)
        image = cv2.addWeighted(image, 1, noise, noise_weight, -128 * noise_weight)
    if rng.random() < 0.3:
        _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 95))])
        image = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return image


def jitter_exposure(rng: Generator, image: Image) -> Image:
    """Jitter exposure and contrast, and the white balance by up to 2%, which preserves yellow and brown hues."""
    channel_gains = np.exp(rng.uniform(-0.02, 0.02, 3))
    # Only gamma brightens. A gain above 1 would clip green before red, and turn a pale leaf yellow.
    gamma = np.exp(rng.uniform(-0.25, 0.15))
    gain = min(1, rng.uniform(0.72, 1.1))
    levels = UNIT_LEVELS**gamma * channel_gains * gain
    return cv2.LUT(image, np.rint(255 * levels.clip(max=1)).astype(np.uint8)[None])


def _jitter_colors(rng: Generator, image: Image, min_gain: float, min_saturation: float) -> Image:
    channel_gains = np.exp(rng.uniform(np.log(min_gain), np.log(1.3)) + rng.normal(0, 0.04, 3))
    gamma = np.exp(rng.normal(0, 0.15))
    black_level = rng.uniform(-8, 10)
    levels = 255 * (UNIT_LEVELS**gamma * channel_gains) + black_level
    image = cv2.LUT(image, levels.clip(0, 255).astype(np.uint8)[None])
    saturation = rng.uniform(min_saturation, 1.25)
    return cv2.transform(image, saturation * np.eye(3) + (1 - saturation) * LUMA_WEIGHTS)
