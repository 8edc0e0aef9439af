import numpy as np

from leafwatch.geometry import Box
from leafwatch_train.synthesis.sam import merge_masks


def test_overlapping_masks_are_divided_between_their_boxes():
    boxes = [Box(0, 0, 60, 40), Box(40, 0, 100, 40)]
    instances = merge_masks(np.ones((2, 10, 30), np.float32), boxes, Box(0, 0, 120, 40))
    assert instances[20, [5, 45, 55, 95, 110]].tolist() == [1, 1, 2, 2, 0]
