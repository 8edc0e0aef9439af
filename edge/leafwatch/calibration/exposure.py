"""Calibrates exposure, gain and white balance on a gray card, and measures the ambient light."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leafwatch.calibration.roi import clip_roi
from leafwatch.capture.camera_parameters import CameraParameters, ParameterRange
from leafwatch.errors import InputError
from leafwatch.geometry import Box, Floats, Image
from leafwatch.settings.profiles import LightProfile, WhiteBalance
from leafwatch.vision.color_cast import MAX_MAGENTA_GREEN_RATIO
from leafwatch.vision.quality import CLIPPED_LEVEL

CARD_FRACTION = 0.3  # the measured area: this fraction of the roi's width and height, at its center
MAX_NONUNIFORMITY = 0.3  # range of the card's levels, relative to their median
LEVEL_TOLERANCE = 0.02  # relative to the target level, as are the next two
COARSE_LEVEL_TOLERANCE = 0.3
MAX_LEVEL_ERROR = 4 * LEVEL_TOLERANCE
MAX_EXPOSURE_ITERATIONS = 20
MAX_BALANCE_ITERATIONS = 5
MAX_GAIN_DB = 18.0  # higher gain mostly amplifies noise
MAX_AMBIENT_FRACTION = 0.1
DOUBLING_GAIN_DB = 20 * math.log10(2)
NEUTRAL_WHITE_BALANCE = WhiteBalance(red=1, blue=1)
AMBIENT_LIGHT_ADVICE = "Shroud the camera, or patrol in the dark period"


@dataclass(frozen=True)
class ExposureMeasurement:
    profile: LightProfile
    levels_rgb: Floats
    ambient_fraction: float | None  # in the channel where it is highest; None if the ring light cannot be switched


class _ExposureStep(NamedTuple):
    exposure_us: float
    gain_db: float | None
    level: float


class ExposureCalibrator:
    def __init__(
        self,
        capture_image: Callable[[LightProfile | None], Image],
        parameters: CameraParameters,
        roi: Box | None,
        light_driver: str,
        target_level: float,
        max_exposure_us: float,
    ) -> None:
        if not parameters.exposure_us:
            raise InputError(f"the exposure of {parameters.camera_name} cannot be set")
        self._capture_image = capture_image
        self._roi = roi
        self._light_driver = light_driver
        self._target_level = target_level
        self._exposure_range = parameters.exposure_us
        self._balance_range = parameters.balance_ratio
        self._gain_range = parameters.gain_db
        if self._gain_range:
            self._gain_range = self._gain_range._replace(maximum=min(self._gain_range.maximum, MAX_GAIN_DB))
        self._max_exposure_us = self._exposure_range.clamp(max_exposure_us)
        # Levels are proportional to this power of the light: 1 for a linear camera, 0.45 with gamma encoding.
        self._response_exponent = 1.0

    def calibrate_profile(self, initial_profile: LightProfile) -> tuple[ExposureMeasurement, ExposureMeasurement]:
        """Return the measurements before and after calibration. Raises `InputError` if the target is unreachable."""
        initial_levels = self._measure_levels(None)
        profile = self._adjust_exposure(self._make_starting_profile(initial_profile), COARSE_LEVEL_TOLERANCE)
        self._check_card_uniformity(profile)
        self._response_exponent = self._measure_response_exponent(profile)
        profile = self._adjust_exposure(profile)

        initial_ambient_fraction = None
        final_ambient_fraction = None
        if self._light_driver == "none":
            self._check_not_magenta(profile)
        else:
            ambient_fractions = self._measure_ambient_fractions(profile)
            initial_ambient_fraction = float(ambient_fractions.max())
            profile, ambient_fractions = self._reduce_ambient_light(profile, ambient_fractions)
            _check_ambient_fractions(ambient_fractions)
            final_ambient_fraction = float(ambient_fractions.max())

        profile = self._adjust_white_balance(profile)
        final_levels = self._measure_levels(profile)
        self._check_final_level(final_levels.max())
        return (
            ExposureMeasurement(initial_profile, initial_levels, initial_ambient_fraction),
            ExposureMeasurement(profile, final_levels, final_ambient_fraction),
        )

    def _make_starting_profile(self, profile: LightProfile) -> LightProfile:
        """Start from the camera's current exposure and gain, and omit the parameters that it does not have."""
        white_balance = profile.white_balance or NEUTRAL_WHITE_BALANCE
        return profile.model_copy(
            update={
                "exposure_us": self._exposure_range.current,
                "gain_db": self._gain_range.current if self._gain_range else None,
                "white_balance": white_balance if self._balance_range else None,
            }
        )

    def _capture_card_pixels(self, profile: LightProfile | None) -> Image:
        """Return the pixels at the center of the roi, with shape (pixel_count, 3)."""
        image = self._capture_image(profile)
        region = clip_roi(self._roi, image)
        margin_x = round(region.width * (1 - CARD_FRACTION) / 2)
        margin_y = round(region.height * (1 - CARD_FRACTION) / 2)
        card = Box(region.x0 + margin_x, region.y0 + margin_y, region.x1 - margin_x, region.y1 - margin_y)
        return image[card.slices].reshape(-1, 3)

    def _measure_levels(self, profile: LightProfile | None) -> Floats:
        """Return the card's mean level per channel, at least 0.5 so that ratios are finite."""
        return np.maximum(self._capture_card_pixels(profile).mean(0), 0.5)

    def _check_card_uniformity(self, profile: LightProfile) -> None:
        pixels = self._capture_card_pixels(profile)
        brightest_channel = pixels.mean(0).argmax()
        low, median, high = np.percentile(pixels[:, brightest_channel], [3, 50, 97])
        if high - low > MAX_NONUNIFORMITY * median + 4:
            raise InputError(
                f"the centre of the image is not a uniform grey (levels {low:.0f} to {high:.0f}); "
                "fill it with the card, without glare"
            )

    def _check_not_magenta(self, profile: LightProfile) -> None:
        """Reject grow lights, which look magenta with both the current and a neutral white balance."""
        neutral = profile.model_copy(update={"white_balance": NEUTRAL_WHITE_BALANCE if self._balance_range else None})
        if _is_magenta(self._measure_levels(profile)) and _is_magenta(self._measure_levels(neutral)):
            raise InputError(
                "the light is magenta, and the ring light cannot be measured separately because `light.driver` is "
                f"none. {AMBIENT_LIGHT_ADVICE}"
            )

    def _check_final_level(self, level: float) -> None:
        if abs(level / self._target_level - 1) <= MAX_LEVEL_ERROR:
            return
        is_too_dark = level < self._target_level
        advice = "open the iris, add light, or allow a longer exposure" if is_too_dark else "close the iris"
        raise InputError(f"the card's closest level is {level:.0f}, expected {self._target_level:.0f}: {advice}")

    def _measure_response_exponent(self, profile: LightProfile) -> float:
        """Halve the signal and compare the levels.

        This varies the gain if possible, because a flash may be shorter than both exposure times.
        """
        assert profile.exposure_us
        gain_range = self._gain_range
        if gain_range and profile.gain_db is not None and gain_range.maximum - gain_range.minimum >= DOUBLING_GAIN_DB:
            high_gain_db = max(profile.gain_db, gain_range.minimum + DOUBLING_GAIN_DB)
            gain_factor = 10 ** ((high_gain_db - profile.gain_db) / 20)
            exposure_us = self._exposure_range.clamp(profile.exposure_us / gain_factor)
            full_signal = {"gain_db": high_gain_db, "exposure_us": exposure_us}
            half_signal = {"gain_db": high_gain_db - DOUBLING_GAIN_DB, "exposure_us": exposure_us}
        else:
            full_signal = {"exposure_us": self._exposure_range.clamp(profile.exposure_us)}
            half_signal = {"exposure_us": self._exposure_range.clamp(profile.exposure_us / 2)}
        full_level = self._measure_levels(profile.model_copy(update=full_signal)).max()
        half_level = self._measure_levels(profile.model_copy(update=half_signal)).max()
        return min(1.2, max(0.4, math.log2(full_level / half_level)))

    def _adjust_exposure(self, profile: LightProfile, tolerance: float = LEVEL_TOLERANCE) -> LightProfile:
        """Bring the brightest channel as close to the target level as the parameter ranges allow."""
        profile = self._scale_signal(profile, 1)
        previous_step = None
        for _ in range(MAX_EXPOSURE_ITERATIONS):
            level = float(self._measure_levels(profile).max())
            if abs(level / self._target_level - 1) <= tolerance:
                break
            step = _ExposureStep(profile.exposure_us or 0, profile.gain_db, level)
            if previous_step and _exceeds_flash_duration(step, previous_step):
                self._max_exposure_us = previous_step.exposure_us
                step = step._replace(exposure_us=previous_step.exposure_us)
                profile = profile.model_copy(update={"exposure_us": step.exposure_us})
            previous_step = step
            if level >= CLIPPED_LEVEL:
                factor = 0.25
            else:
                factor = min(8, (self._target_level / level) ** (1 / self._response_exponent))
            scaled_profile = self._scale_signal(profile, factor)
            if scaled_profile == profile:
                break
            profile = scaled_profile
        return profile

    def _scale_signal(self, profile: LightProfile, factor: float) -> LightProfile:
        """Multiply the signal by `factor`, using first the exposure time, then the dimmer, then the gain."""
        gain_range = self._gain_range or ParameterRange(0, 0, 0)
        base_gain_db = gain_range.clamp(0)
        gain_factor = 10 ** (((profile.gain_db or 0) - base_gain_db) / 20)
        required_us = factor * (profile.exposure_us or 0) * gain_factor  # at the base gain
        brightness_percent = profile.brightness_percent
        if self._light_driver == "serial" and required_us > self._max_exposure_us and brightness_percent < 100:
            required_us = required_us * max(brightness_percent, 1) / 100
            brightness_percent = 100
        exposure_us = self._exposure_range.clamp(round(min(required_us, self._max_exposure_us)))
        gain_db = None
        if self._gain_range:
            additional_gain_db = max(0, 20 * math.log10(required_us / exposure_us))
            gain_db = gain_range.clamp(round(base_gain_db + additional_gain_db, 1))
        return profile.model_copy(
            update={"exposure_us": exposure_us, "gain_db": gain_db, "brightness_percent": brightness_percent}
        )

    def _measure_ambient_fractions(self, profile: LightProfile) -> Floats:
        """Return, per channel, the fraction of the light that remains with the ring light off."""
        levels_off = self._measure_levels(profile.model_copy(update={"brightness_percent": 0}))
        levels_on = self._measure_levels(profile)
        return np.asarray(np.minimum(0.999, (levels_off / levels_on) ** (1 / self._response_exponent)))

    def _reduce_ambient_light(self, profile: LightProfile, fractions: Floats) -> tuple[LightProfile, Floats]:
        """Raise the dimmer to 100%, then halve the exposure time, while that lowers the ambient `fractions`.

        A shorter exposure helps only with a flash, which emits all its light within the exposure.
        """
        while fractions.max() > MAX_AMBIENT_FRACTION:
            previous_max_exposure_us = self._max_exposure_us
            if self._light_driver == "serial" and profile.brightness_percent < 100:
                candidate = profile.model_copy(update={"brightness_percent": 100})
                max_relative_ratio = 1.0
            else:
                self._max_exposure_us = self._exposure_range.clamp((profile.exposure_us or 0) / 2)
                candidate = profile
                max_relative_ratio = 0.9
            candidate = self._adjust_exposure(candidate)
            candidate_fractions = self._measure_ambient_fractions(candidate)
            max_ratio = max_relative_ratio * _compute_ambient_ratio(fractions)
            is_improvement = _compute_ambient_ratio(candidate_fractions) < max_ratio
            min_level = (1 - MAX_LEVEL_ERROR) * self._target_level
            if not is_improvement or self._measure_levels(candidate).max() < min_level:
                self._max_exposure_us = previous_max_exposure_us
                break
            profile = candidate
            fractions = candidate_fractions
        return profile, fractions

    def _adjust_white_balance(self, profile: LightProfile) -> LightProfile:
        for _ in range(MAX_BALANCE_ITERATIONS):
            levels = self._measure_levels(profile)
            balance = profile.white_balance
            if not self._balance_range or not balance or np.ptp(levels) <= LEVEL_TOLERANCE * levels.max():
                return profile
            ratios = np.array([balance.red, balance.green, balance.blue])
            ratios = ratios * (levels[1] / levels) ** (1 / self._response_exponent)
            # Normalize green to 1, unless another ratio would then be below the camera's minimum.
            ratios *= max(1 / ratios[1], self._balance_range.minimum / ratios.min())
            red, green, blue = (self._balance_range.clamp(round(float(ratio), 3)) for ratio in ratios)
            balance = WhiteBalance(red=red, green=green, blue=blue)
            profile = self._adjust_exposure(profile.model_copy(update={"white_balance": balance}))
        raise InputError("the white balance did not converge; check that the card is grey and the light is white")


def _exceeds_flash_duration(step: _ExposureStep, previous_step: _ExposureStep) -> bool:
    """Whether a longer exposure at the same gain failed to raise the level."""
    is_longer = step.exposure_us > 1.02 * previous_step.exposure_us
    return is_longer and step.gain_db == previous_step.gain_db and 2 < step.level < 1.003 * previous_step.level


def _compute_ambient_ratio(ambient_fractions: Floats) -> float:
    """Return the ratio of ambient light to ring light in the worst channel."""
    return float(ambient_fractions.max() / (1 - ambient_fractions.max()))


def _check_ambient_fractions(ambient_fractions: Floats) -> None:
    if ambient_fractions.min() > 1 - MAX_AMBIENT_FRACTION:
        raise InputError(
            f"switching the ring light makes no difference: check its power and wiring. Or: {AMBIENT_LIGHT_ADVICE}"
        )
    if np.ptp(ambient_fractions) > MAX_AMBIENT_FRACTION:
        raise InputError(
            f"coloured ambient light is still {ambient_fractions.max():.0%} of the total at the best settings. "
            f"{AMBIENT_LIGHT_ADVICE}"
        )


def _is_magenta(levels_rgb: Floats) -> bool:
    red, green, blue = levels_rgb
    return bool(green < MAX_MAGENTA_GREEN_RATIO * min(red, blue))
