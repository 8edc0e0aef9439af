"""Color moments and histograms, all computed from each channel's 256-bin histogram."""

from typing import NamedTuple

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image, Mask

HISTOGRAM_BINS = 32
NORMALIZED_LEVELS = np.linspace(0, 1, 256)
INTENSITY_WEIGHTS = np.full((1, 3), 1 / 3)


class _Moments(NamedTuple):
    """The mean and the central moments of each channel."""

    mean: Floats
    variance: Floats
    third: Floats
    fourth: Floats


def _compute_histograms(image: Image, mask: Mask) -> Floats:
    """Return normalized histograms with shape (channel_count, 256)."""
    counts = np.array(
        [cv2.calcHist([image], [channel], mask, [256], [0, 256]).ravel() for channel in range(image.shape[2])], float
    )
    return np.asarray(counts / counts.sum(1, keepdims=True).clip(min=1))


def _compute_moments(histograms: Floats) -> _Moments:
    mean = histograms @ NORMALIZED_LEVELS
    deviations = NORMALIZED_LEVELS - mean[:, None]
    return _Moments(mean, *((histograms * deviations**power).sum(1) for power in (2, 3, 4)))


def compute_moments_and_histograms(image: Image, mask: Mask) -> Floats:
    """Return the lettuce paper's features of red, green and blue: mean, standard deviation, skew and 32 bins."""
    histograms = _compute_histograms(image, mask)
    moments = _compute_moments(histograms)
    coarse_histograms = histograms.reshape(3, HISTOGRAM_BINS, -1).sum(2)
    return np.concatenate([moments.mean, np.sqrt(moments.variance), np.cbrt(moments.third), coarse_histograms.ravel()])


def stack_color_spaces(image: Image) -> Image:
    """Return 11 channels: RGB, HSV, Lab, and HSI's saturation and intensity. HSI's hue nearly equals HSV's."""
    red, green, blue = cv2.split(image)
    intensity = cv2.transform(image, INTENSITY_WEIGHTS)
    saturation = 255 - cv2.divide(cv2.min(cv2.min(red, green), blue), intensity, scale=255)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    return np.asarray(cv2.merge([image, hsv, lab, saturation, intensity]))


def compute_channel_statistics(channels: Image, mask: Mask) -> Floats:
    """Return the mango paper's per-channel mean, standard deviation, variance, entropy, kurtosis and skewness."""
    histograms = _compute_histograms(channels, mask)
    moments = _compute_moments(histograms)
    entropy = -(histograms * np.log2(histograms.clip(min=1e-12))).sum(1)
    nonzero_variance = moments.variance.clip(min=1e-6)
    # arcsinh compresses these two, which a single outlier pixel can make very large.
    kurtosis = np.arcsinh(moments.fourth / nonzero_variance**2)
    skewness = np.arcsinh(moments.third / nonzero_variance**1.5)
    return np.concatenate([moments.mean, np.sqrt(moments.variance), moments.variance, entropy, kurtosis, skewness])
