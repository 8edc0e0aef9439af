"""Detects the color cast of magenta grow lights, and corrects it if a baseline was calibrated under that light."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from leafwatch.geometry import Image

SAMPLE_STRIDE = 4
MIN_LIT_LEVEL = 25
MAX_MAGENTA_GREEN_RATIO = 0.85  # green divided by the lower of red and blue
MIN_MAGENTA_FRACTION = 0.25
HIGHLIGHT_FRACTION = 0.01
MIN_MAGENTA_HIGHLIGHT_FRACTION = 0.5
MAX_UNTINTED_FRACTION = 0.05
MAX_BACKGROUND_RED_BLUE_RATIO = 1.6
MIN_TINTED_BACKGROUND_FRACTION = 0.4  # of the frame
MAX_CAST_RED_BLUE_RATIO = 1.6  # a larger imbalance comes from the belt's color, not from the light's
MIN_GREEN_FRACTION = 0.22  # of the strongest channel; below it, yellow and brown are indistinguishable from green
MAX_CAST_DISTANCE = 0.3  # in the logarithm of a channel's ratio to green


class ColorCast(NamedTuple):
    """The red and blue levels of a gray surface, as multiples of its green level."""

    red: float
    blue: float

    def measure_distance(self, other: ColorCast) -> float:
        return max(abs(math.log(self.red / other.red)), abs(math.log(self.blue / other.blue)))

    def correct_image(self, image: Image) -> Image:
        return cv2.transform(image, np.diag([1 / self.red, 1, 1 / self.blue]) * min(self))


def estimate_color_cast(thumbnail: Image) -> ColorCast | None:
    """Return None under white light. Red lettuce is partly magenta too, but then other pixels are untinted."""
    red, green, blue = thumbnail[::SAMPLE_STRIDE, ::SAMPLE_STRIDE].reshape(-1, 3).T.astype(np.float32) + 1
    magenta_level = np.minimum(red, blue)
    is_magenta = (green < MAX_MAGENTA_GREEN_RATIO * magenta_level) & (magenta_level > MIN_LIT_LEVEL)
    if not is_magenta.any():
        return None
    is_gray = (green >= 0.9 * red) & (np.abs(blue - green) <= 0.2 * green)
    is_untinted = (green > MIN_LIT_LEVEL) & (is_gray | (green >= 1.15 * red))
    # Under magenta light a leaf can look gray or green. Such pixels are ignored if the background has a balanced
    # magenta, which no leaf has.
    is_balanced = np.maximum(red, blue) < MAX_BACKGROUND_RED_BLUE_RATIO * magenta_level
    is_background_tinted = (is_magenta & is_balanced).mean() >= MIN_TINTED_BACKGROUND_FRACTION
    if is_untinted.mean() >= MAX_UNTINTED_FRACTION and not is_background_tinted:
        return None
    is_highlight = magenta_level >= np.quantile(magenta_level, 1 - HIGHLIGHT_FRACTION)
    if is_magenta.mean() < MIN_MAGENTA_FRACTION and is_magenta[is_highlight].mean() < MIN_MAGENTA_HIGHLIGHT_FRACTION:
        return None
    red_ratio = float(np.median((red / green)[is_magenta]))
    blue_ratio = float(np.median((blue / green)[is_magenta]))
    max_ratio = MAX_CAST_RED_BLUE_RATIO * min(red_ratio, blue_ratio)
    return ColorCast(min(red_ratio, max_ratio), min(blue_ratio, max_ratio))


def match_calibrated_cast(estimated: ColorCast, calibrated_casts: Iterable[ColorCast]) -> ColorCast | None:
    """Return the calibrated cast to correct with. `estimated` itself is unsuitable: it varies with the content."""
    nearest = min(calibrated_casts, key=estimated.measure_distance, default=None)
    if nearest is None or estimated.measure_distance(nearest) > MAX_CAST_DISTANCE:
        return None
    has_enough_green = MIN_GREEN_FRACTION * max(estimated) <= 1
    return nearest if has_enough_green else None
