"""Conversion of GenICam pixel formats to 8-bit RGB."""

from typing import NamedTuple

import cv2
import numpy as np

from leafwatch.geometry import Image


class PixelFormat(NamedTuple):
    bit_depth: int
    channel_count: int
    opencv_conversion: int | None


# GenICam names a Bayer pattern by its first two pixels. OpenCV's two-letter names start at the second row instead,
# so the four-letter names are used.
_BAYER_CONVERSIONS = {
    "RG": cv2.COLOR_BayerRGGB2RGB,
    "GR": cv2.COLOR_BayerGRBG2RGB,
    "GB": cv2.COLOR_BayerGBRG2RGB,
    "BG": cv2.COLOR_BayerBGGR2RGB,
}
_BIT_DEPTHS = (8, 10, 12, 14, 16)

# In order of preference: 8-bit Bayer needs the least bandwidth.
PIXEL_FORMATS: dict[str, PixelFormat] = {
    **{
        f"Bayer{pattern}{bit_depth}": PixelFormat(bit_depth, 1, conversion)
        for bit_depth in _BIT_DEPTHS
        for pattern, conversion in _BAYER_CONVERSIONS.items()
    },
    **dict.fromkeys(("RGB8", "RGB8Packed"), PixelFormat(8, 3, None)),
    **dict.fromkeys(("BGR8", "BGR8Packed"), PixelFormat(8, 3, cv2.COLOR_BGR2RGB)),
    "RGBa8": PixelFormat(8, 4, cv2.COLOR_RGBA2RGB),
    "BGRa8": PixelFormat(8, 4, cv2.COLOR_BGRA2RGB),
    **{f"Mono{bit_depth}": PixelFormat(bit_depth, 1, cv2.COLOR_GRAY2RGB) for bit_depth in _BIT_DEPTHS},
}


def convert_to_rgb(samples: Image, width: int, height: int, format_name: str) -> Image:
    """Always return a copy, because the camera reuses its buffer. Rows of `samples` may end in padding."""
    bit_depth, channel_count, conversion = PIXEL_FORMATS[format_name]
    rows = samples.reshape(height, -1)[:, : width * channel_count]
    if bit_depth > 8:
        rows = cv2.convertScaleAbs(rows, alpha=255 / (2**bit_depth - 1))
    pixels = rows.reshape(height, width, channel_count)
    return np.array(pixels) if conversion is None else cv2.cvtColor(pixels, conversion)
