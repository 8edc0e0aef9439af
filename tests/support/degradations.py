"""Functions that make an image unusable, by the quality issue that they cause."""

import cv2
import numpy as np

DEGRADATIONS = {
    "dark": lambda image: image // 8,
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 6),
    "motion_blur": lambda image: cv2.blur(image, (30, 1)),  # reported as `blurred`
    "no_colour": lambda image: cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB),
    "colour_cast": lambda image: cv2.transform(image, np.diag([1, 0.25, 1])),
    "overexposed": lambda image: cv2.convertScaleAbs(image, alpha=20),
}
