import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.vision.plant_crop import PlantCrop, measure_traits
from leafwatch.vision.segment import extract_plants


@given(radius=st.integers(25, 95), mm_per_px=st.floats(0.05, 5), zoom=st.integers(1, 5))
def test_traits_of_a_disc_with_a_yellow_and_a_brown_quarter(radius, mm_per_px, zoom):
    disc = cv2.circle(np.zeros((201, 201), np.int32), (100, 100), radius, 1, -1)
    image = np.full((201 * zoom, 201 * zoom, 3), (60, 150, 40), np.uint8)
    half = len(image) // 2
    image[:half, :half] = (220, 200, 50)
    image[half:, half:] = (110, 70, 30)
    (plant,) = extract_plants(disc, [1], Box.from_image(image))
    traits = measure_traits(plant, PlantCrop.from_image(image, plant), mm_per_px)
    assert traits.diameter_mm == pytest.approx((2 * radius + 1) * zoom * mm_per_px, rel=0.03, abs=0.1)
    assert traits.area_mm2 == pytest.approx(np.pi * (radius * zoom * mm_per_px) ** 2, rel=0.04, abs=0.1)
    assert traits.yellow_share == pytest.approx(0.25, abs=0.025)
    assert traits.brown_share == pytest.approx(0.25, abs=0.025)
