"""Measures millimeters per pixel from an ArUco marker of known size."""

import cv2
import numpy as np

from leafwatch.errors import InputError
from leafwatch.geometry import Floats, Image
from leafwatch.vision.aruco import ARUCO_DICTIONARIES

MIN_MARKER_SIDE_PX = 50
MAX_RELATIVE_SIDE_DIFFERENCE = 0.04


def measure_scale(image: Image, marker_mm: float) -> float:
    """Return millimeters per pixel, to four significant digits. `marker_mm` is the side of the black square."""
    corners = _detect_marker_corners(image)
    sides_px = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2)
    diagonals_px = np.linalg.norm(corners[:, :2] - corners[:, 2:], axis=2)
    mean_side_px = sides_px.mean()
    tolerance_px = MAX_RELATIVE_SIDE_DIFFERENCE * mean_side_px
    if np.ptp(sides_px.mean(1)) > tolerance_px:
        raise InputError("markers of different sizes are in view; leave only the one that you measured")
    if mean_side_px < MIN_MARKER_SIDE_PX:
        raise InputError(f"the marker is {mean_side_px:.0f} pixels wide; at least {MIN_MARKER_SIDE_PX} are required")
    side_estimates_px = np.hstack([sides_px, diagonals_px / np.sqrt(2)])  # all equal for a square
    if np.ptp(side_estimates_px, axis=1).max() > tolerance_px:
        raise InputError("the marker is tilted or bent; lay it flat and perpendicular to the camera's axis")
    return float(f"{marker_mm / mean_side_px:.4g}")


def _detect_marker_corners(image: Image) -> Floats:
    """Return the corners in pixels, with shape (marker_count, 4, 2)."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    parameters.errorCorrectionRate = 0.3
    dictionaries = [cv2.aruco.getPredefinedDictionary(dictionary_id) for dictionary_id in ARUCO_DICTIONARIES.values()]
    detector = cv2.aruco.ArucoDetector(dictionaries, parameters)
    corners = detector.detectMarkersMultiDict(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[0]
    if not len(corners):
        raise InputError("no ArUco marker was found; it needs a white margin and must be fully in view")
    return np.array(corners, np.float64).reshape(-1, 4, 2)
