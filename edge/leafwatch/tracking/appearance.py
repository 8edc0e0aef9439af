"""A template of a plant's leaf pattern, which re-identifies the plant when it returns into view."""

from dataclasses import dataclass

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image
from leafwatch.resizing import resize

TEMPLATE_SIDE_PX = 40
MAX_OFFSET_PX = 5  # in the template; tolerates a slightly different box
MIN_CORRELATION = 0.6
MIN_SIZE_RATIO = 0.8


@dataclass(frozen=True)
class AppearanceTemplate:
    crop: Image
    box_size: tuple[int, int]

    @classmethod
    def from_image(cls, image: Image, box: Box) -> AppearanceTemplate:
        return cls(resize(image[box.slices], TEMPLATE_SIDE_PX, TEMPLATE_SIDE_PX), (box.width, box.height))

    def is_same_plant(self, other: AppearanceTemplate) -> bool:
        if any(min(sides) < MIN_SIZE_RATIO * max(sides) for sides in zip(self.box_size, other.box_size, strict=True)):
            return False
        inner_pattern = other._extract_pattern()[MAX_OFFSET_PX:-MAX_OFFSET_PX, MAX_OFFSET_PX:-MAX_OFFSET_PX]
        correlations = cv2.matchTemplate(self._extract_pattern(), inner_pattern, cv2.TM_CCOEFF_NORMED)
        return float(correlations.max()) >= MIN_CORRELATION

    def _extract_pattern(self) -> Floats:
        """Apply a band-pass filter, which removes the round shape that all plants have."""
        gray = cv2.cvtColor(self.crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
        return np.asarray(cv2.GaussianBlur(gray, (0, 0), 0.7) - cv2.GaussianBlur(gray, (0, 0), 2))
