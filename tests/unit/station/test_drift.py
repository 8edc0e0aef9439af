import cv2
import numpy as np
import pytest

from leafwatch.station.drift import DriftDetector, measure_optics
from leafwatch.vision.types import Plant
from support.scenes import HEALTHY, render_scene


@pytest.fixture(scope="module")
def scene():
    return render_scene(HEALTHY)


@pytest.fixture(scope="module")
def plant(scene):
    box = scene.plants[0].box
    mask = np.where(scene.instances[box.slices], 255, 0).astype(np.uint8)
    return Plant(box, int(np.count_nonzero(mask)), is_truncated=False, coarse_mask=mask)


def fill_window(detector, sample, window_size):
    """Return the conditions after `window_size` copies of `sample`."""
    for _ in range(window_size - 1):
        detector.add_sample(sample)
    return detector.add_sample(sample)


@pytest.mark.parametrize(
    ("degrade_image", "expected_condition"),
    [
        (lambda image: cv2.convertScaleAbs(image, alpha=0.7), "fading_light"),
        (lambda image: cv2.convertScaleAbs(image, alpha=0.75, beta=50), "fogged_lens"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 1.5), "lost_focus"),
    ],
)
def test_each_degradation_raises_only_its_own_condition(scene, plant, degrade_image, expected_condition):
    detector = DriftDetector(12, None)

    def get_active_conditions(image):
        conditions = fill_window(detector, measure_optics(image, plant), 12)
        return {condition for condition, is_active in conditions.items() if is_active}

    assert get_active_conditions(scene.image) == set()
    assert get_active_conditions(degrade_image(scene.image)) == {expected_condition}
    assert get_active_conditions(scene.image) == set()


def test_darker_plant_on_an_unchanged_background_is_not_fading_light(scene, plant):
    darker_image = scene.image.copy()
    darker_image[scene.instances > 0] //= 2
    detector = DriftDetector(10, measure_optics(scene.image, plant))
    assert fill_window(detector, measure_optics(darker_image, plant), 10)["fading_light"] is False
