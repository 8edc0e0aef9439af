"""A plant's image and mask at a fixed size, and the traits that are measured on them."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from leafwatch.geometry import Image, Mask
from leafwatch.resizing import resize
from leafwatch.vision.types import Plant, Traits

CROP_SIDE_PX = 160
CHANNEL_MEAN_MATRIX = np.full((1, 3), 1 / 3)
LEVELS = np.arange(256).reshape(1, -1, 1)
RIM_KERNEL = np.ones((5, 5), np.uint8)
# Lower and upper bounds in OpenCV's HSV, whose hue is half the angle.
YELLOW_RANGE = (np.array([21, 90, 110]), np.array([29, 255, 255]))
BROWN_RANGE = (np.array([8, 65, 15]), np.array([20, 255, 255]))


@dataclass(frozen=True)
class PlantCrop:
    """The plant's box, stretched to a square."""

    image: Image
    mask: Mask  # 0 or 1

    @classmethod
    def from_image(cls, image: Image, plant: Plant, side_px: int = CROP_SIDE_PX) -> PlantCrop:
        crop = resize(image[plant.box.slices], side_px, side_px)
        mask = plant.render_mask(side_px, side_px).view(np.uint8)
        return cls(crop, _refine_mask(crop, mask, cell_px=side_px / min(plant.coarse_mask.shape)))

    def mask_background(self) -> Image:
        return cv2.bitwise_and(self.image, self.image, mask=self.mask)

    @cached_property
    def inner_mask(self) -> Mask:
        """The mask without its rim, where the background shows through."""
        eroded = cv2.erode(self.mask, RIM_KERNEL)
        return eroded if eroded.any() else self.mask


def _refine_mask(crop: Image, mask: Mask, cell_px: float) -> Mask:
    """Remove rim pixels that are nearer the background's color than the plant's.

    A small plant's mask is coarse, and the raft inside its rim would be classified as affected tissue.
    """
    kernel_side = 2 * round(cell_px) + 1
    interior = cv2.erode(mask, np.ones((kernel_side, kernel_side), np.uint8))
    if not interior.any() or mask.all():
        return mask
    background_distance = _measure_color_distance(crop, 1 - mask)
    plant_distance = _measure_color_distance(crop, interior)
    return np.asarray(mask * ((interior > 0) | (background_distance >= plant_distance)))


def _measure_color_distance(crop: Image, reference_mask: Mask) -> Image:
    """Return each pixel's mean absolute difference from the mean color under `reference_mask`."""
    # A lookup table is ten times as fast as OpenCV's subtraction of a scalar color.
    table = np.abs(LEVELS - np.rint(cv2.mean(crop, reference_mask)[:3])).astype(np.uint8)
    return cv2.transform(cv2.LUT(crop, table), CHANNEL_MEAN_MATRIX)


def measure_traits(plant: Plant, crop: PlantCrop, mm_per_px: float | None) -> Traits:
    rows, columns = plant.coarse_mask.shape
    outline = np.concatenate(cv2.findContours(plant.coarse_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
    cell_px = np.array([plant.box.width / columns, plant.box.height / rows], np.float32)
    diameter_px = 2 * cv2.minEnclosingCircle(outline.astype(np.float32) * cell_px)[1] + float(cell_px.mean())
    red, green, blue, _ = cv2.mean(crop.image, crop.inner_mask)
    hsv = cv2.cvtColor(crop.image, cv2.COLOR_RGB2HSV)
    return Traits(
        diameter_px=round(diameter_px),
        area_mm2=round(plant.area_px * mm_per_px**2, 1) if mm_per_px else None,
        diameter_mm=round(diameter_px * mm_per_px, 1) if mm_per_px else None,
        greenness=round((2 * green - red - blue) / max(1, red + green + blue), 3),
        yellow_share=round(cv2.mean(cv2.inRange(hsv, *YELLOW_RANGE), crop.inner_mask)[0] / 255, 4),
        brown_share=round(cv2.mean(cv2.inRange(hsv, *BROWN_RANGE), crop.inner_mask)[0] / 255, 4),
    )
