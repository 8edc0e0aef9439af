"""Noise, color sampling and blending for plants and backgrounds."""

import colorsys

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Floats, Image

type Interval = tuple[float, float]


def generate_noise(rng: Generator, shape: tuple[int, ...], grain_px: float) -> Floats:
    """Return smooth noise with a standard deviation near 1 and features about `grain_px` wide."""
    grain_px = max(grain_px, 1.0)
    height, width = shape[:2]
    coarse = rng.standard_normal((int(height / grain_px) + 2, int(width / grain_px) + 2), dtype=np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def sample_color(rng: Generator, hue_deg: Interval, saturation: Interval, value: Interval) -> Floats:
    """Sample uniformly from the HSV intervals, and return RGB from 0 to 255."""
    rgb = colorsys.hsv_to_rgb(rng.uniform(*hue_deg) % 360 / 360, rng.uniform(*saturation), rng.uniform(*value))
    return np.array(rgb, np.float32) * 255


def linear_ramp(values: Floats, zero_at: float, one_at: float) -> Floats:
    """Map `zero_at` to 0 and `one_at` to 1, and clip to that range. `zero_at` may be the larger one."""
    return np.asarray((values - np.float32(zero_at)) / np.float32(one_at - zero_at)).clip(0, 1)


def blend_color(pixels: Floats, color: Floats, alpha: Floats) -> None:
    """Blend `color` into `pixels` in place, with a per-pixel `alpha` from 0 to 1."""
    pixels += (color - pixels) * alpha[..., None]


def to_uint8_image(pixels: Floats) -> Image:
    return np.clip(pixels, 0, 255).astype(np.uint8)
