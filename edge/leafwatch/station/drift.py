"""Detects frames that are still usable, but have become darker, hazier or less sharp than the first ones."""

from collections import deque
from typing import NamedTuple

import numpy as np

from leafwatch.codes import Drift
from leafwatch.geometry import Box, Image, Mask
from leafwatch.vision.quality import CLIPPED_LEVEL, measure_highlight_level, measure_sharpness
from leafwatch.vision.types import Plant

DRIFT_MESSAGES: dict[Drift, str] = {
    "fading_light": "the frames have become darker: the ring light may be fading",
    "fogged_lens": "the frames have lost contrast: the lens may be fogged or dirty",
    "lost_focus": "the frames have become less sharp: the camera may be out of focus",
}
MAX_BRIGHTNESS_LOSS = 0.2  # fraction of the reference
MAX_HAZE_INCREASE = 0.15
MAX_SHARPNESS_LOSS = 0.33  # fraction of the reference
CLEAR_FRACTION = 0.5  # of each limit; a condition clears at or below it
SUBSAMPLING_STEP_PX = 8
CHECKS_PER_WINDOW = 10


class OpticsSample(NamedTuple):
    """Stored as a JSON array, so the order of the fields is fixed."""

    plant_level: float
    background_level: float  # of every pixel outside this plant
    haze: float  # the darkest level of any channel, as a fraction of the brightest
    sharpness: float


def measure_optics(image: Image, plant: Plant) -> OpticsSample:
    subsampled = np.ascontiguousarray(image[::SUBSAMPLING_STEP_PX, ::SUBSAMPLING_STEP_PX])
    inverted = 255 - subsampled
    brightest_level = max(1, *(measure_highlight_level(subsampled, channel) for channel in range(3)))
    darkest_level = 255 - max(measure_highlight_level(inverted, channel) for channel in range(3))

    plant_mask = np.zeros(subsampled.shape[:2], bool)
    plant_box = plant.box.scale(1 / SUBSAMPLING_STEP_PX, 1 / SUBSAMPLING_STEP_PX).intersect(Box.from_image(subsampled))
    if plant_box.area:
        plant_mask[plant_box.slices] = plant.render_mask(plant_box.width, plant_box.height)
    levels = subsampled.max(axis=2)
    return OpticsSample(
        plant_level=_compute_median_level(levels, plant_mask),
        background_level=_compute_median_level(levels, ~plant_mask),
        haze=darkest_level / brightest_level,
        sharpness=measure_sharpness(image),
    )


class DriftDetector:
    """Compares the median of the latest `window_size` samples with `reference`, by default that of the first ones."""

    def __init__(self, window_size: int, reference: OpticsSample | None) -> None:
        self._samples: deque[OpticsSample] = deque(maxlen=window_size)
        self._window_size = window_size
        self._check_interval = max(1, window_size // CHECKS_PER_WINDOW)
        self._sample_count = 0
        self.reference = reference

    def add_sample(self, sample: OpticsSample) -> dict[Drift, bool]:
        """Return whether each condition holds. Conditions between the clear level and the limit are omitted."""
        self._samples.append(sample)
        self._sample_count += 1
        samples_after_first_window = self._sample_count - self._window_size
        if samples_after_first_window < 0 or samples_after_first_window % self._check_interval:
            return {}
        current = OpticsSample(*map(float, np.median(self._samples, axis=0)))
        if self.reference is None:
            self.reference = current
        sharpness_loss = 1 - current.sharpness / max(0.01, self.reference.sharpness)
        limit_fractions: dict[Drift, float] = {
            "fading_light": _compute_brightness_loss(current, self.reference) / MAX_BRIGHTNESS_LOSS,
            "fogged_lens": (current.haze - self.reference.haze) / MAX_HAZE_INCREASE,
            "lost_focus": sharpness_loss / MAX_SHARPNESS_LOSS,
        }
        return {
            condition: fraction >= 1
            for condition, fraction in limit_fractions.items()
            if not CLEAR_FRACTION < fraction < 1
        }


def _compute_median_level(levels: Image, mask: Mask) -> float:
    return float(np.median(levels[mask] if mask.any() else levels))


def _compute_brightness_loss(current: OpticsSample, reference: OpticsSample) -> float:
    """Both regions must darken: a darker cultivar changes only the plant, and a closing canopy only the background."""
    plant_loss = 1 - current.plant_level / max(1, reference.plant_level)
    if reference.background_level < CLIPPED_LEVEL:
        background_loss = 1 - current.background_level / max(1, reference.background_level)
        return min(plant_loss, background_loss)
    return 0 if current.background_level >= CLIPPED_LEVEL else plant_loss
