"""The stored image of one plant of a baseline, from which the baseline can be rebuilt for any model."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from PIL.PngImagePlugin import PngInfo

from leafwatch.geometry import Box, Image, Mask
from leafwatch.image_io import open_image
from leafwatch.resizing import rescale
from leafwatch.vision.classify import compute_crop_box
from leafwatch.vision.color_cast import ColorCast
from leafwatch.vision.detect import CONTEXT_PX, compute_detector_scale
from leafwatch.vision.types import Plant

MAX_FRAME_PIXELS = 1_320_000  # the largest input of any detector
INPAINT_RADIUS_PX = 3


@dataclass(frozen=True)
class BaselineSample:
    """Stored as a PNG whose alpha channel is `mask`."""

    image: Image
    mask: Mask  # 0 or 255
    source: str
    color_cast: ColorCast | None  # already corrected in `image`

    @classmethod
    def from_image(cls, image: Image, plant: Plant, source: str, excluded_mask: Mask | None = None) -> BaselineSample:
        """Crop `plant`. Where `excluded_mask` is nonzero, the plant is inpainted from the surrounding tissue."""
        frame = Box.from_image(image)
        scale = compute_detector_scale(image, MAX_FRAME_PIXELS)
        detector_window = plant.box.pad(round(CONTEXT_PX / scale)).intersect(frame)
        window = Box.union([compute_crop_box(plant, frame), detector_window])
        full_mask = np.zeros((window.height, window.width), np.uint8)
        full_mask[plant.box.translate(-window.x0, -window.y0).slices] = plant.render_mask() * 255
        crop = rescale(image[window.slices], scale)
        mask = cv2.inRange(rescale(full_mask, scale), np.array(128), np.array(255))
        if excluded_mask is not None:
            crop = _inpaint_tissue(crop, mask, rescale((excluded_mask[window.slices] > 0) * np.uint8(255), scale))
        crop = plant.color_cast.correct_image(crop) if plant.color_cast else crop.copy()
        return cls(crop, mask, source, plant.color_cast)

    @classmethod
    def from_file(cls, path: Path) -> BaselineSample:
        with open_image(path) as png:
            pixels = np.asarray(png.convert("RGBA"))
            metadata = png.info
            color_cast = ColorCast(*map(float, metadata["cast"].split())) if "cast" in metadata else None
            if not pixels[..., 3].any():
                raise ValueError("its alpha channel marks no plant")
        source = metadata.get("source", path.name)
        return cls(np.ascontiguousarray(pixels[..., :3]), pixels[..., 3].copy(), source, color_cast)

    @property
    def plant(self) -> Plant:
        box = Box.from_mask(self.mask)
        return Plant(box, cv2.countNonZero(self.mask), is_truncated=False, coarse_mask=self.mask[box.slices])

    @property
    def file_name(self) -> str:
        """A hash of the content, so that an image that is added twice counts once."""
        return f"{hashlib.sha256(self.image.tobytes()).hexdigest()[:16]}.png"

    def to_png(self) -> bytes:
        metadata = PngInfo()
        metadata.add_text("source", self.source.encode(errors="replace").decode())
        if self.color_cast:
            metadata.add_text("cast", " ".join(map(repr, self.color_cast)))
        buffer = io.BytesIO()
        PIL.Image.fromarray(np.dstack([self.image, self.mask])).save(buffer, "PNG", pnginfo=metadata, compress_level=1)
        return buffer.getvalue()


def _inpaint_tissue(crop: Image, plant_mask: Mask, excluded_mask: Mask) -> Image:
    excluded_mask = cv2.dilate(excluded_mask, np.ones((9, 9), np.uint8))
    # The background must not bleed in, so the plant's rim is inpainted too, and then restored.
    is_source = (cv2.erode(plant_mask, np.ones((7, 7), np.uint8)) > 0) & (excluded_mask == 0)
    is_near_excluded = cv2.dilate(excluded_mask, np.ones((21, 21), np.uint8)) > 0
    inpaint_mask = (is_near_excluded & ~is_source).view(np.uint8)
    inpainted = cv2.inpaint(np.ascontiguousarray(crop), inpaint_mask, INPAINT_RADIUS_PX, cv2.INPAINT_TELEA)
    is_replaced = (excluded_mask > 0) & (plant_mask > 0)
    return np.where(is_replaced[..., None], inpainted, crop)
