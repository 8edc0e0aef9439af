import numpy as np
import pytest

from leafwatch import InputError
from leafwatch.calibration.flat_field import measure_flat_field, measure_uniformity
from leafwatch.geometry import Box
from leafwatch.settings.profiles import LightProfile
from leafwatch.vision.correction import ImageCorrection
from support.calibration_images import GRAY_CARD, add_vignette
from support.scenes import HEALTHY, render_scene


@pytest.fixture(scope="module")
def correct_image():
    noise = np.random.default_rng(0).normal(0, 3, GRAY_CARD.shape)
    noisy_card = (add_vignette(GRAY_CARD) + noise).astype(np.uint8)
    return ImageCorrection(LightProfile(flat_field=measure_flat_field([noisy_card], None)))


def test_flat_field_removes_vignetting(correct_image):
    assert measure_uniformity(correct_image(add_vignette(GRAY_CARD)), None) > 0.97


def test_clipped_pixels_stay_clipped(correct_image):
    assert correct_image(np.full_like(GRAY_CARD, 255)).min() == 255


def test_other_aspect_ratio_is_not_corrected(correct_image):
    square_image = GRAY_CARD[:, :240]
    assert correct_image(square_image) is square_image


@pytest.mark.parametrize(
    ("images", "roi", "expected_message"),
    [
        ([GRAY_CARD // 10], None, "too dark"),
        ([GRAY_CARD + 135], None, "overexposed"),
        ([GRAY_CARD, GRAY_CARD[:100]], None, "same shape"),
        ([GRAY_CARD], Box(400, 0, 500, 100), "outside the 320x240 image"),
    ],
)
def test_unusable_images_are_rejected(images, roi, expected_message):
    with pytest.raises(InputError, match=expected_message):
        measure_flat_field(images, roi)


def test_image_of_a_plant_is_rejected():
    with pytest.raises(InputError, match="edges"):
        measure_flat_field([render_scene(HEALTHY, size=(646, 482)).image], None)
