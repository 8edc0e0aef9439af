import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.tasks.detection import sample_crop


@given(st.integers(0, 10**6))
def test_box_stays_on_its_spot_in_every_crop(seed):
    image = np.zeros((300, 400, 3), np.uint8)
    cv2.circle(image, (200, 110), 15, (255, 255, 255), -1)
    box = Box(185, 95, 216, 126)
    crop = sample_crop(np.random.default_rng(seed), BoxedImage(image, (LabeledBox("spot", box),)), box, 192)
    expected = Box.from_mask(crop.image[..., 1] > 60)
    assert np.abs(np.subtract(crop.labeled_boxes[0].box, expected)).max() <= 2
