"""The hand-crafted features, compared with scikit-image and SciPy."""

from typing import get_args

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import stats
from skimage.feature import graycomatrix, graycoprops
from skimage.filters import threshold_isodata

from leafwatch.features import color, texture, veins
from leafwatch.features.extractor import FeatureExtractor
from leafwatch.features.foliage import segment_foreground
from leafwatch.model_card import ClassifyCard, Feature
from support.scenes import DECAYED, render_scene


@pytest.fixture(scope="module")
def plant_image():
    return cv2.resize(render_scene(DECAYED, seed=2).image, (256, 256), interpolation=cv2.INTER_AREA)


def test_color_moments_and_histogram_match_the_foreground_pixels(plant_image):
    mask = segment_foreground(plant_image)
    pixels = plant_image[mask > 0] / 255
    features = color.compute_moments_and_histograms(plant_image, mask)
    assert features[0:3] == pytest.approx(pixels.mean(0))
    assert features[3:6] == pytest.approx(pixels.std(0))
    assert features[6:9] == pytest.approx(np.cbrt(stats.moment(pixels, 3)))
    assert features[9:41] == pytest.approx(np.bincount(plant_image[mask > 0, 0] // 8, minlength=32) / mask.sum())


def test_kurtosis_and_skewness_match_scipy(plant_image):
    mask = segment_foreground(plant_image)
    pixels = plant_image[mask > 0] / 255
    kurtosis, skewness = np.sinh(color.compute_channel_statistics(plant_image, mask).reshape(6, 3)[4:])
    assert kurtosis == pytest.approx(stats.kurtosis(pixels, fisher=False))
    assert skewness == pytest.approx(stats.skew(pixels))


def test_glcm_features_match_scikit_image(plant_image):
    gray = cv2.cvtColor(plant_image, cv2.COLOR_RGB2GRAY)
    mask = np.pad(np.ones((254, 254), np.uint8), 1)
    matrices = graycomatrix(gray[1:-1, 1:-1] // 16, [1], -np.arange(4) * np.pi / 4, 16, normed=True)
    expected = np.stack([graycoprops(matrices, name)[0] for name in ("ASM", "entropy", "contrast", "correlation")], 1)
    assert texture.compute_glcm_features(gray, mask) == pytest.approx(expected.ravel())


def test_gradient_has_a_single_uniform_binary_pattern():
    gradient = np.tile(np.arange(50, dtype=np.uint8), (50, 1))
    histogram = texture.compute_lbp_histogram(gradient, np.ones_like(gradient))
    assert len(histogram) == 59
    assert histogram.max() == 1
    assert histogram[-1] == 0


def test_noise_has_nonuniform_binary_patterns_at_any_brightness():
    noise = np.random.default_rng(0).integers(100, size=(50, 50), dtype=np.uint8)
    mask = np.ones_like(noise)
    histogram = texture.compute_lbp_histogram(noise, mask)
    assert histogram[-1] > 0.3
    assert texture.compute_lbp_histogram(2 * noise + 30, mask) == pytest.approx(histogram)


def test_veins_are_segmented_under_uneven_illumination():
    expected_mask = np.zeros((256, 256), bool)
    expected_mask[:, 20::24] = True
    gray = (np.linspace(50, 170, 256)[:, None] + np.where(expected_mask, 25, 0)).astype(np.uint8)
    vein_mask = veins.segment_veins(np.dstack([gray] * 3)) > 0
    assert (vein_mask & expected_mask).sum() > 0.95 * (vein_mask | expected_mask).sum()


def test_isodata_threshold_matches_scikit_image(plant_image):
    green = plant_image[..., 1].copy()
    assert veins.compute_isodata_threshold(green) in threshold_isodata(green, return_all=True)


@given(arrays(np.uint8, (24, 24, 3)))
def test_features_of_any_image_are_finite(image):
    card = ClassifyCard(
        architecture="",
        side_px=24,
        least_plant_px=1,
        features=get_args(Feature),
        sift_words="A" * 512,
        labels=("a", "b"),
        healthy_label="a",
        finding_kind="disease",
        threshold=0.5,
    )
    features = FeatureExtractor(card)(image)
    assert np.isfinite(features).all()
    assert len(features) == 105 + 16 + 59 + 3 + 132 + 10 + 354
