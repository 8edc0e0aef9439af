import numpy as np
import pytest

from leafwatch import InputError
from leafwatch.model_card import SegmentCard
from leafwatch_train.data.examples import Example
from leafwatch_train.recipes.registry import COMPACT_SEGMENTER
from leafwatch_train.tasks.segmentation import SegmentationTask

CARD = SegmentCard(architecture="test", labels=("plant",), long_side_px=320)


def create_spec(is_inverted):
    image = np.full((64, 64, 3), 200, np.uint8)
    image[20:40, 20:40] = (60, 140, 50)
    maps = np.zeros((64, 64, 2), np.uint8)
    maps[20:40, 20:40] = 255
    example = Example("a.jpg", image, maps=255 - maps if is_inverted else maps)
    return SegmentationTask().create_training_spec(None, CARD, [example], COMPACT_SEGMENTER, effort=0.01)


def test_masks_of_the_plant_are_accepted():
    assert create_spec(is_inverted=False).step_count > 0


def test_inverted_masks_are_rejected():
    with pytest.raises(InputError, match="mark the background"):
        create_spec(is_inverted=True)
