"""Models how color varies over healthy tissue, and measures how far each pixel of a plant deviates from that."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from leafwatch.geometry import Floats
from leafwatch.vision.plant_crop import PlantCrop

NORMALIZED_BRIGHTNESS = 120  # each plant is scaled to it, so that exposure has no effect
# Shadows and highlights shift lightness and yellowness, while nearly every symptom reduces green. Only a shift toward
# red therefore has the full weight of 1.
LIGHTNESS_WEIGHT = 0.5
YELLOWNESS_WEIGHT = 0.35
GREENNESS_WEIGHT = 0.35
MIN_VARIANCE = 1.0
PATCH_SIDE_PX = 7


@dataclass(frozen=True)
class PlantColors:
    """Colors in OpenCV's CIELAB, ordered lightness (L), yellowness (b), redness (a)."""

    median: Floats
    offsets: Floats  # of each pixel from `median`
    crop: PlantCrop

    @classmethod
    def from_crop(cls, crop: PlantCrop) -> PlantColors:
        brightness = float(np.mean(cv2.mean(crop.image, crop.inner_mask)[:2]))
        normalized = cv2.convertScaleAbs(crop.image, alpha=NORMALIZED_BRIGHTNESS / max(1.0, brightness))
        lightness, redness, yellowness = cv2.split(cv2.cvtColor(normalized, cv2.COLOR_RGB2LAB))
        channels = [lightness, yellowness, redness]
        median = np.array([_compute_median(channel, crop.inner_mask) for channel in channels])
        offsets = cv2.subtract(cv2.merge(channels), (*median, 0), dtype=cv2.CV_32F)  # type: ignore[call-overload]
        return cls(median, offsets, crop)

    @property
    def median_chroma(self) -> Floats:
        return self.median[1:]

    def compute_deviation_map(self, whitening: Floats) -> Floats:
        """Return each pixel's deviation, in standard deviations of healthy tissue.

        The map extends slightly past the mask, whose outline may cross a lesion.
        """
        lightness, yellowness, redness = cv2.split(cv2.transform(self.offsets, whitening))
        distance = cv2.magnitude(cv2.magnitude(lightness, yellowness), cv2.max(redness, -GREENNESS_WEIGHT * redness))
        # The background shows through at the mask's rim, so the rim is extrapolated from the interior.
        interior = cv2.erode(self.crop.mask, np.ones((3, 3), np.uint8)).astype(np.float32)
        weighted_sum = cv2.GaussianBlur(distance * interior, (9, 9), 1)
        weights = cv2.GaussianBlur(interior, (9, 9), 1)
        return np.asarray(weighted_sum / (weights + 1e-9))

    def measure_worst_patch(self, deviation_map: Floats) -> float:
        return float(cv2.blur(deviation_map * self.crop.inner_mask, (PATCH_SIDE_PX, PATCH_SIDE_PX)).max())


def fit_whitening(plants: Sequence[PlantColors]) -> Floats:
    """Return a triangular whitening matrix. Its last row gives the redness that lightness and yellowness leave."""
    covariances = []
    for plant in plants:
        offsets = plant.offsets[plant.crop.inner_mask > 0]
        covariances.append(offsets.T @ offsets / len(offsets))
    # The fifth with the most variance is dropped, so that an affected sample does not make its symptom look normal.
    inliers = sorted(covariances, key=np.linalg.det)[: len(covariances) - len(covariances) // 5]
    whitening = np.linalg.inv(np.linalg.cholesky(np.mean(inliers, 0) + MIN_VARIANCE * np.eye(3)))
    return np.asarray(whitening * np.array([[LIGHTNESS_WEIGHT], [YELLOWNESS_WEIGHT], [1]]))


def _compute_median(channel: Floats, mask: Floats) -> float:
    cumulative_counts = np.cumsum(cv2.calcHist([channel], [0], mask, [256], [0, 256]))
    return float(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))
