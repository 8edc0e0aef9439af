import numpy as np
import pytest

from leafwatch.geometry import Box
from leafwatch.vision.holes import fill_foreign_patches
from leafwatch.vision.segment import extract_plants, split_instances

BACKGROUND_COLOR = (40, 80, 160)


def test_touching_plants_are_split_between_their_cores():
    foliage, cores = np.zeros((2, 40, 100), np.float32)
    foliage[5:35, 10:90] = 1
    cores[15:25, 20:30] = 1
    cores[15:25, 70:80] = 1
    instances, instance_count = split_instances(foliage, cores, 0.5)
    assert instance_count == 2
    assert Box.from_mask(instances == 1) == (10, 5, 50, 35)
    assert Box.from_mask(instances == 2) == (50, 5, 90, 35)


def test_only_plants_that_touch_are_overlapping():
    instances = np.zeros((20, 60), np.int32)
    instances[5:15, 2:12] = 1
    instances[5:15, 12:24] = 2
    instances[5:15, 25:39] = 3
    plants = sorted(extract_plants(instances, [1, 2, 3], Box(0, 0, 600, 200)), key=lambda plant: plant.box)
    assert [plant.is_overlapping for plant in plants] == [True, True, False]


@pytest.mark.parametrize(
    ("hole_color", "hole_top", "is_filled"),
    [
        pytest.param((235, 235, 230), 11, True, id="foreign color"),
        pytest.param(BACKGROUND_COLOR, 11, False, id="background"),
        pytest.param((20, 40, 80), 11, False, id="shaded background"),
        pytest.param(BACKGROUND_COLOR, 25, True, id="enclosed by solid tissue"),
    ],
)
def test_a_hole_remains_only_if_it_can_be_a_gap_between_leaves(hole_color, hole_top, is_filled):
    plant = Box(10, 10, 50, 50)
    hole = Box(25, hole_top, 32, hole_top + 7)
    instances = np.zeros((60, 60), np.int32)
    instances[plant.slices] = 1
    instances[hole.slices] = 0
    thumbnail = np.full((60, 60, 3), BACKGROUND_COLOR, np.uint8)
    thumbnail[plant.slices] = (60, 150, 40)
    thumbnail[hole.slices] = hole_color
    fill_foreign_patches(instances, thumbnail)
    assert instances.sum() == (plant.area if is_filled else plant.area - hole.area)
