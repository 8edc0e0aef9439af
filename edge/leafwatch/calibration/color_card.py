"""Fits a gamma curve and a color matrix to an image of a 24-patch ColorChecker."""

from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from leafwatch.errors import InputError
from leafwatch.geometry import Floats, Image
from leafwatch.resizing import rescale
from leafwatch.settings.profiles import ColourCorrection, LightProfile
from leafwatch.vision.correction import ImageCorrection
from leafwatch.vision.quality import CLIPPED_LEVEL

MAX_SEARCH_SIDE_PX = 1600
MIN_USABLE_PATCHES = 18
MAX_PATCH_STD = 12  # standard deviation of the 8-bit levels within one patch
MAX_MEAN_DELTA_E = 8.0  # CIE76
MAX_PATCH_DELTA_E = 20.0
GAMMA_CANDIDATES = np.geomspace(0.3, 3, 120)
PATCH_NAMES = (
    *("dark skin", "light skin", "blue sky", "foliage", "blue flower", "bluish green"),
    *("orange", "purplish blue", "moderate red", "purple", "yellow green", "orange yellow"),
    *("blue", "green", "red", "yellow", "magenta", "cyan"),
    *("white", "lightest grey", "light grey", "middle grey", "dark grey", "black"),
)


@dataclass(frozen=True)
class ColorCard:
    """The patches of a detected card that are inside the image and not clipped."""

    patch_names: list[str]
    measured_rgb: Floats
    reference_rgb: Floats  # sRGB

    @classmethod
    def from_image(cls, image: Image) -> ColorCard:
        """Raises `InputError` if there is no card, or if it is occluded or overexposed."""
        image = rescale(image, min(1, MAX_SEARCH_SIDE_PX / max(image.shape)))
        detector = cv2.mcc.CCheckerDetector.create()
        try:
            is_detected = detector.process(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        except cv2.error:  # raised for very small or uniform images
            is_detected = False
        if not is_detected:
            raise InputError("no 24-patch colour card was found; lay it flat, covering at least a third of the image")

        # Axes: patch, channel, statistic (pixel count, mean, standard deviation, maximum, minimum).
        statistics = np.asarray(detector.getBestColorChecker().getChartsRGB()).reshape(24, 3, 5)
        pixel_counts = statistics[:, 0, 0]
        measured_rgb = statistics[..., 1]
        is_nonuniform = statistics[..., 2].max(1) > MAX_PATCH_STD
        if is_nonuniform.any():
            names = ", ".join(compress(PATCH_NAMES, is_nonuniform))
            raise InputError(f"the card is partly covered or has glare; these patches are not uniform: {names}")
        is_usable = (pixel_counts > 0) & (measured_rgb.max(1) < CLIPPED_LEVEL)
        if is_usable.sum() < MIN_USABLE_PATCHES:
            raise InputError(
                f"{is_usable.sum()} patches are inside the image and not overexposed; "
                f"at least {MIN_USABLE_PATCHES} are required"
            )
        reference_rgb = np.asarray(detector.getRefColors(), float).reshape(24, 3)[:, ::-1]
        return cls(list(compress(PATCH_NAMES, is_usable)), measured_rgb[is_usable], reference_rgb[is_usable])

    def compute_delta_e(self, correction: ColourCorrection | None) -> Floats:
        """Return each patch's CIE76 error after `correction`, applied by the same code as in the station."""
        correct_image = ImageCorrection(LightProfile(colour=correction))
        corrected_rgb = correct_image(np.rint(self.measured_rgb[None]).astype(np.uint8))[0]
        return np.asarray(np.linalg.norm(_convert_to_lab(corrected_rgb) - _convert_to_lab(self.reference_rgb), axis=1))

    def fit_correction(self) -> ColourCorrection:
        """Return the correction with the lowest mean error. Raises `InputError` if its errors exceed the limits."""
        candidates = map(self._fit_matrix, GAMMA_CANDIDATES)
        correction = min(candidates, key=lambda candidate: self.compute_delta_e(candidate).mean())
        delta_e = self.compute_delta_e(correction)
        if delta_e.mean() > MAX_MEAN_DELTA_E or delta_e.max() > MAX_PATCH_DELTA_E:
            raise InputError(
                f"the fit is poor: a mean error of {delta_e.mean():.1f} (limit {MAX_MEAN_DELTA_E:g}), and "
                f"{delta_e.max():.1f} on the {self.patch_names[delta_e.argmax()]} patch (limit {MAX_PATCH_DELTA_E:g}). "
                "Check that nothing covers or shades the card, and that the light is white"
            )
        return correction

    def _fit_matrix(self, gamma: float) -> ColourCorrection:
        gamma_corrected = 255 * (self.measured_rgb / 255) ** gamma
        matrix = np.linalg.lstsq(gamma_corrected, self.reference_rgb)[0].T
        return ColourCorrection(gamma=round(gamma, 3), matrix=matrix.clip(-20, 20).round(4).tolist())


def _convert_to_lab(colors_rgb: Floats) -> Floats:
    return np.asarray(cv2.cvtColor((colors_rgb[None] / 255).astype(np.float32), cv2.COLOR_RGB2Lab)[0])
