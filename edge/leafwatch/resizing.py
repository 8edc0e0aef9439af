"""Image resizing, shared by training and the device so that a network gets the same pixels from both."""

from typing import Any

import cv2
from numpy.typing import NDArray

MAX_LINEAR_REDUCTION = 2.1  # up to a factor of about 2, linear interpolation skips no pixel


def resize(image: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """Resize `image`, or return it uncopied if it already has that size.

    OpenCV's area filter is fast only for a factor of 2, so a large reduction first resizes to twice the size.
    """
    rows, columns = image.shape[:2]
    if (rows, columns) == (height, width):
        return image
    if columns < MAX_LINEAR_REDUCTION * width or rows < MAX_LINEAR_REDUCTION * height:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    has_even_sides = rows % 2 == 0 and columns % 2 == 0
    if has_even_sides and 3 <= columns / width <= 4 and 3 <= rows / height <= 4:
        halved = resize(image, columns // 2, rows // 2)  # an exact halving is much faster
        return resize(halved, width, height)
    doubled = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(doubled, (width, height), interpolation=cv2.INTER_AREA)


def rescale(image: NDArray[Any], factor: float) -> NDArray[Any]:
    return resize(image, max(1, round(image.shape[1] * factor)), max(1, round(image.shape[0] * factor)))
