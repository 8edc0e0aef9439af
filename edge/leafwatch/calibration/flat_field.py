"""Measures the fall-off of the ring light and lens, from images of a plain card that fills the view."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.polynomial import legendre

from leafwatch.calibration.roi import clip_roi
from leafwatch.errors import InputError
from leafwatch.geometry import Box, Floats, Image
from leafwatch.settings.profiles import FlatField
from leafwatch.vision.quality import CLIPPED_LEVEL

SAMPLE_COLUMNS = 64
SAMPLE_ROWS = 48
GAIN_COLUMNS = 13
GAIN_ROWS = 11
POLYNOMIAL_DEGREE = 6  # high enough for the dark center under a close ring light
MIN_PEAK_LEVEL = 40
MIN_CELL_LEVEL = 2
MAX_CLIPPED_FRACTION = 0.005
MAX_LOG_RESIDUAL = 0.06
MAX_GAIN = 3.0


def measure_flat_field(images: Sequence[Image], roi: Box | None) -> FlatField:
    """Fit a polynomial to the logarithm of the card's levels, and return a grid of gains that cancel it.

    The gain is 1 at the center of `roi`, where the exposure is calibrated. Outside `roi`, the edge values continue.
    """
    if any(image.shape != images[0].shape for image in images):
        raise InputError(f"the images must have the same shape; got {sorted({image.shape for image in images})}")
    bounds = Box.from_image(images[0])
    region = clip_roi(roi, images[0])
    clipped_fraction = max(np.mean(image[region.slices].max(2) >= CLIPPED_LEVEL) for image in images)
    if clipped_fraction > MAX_CLIPPED_FRACTION:
        raise InputError("the card is overexposed; use a grey card, or run `leafwatch calibrate exposure` first")
    levels = np.mean([_sample_cell_levels(image, region) for image in images], axis=0)
    if levels.max() < MIN_PEAK_LEVEL or levels.min() < MIN_CELL_LEVEL:
        raise InputError("the card is too dark; run `leafwatch calibrate exposure` first")

    coefficients = _fit_polynomial(np.log(levels))
    # The polynomial's coordinates run from -1 to 1 across the region.
    node_xs = (np.linspace(0, bounds.width, GAIN_COLUMNS) - region.x0) * 2 / region.width - 1
    node_ys = (np.linspace(0, bounds.height, GAIN_ROWS) - region.y0) * 2 / region.height - 1
    center_log_level = _build_design_matrix(np.zeros(1), np.zeros(1)) @ coefficients
    node_log_levels = _build_design_matrix(node_xs.clip(-1, 1), node_ys.clip(-1, 1)) @ coefficients
    gains = np.exp(center_log_level - node_log_levels).reshape(GAIN_ROWS, GAIN_COLUMNS)
    if gains.max() > MAX_GAIN or gains.min() < 1 / MAX_GAIN:
        raise InputError(
            f"the illumination varies by a factor of {gains.max() / gains.min():.1f}, which is too much to correct; "
            "move the ring light further away, or set a smaller roi"
        )
    return FlatField(width=bounds.width, height=bounds.height, gains=gains.round(3).tolist())


def measure_uniformity(image: Image, roi: Box | None) -> float:
    """Return the level of the darkest cell as a fraction of the brightest."""
    levels = _sample_cell_levels(image, clip_roi(roi, image))
    return float(levels.min() / levels.max())


def _sample_cell_levels(image: Image, region: Box) -> Floats:
    pixels = image[region.slices].astype(np.float32)
    return cv2.resize(pixels, (SAMPLE_COLUMNS, SAMPLE_ROWS), interpolation=cv2.INTER_AREA).mean(2)


def _fit_polynomial(log_levels: Floats) -> Floats:
    """Return the least-squares coefficients. Raises `InputError` if the levels are not smooth."""
    cell_xs = (np.arange(SAMPLE_COLUMNS) + 0.5) * 2 / SAMPLE_COLUMNS - 1
    cell_ys = (np.arange(SAMPLE_ROWS) + 0.5) * 2 / SAMPLE_ROWS - 1
    design_matrix = _build_design_matrix(cell_xs, cell_ys)
    coefficients: Floats = np.linalg.lstsq(design_matrix, log_levels.ravel())[0]
    residuals = np.abs(design_matrix @ coefficients - log_levels.ravel())
    if np.quantile(residuals, 0.995) > MAX_LOG_RESIDUAL:
        raise InputError("the image shows edges, marks or shadows; fill the whole view with a plain, matt card")
    return coefficients


def _build_design_matrix(xs: Floats, ys: Floats) -> Floats:
    """Evaluate the Legendre terms of total degree up to `POLYNOMIAL_DEGREE`, with one row per grid point."""
    grid_xs, grid_ys = np.meshgrid(xs, ys)
    terms: Floats = legendre.legvander2d(grid_xs.ravel(), grid_ys.ravel(), [POLYNOMIAL_DEGREE, POLYNOMIAL_DEGREE])
    degrees = np.arange(POLYNOMIAL_DEGREE + 1)
    total_degrees = np.add.outer(degrees, degrees).ravel()
    return terms[:, total_degrees <= POLYNOMIAL_DEGREE]
