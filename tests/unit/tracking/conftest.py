import cv2
import numpy as np
import pytest

PLANT_RADIUS_PX = 80


def _render_segment(seed, dominant_channel=None):
    """Return 320x240 pixels of gray belt, with a textured red or green disc in the center if a channel is given."""
    rng = np.random.default_rng(seed)
    image = rng.integers(88, 93, (240, 320, 3), np.uint8)
    if dominant_channel is not None:
        is_plant = cv2.circle(np.zeros((240, 320), np.uint8), (160, 120), PLANT_RADIUS_PX, 1, -1) > 0
        texture = cv2.resize(rng.integers(60, 250, (30, 40), np.uint8), (320, 240))
        image[is_plant] = 0
        image[is_plant, dominant_channel] = texture[is_plant]
    return image


@pytest.fixture(scope="session")
def empty_segment():
    return _render_segment(0)


@pytest.fixture(scope="session")
def healthy_segment():
    return _render_segment(1, dominant_channel=1)


@pytest.fixture(scope="session")
def affected_segment():
    return _render_segment(2, dominant_channel=0)


@pytest.fixture(scope="session")
def belt(empty_segment, healthy_segment, affected_segment):
    return np.hstack([empty_segment, healthy_segment, empty_segment, affected_segment, empty_segment])
