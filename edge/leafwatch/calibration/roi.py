"""The part of an image that calibration measures."""

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Image


def clip_roi(roi: Box | None, image: Image) -> Box:
    """Return the part of `roi` inside `image`, or the whole image if `roi` is None."""
    bounds = Box.from_image(image)
    region = roi.intersect(bounds) if roi else bounds
    if not region.area:
        raise InputError(f"the roi lies outside the {bounds.width}x{bounds.height} image")
    return region
