"""Applies the light profile's flat-field and color corrections."""

import logging

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image
from leafwatch.settings.profiles import FlatField, LightProfile
from leafwatch.vision.quality import CLIPPED_LEVEL

GAIN_SCALE = 64  # gains are fixed-point bytes, which multiply four times as fast as floats
ASPECT_RATIO_TOLERANCE = 0.01
# Pixels that the sensor clipped must stay clipped, or glare would look like pale tissue. Levels approach clipping along
# this slope, because a step would draw colored fringes on a white raft.
SHOULDER_SLOPE = 2

log = logging.getLogger(__name__)


class ImageCorrection:
    def __init__(self, light: LightProfile) -> None:
        self._flat_field = light.flat_field
        self._color = light.colour
        # The latest image shape and its gains, in one tuple so that threads replace them atomically.
        self._cached_gains: tuple[tuple[int, ...], Image | None] = ((), None)

    def __call__(self, image: Image) -> Image:
        gains = self._get_gains(image.shape)
        if gains is None and not self._color:
            return image
        corrected = image
        brightest = image
        if gains is not None:
            corrected = cv2.multiply(image, gains, scale=1 / GAIN_SCALE)
            brightest = cv2.max(image, corrected)
        if self._color:
            gamma_table = np.rint(255 * np.linspace(0, 1, 256) ** self._color.gamma).astype(np.uint8)
            corrected = cv2.transform(cv2.LUT(corrected, gamma_table), np.array(self._color.matrix, np.float32))
        shoulder = cv2.addWeighted(brightest, SHOULDER_SLOPE, brightest, 0, (1 - SHOULDER_SLOPE) * CLIPPED_LEVEL)
        return cv2.max(corrected, shoulder)

    def matches_aspect_ratio(self, shape: tuple[int, ...]) -> bool:
        """Return whether the flat field, if there is one, applies to an image of `shape`."""
        if not self._flat_field:
            return True
        relative_ratio = shape[1] / shape[0] * self._flat_field.height / self._flat_field.width
        return abs(relative_ratio - 1) <= ASPECT_RATIO_TOLERANCE

    def _get_gains(self, shape: tuple[int, ...]) -> Image | None:
        cached_shape, gains = self._cached_gains
        if self._flat_field and shape != cached_shape:
            gains = self._create_gains(self._flat_field, shape)
            self._cached_gains = (shape, gains)
        return gains

    def _create_gains(self, flat_field: FlatField, shape: tuple[int, ...]) -> Image | None:
        if not self.matches_aspect_ratio(shape):
            log.warning(
                "skipping the flat field: it was measured at %dx%d, and the %dx%d image has another aspect ratio",
                *(flat_field.width, flat_field.height, shape[1], shape[0]),
            )
            return None
        return cv2.merge([cv2.convertScaleAbs(_interpolate_gains(flat_field, shape), alpha=GAIN_SCALE)] * 3)


def _interpolate_gains(flat_field: FlatField, shape: tuple[int, ...]) -> Floats:
    """Stretch the gain grid to `shape`, with its outermost values on the image's edges."""
    grid = np.array(flat_field.gains, np.float32)
    height, width = shape[:2]
    step_x = (grid.shape[1] - 1) / max(1, width - 1)
    step_y = (grid.shape[0] - 1) / max(1, height - 1)
    pixel_to_grid = np.array([[step_x, 0, 0], [0, step_y, 0]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(grid, pixel_to_grid, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
