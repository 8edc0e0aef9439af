"""Synthetic images of calibration targets."""

import cv2
import numpy as np

GRAY_CARD = np.full((240, 320, 3), 118, np.uint8)


def add_vignette(image, corner_gain=0.55):
    ys, xs = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape[:2]), indexing="ij")
    gains = 1 - (1 - corner_gain) * (xs**2 + ys**2) / 2
    return np.rint(image * gains[..., None]).astype(np.uint8)


def render_marker(side_px, corners=None):
    """Draw an ArUco marker in a 400x400 image. `corners` are in units of `side_px`; the default is a rotated square."""
    marker = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_1000).generateImageMarker(17, 700)
    unit_square = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
    rotation = np.float32([[0.8, 0.6], [-0.6, 0.8]])
    centered_corners = (unit_square - 0.5) @ rotation if corners is None else np.float32(corners) - 0.5
    homography = cv2.getPerspectiveTransform(700 * unit_square - 0.5, 4 * (centered_corners * side_px + 200))
    supersampled = cv2.warpPerspective(marker, homography, (1600, 1600), borderValue=255)
    return cv2.cvtColor(cv2.resize(supersampled, (400, 400), interpolation=cv2.INTER_AREA), cv2.COLOR_GRAY2RGB)
