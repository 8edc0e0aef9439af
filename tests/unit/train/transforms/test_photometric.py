import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leafwatch_train.transforms.photometric import jitter_exposure

GREEN = (60, 140, 50)
PALE_GREEN = (190, 250, 150)
YELLOW = (220, 210, 70)
BROWN = (130, 80, 40)


def compute_hue_deg(image):
    return cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)[..., 0]


@given(st.integers(0, 10**6))
def test_exposure_jitter_preserves_the_hue_of_a_symptom(seed):
    colors = np.array([[GREEN, PALE_GREEN, YELLOW, BROWN]], np.uint8)
    jittered = jitter_exposure(np.random.default_rng(seed), colors)
    assert np.abs(compute_hue_deg(jittered) - compute_hue_deg(colors)).max() < 8  # green and yellow are 50 apart
