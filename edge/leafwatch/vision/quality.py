"""Checks the exposure, color and sharpness of a frame, and of each plant in it."""

import cv2
import numpy as np

from leafwatch.codes import QualityIssue
from leafwatch.geometry import Image, Mask
from leafwatch.settings.schema import QualitySettings
from leafwatch.vision.color_cast import ColorCast

CLIPPED_LEVEL = 250
MAX_CLIPPED_FRACTION = 0.998  # a white raft may clip, provided that something on it does not
MAX_EMPTY_FRAME_CLIPPED_FRACTION = 0.5
HIGHLIGHT_QUANTILE = 0.997
MAX_GRAY_CHROMA = 2
MIN_PLANT_CHROMA = 12
MIN_CAST_GREEN_FRACTION = 0.8  # of `least_brightness`, under a calibrated color cast
MIN_PLANT_BRIGHTNESS_FRACTION = 0.6  # of `least_brightness`, which limits highlights, while this limits a mean
MIN_EDGE_CONTRAST = 14
REFERENCE_SIDE_PX = 1292


def check_frame_quality(
    image: Image,
    thumbnail: Image,
    settings: QualitySettings,
    estimated_cast: ColorCast | None,
    calibrated_cast: ColorCast | None,
) -> QualityIssue | None:
    red, green, blue = (measure_highlight_level(thumbnail, channel) for channel in range(3))
    if max(red, green, blue) < settings.min_brightness:
        return "dark"
    if compute_clipped_fraction(thumbnail) > MAX_CLIPPED_FRACTION:
        return "overexposed"
    if _is_grayscale(image):
        return "no_colour"
    if estimated_cast and (not calibrated_cast or green < MIN_CAST_GREEN_FRACTION * settings.min_brightness):
        return "colour_cast"
    if measure_sharpness(image) < settings.min_sharpness:
        return "blurred"
    return None


def check_empty_frame_quality(thumbnail: Image) -> QualityIssue | None:
    """A frame without plants is an empty scene only if glare cannot have hidden them."""
    return "overexposed" if compute_clipped_fraction(thumbnail) > MAX_EMPTY_FRAME_CLIPPED_FRACTION else None


def check_plant_quality(crop: Image, mask: Mask, settings: QualitySettings) -> QualityIssue | None:
    red, green, blue = cv2.split(crop)
    max_channel = cv2.max(cv2.max(red, green), blue)
    min_channel = cv2.min(cv2.min(red, green), blue)
    brightness = cv2.mean(max_channel, mask)[0]
    if brightness < settings.min_brightness * MIN_PLANT_BRIGHTNESS_FRACTION:
        return "dark"
    if cv2.mean((max_channel >= CLIPPED_LEVEL).view(np.uint8), mask)[0] > settings.max_glare:
        return "overexposed"
    if brightness - cv2.mean(min_channel, mask)[0] < MIN_PLANT_CHROMA:
        return "no_colour"
    return None


def compute_clipped_fraction(image: Image) -> float:
    is_clipped = cv2.inRange(cv2.extractChannel(image, 1), np.array(CLIPPED_LEVEL), np.array(255))
    return cv2.mean(is_clipped)[0] / 255


def measure_sharpness(image: Image) -> float:
    """Return the fraction of the strongest edges' contrast over 16 px that occurs within 2 px: 0.125 to 1 (sharp).

    The lower of the horizontal and vertical values is returned, which detects motion blur. A frame without edges
    returns 1, because its blur is not measurable.
    """
    stride = max(1, round(max(image.shape[:2]) / REFERENCE_SIDE_PX))
    green = image[::stride, ::stride, 1]
    rows = np.ascontiguousarray(green[::16])
    # Copied row by row and then transposed, because reading down each column misses the cache.
    columns = cv2.transpose(np.ascontiguousarray(green[:, ::16]))
    sharpness = 1.0
    for lines in (rows, columns):
        wide_contrast = cv2.absdiff(lines[:, 16:], lines[:, :-16])
        edge_contrast = measure_highlight_level(wide_contrast)
        if edge_contrast < MIN_EDGE_CONTRAST:
            continue
        narrow_contrast = cv2.dilate(cv2.absdiff(lines[:, 2:], lines[:, :-2]), np.ones((1, 15), np.uint8))[:, 7:-7]
        is_edge = wide_contrast >= edge_contrast
        sharpness = min(sharpness, float(narrow_contrast[is_edge].sum() / wide_contrast[is_edge].sum()))
    return sharpness


def measure_highlight_level(image: Image, channel: int = 0) -> int:
    """Return the level that the brightest 0.3% of the pixels reach."""
    cumulative_counts = np.cumsum(cv2.calcHist([image], [channel], None, [256], [0, 256]))
    return int(np.searchsorted(cumulative_counts, HIGHLIGHT_QUANTILE * cumulative_counts[-1]))


def _is_grayscale(image: Image) -> bool:
    # Samples single pixels, not the thumbnail: only sensor noise distinguishes a gray belt from a grayscale image.
    stride = max(1, max(image.shape[:2]) // 80)
    sample = image[::stride, ::stride].astype(np.int16)
    return bool(np.abs(sample[..., 1:] - sample[..., :2]).max() <= MAX_GRAY_CHROMA)
