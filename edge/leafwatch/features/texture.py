"""Texture features: gray-level co-occurrence matrices (GLCM), local binary patterns (LBP) and SIFT visual words."""

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image, Mask

GLCM_LEVELS = 16
# (row, column) offsets, counterclockwise from 0 degrees.
NEIGHBOR_OFFSETS = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))
MAX_KEYPOINTS = 400
SIFT_DESCRIPTOR_LENGTH = 128


def _build_lbp_bin_table() -> Mask:
    """Give each of the 58 uniform codes (at most two bit transitions) its own bin, and all others the last bin."""
    transition_counts = np.array([(code ^ (code >> 1 | (code & 1) << 7)).bit_count() for code in range(256)])
    is_uniform = transition_counts <= 2
    return np.asarray(np.where(is_uniform, is_uniform.cumsum() - 1, is_uniform.sum()))


LBP_BIN_BY_CODE = _build_lbp_bin_table()


def _crop_interior(values: Mask, row_offset: int = 0, column_offset: int = 0) -> Mask:
    """Return a view without the one-pixel border, shifted by offsets of -1 to 1."""
    height, width = values.shape[:2]
    return values[1 + row_offset : height - 1 + row_offset, 1 + column_offset : width - 1 + column_offset]


def compute_glcm_features(gray: Image, mask: Mask) -> Floats:
    """Return angular second moment, entropy, contrast and correlation at distance 1, in each of four directions."""
    features = []
    row_levels, column_levels = np.indices((GLCM_LEVELS, GLCM_LEVELS))
    for offset in NEIGHBOR_OFFSETS[:4]:
        pair_mask = cv2.bitwise_and(_crop_interior(mask), _crop_interior(mask, *offset))
        pixel_pairs = [_crop_interior(gray), _crop_interior(gray, *offset)]
        counts = cv2.calcHist(pixel_pairs, [0, 1], pair_mask, [GLCM_LEVELS] * 2, [0, 256] * 2)
        probabilities = counts.astype(float) / max(1, counts.sum())

        second_moment = (probabilities**2).sum()
        entropy = -(probabilities * np.log(probabilities.clip(min=1e-12))).sum()
        contrast = (probabilities * (row_levels - column_levels) ** 2).sum()
        row_deviations = row_levels - (probabilities * row_levels).sum()
        column_deviations = column_levels - (probabilities * column_levels).sum()
        covariance = (probabilities * row_deviations * column_deviations).sum()
        std_product = np.sqrt((probabilities * row_deviations**2).sum() * (probabilities * column_deviations**2).sum())
        correlation = covariance / std_product if std_product > 1e-9 else 1
        features += [second_moment, entropy, contrast, correlation]
    return np.array(features)


def compute_lbp_histogram(channel: Image, mask: Mask) -> Floats:
    """Return the normalized 59-bin histogram of uniform patterns over each pixel's eight neighbors."""
    centers = _crop_interior(channel)
    codes = np.zeros_like(centers)
    for bit, offset in enumerate(NEIGHBOR_OFFSETS):
        codes |= (_crop_interior(channel, *offset) >= centers).view(np.uint8) * np.uint8(1 << bit)
    counts = cv2.calcHist([codes], [0], _crop_interior(mask), [256], [0, 256]).ravel()
    return np.bincount(LBP_BIN_BY_CODE, counts) / max(1, counts.sum())


def compute_sift_descriptors(gray: Image, mask: Mask) -> Floats:
    # Leaves are smooth: with the default contrast threshold, most have no keypoint.
    _, descriptors = cv2.SIFT.create(MAX_KEYPOINTS, contrastThreshold=0.01).detectAndCompute(gray, mask)
    return np.zeros((0, SIFT_DESCRIPTOR_LENGTH), np.float32) if descriptors is None else np.asarray(descriptors)


def compute_word_histogram(descriptors: Floats, vocabulary: Floats) -> Floats:
    """Return the fraction of `descriptors` nearest to each row of `vocabulary`."""
    nearest_words = ((vocabulary**2).sum(1) - 2 * descriptors @ vocabulary.T).argmin(1)
    return np.bincount(nearest_words, minlength=len(vocabulary)) / max(1, len(descriptors))
