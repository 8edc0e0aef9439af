import numpy as np
import pytest

from leafwatch.geometry import Box
from leafwatch.simulator.scene import draw_scene


@pytest.mark.parametrize(("layout", "plant_count"), [("head", 1), ("belt", 2), ("raft", 12)])
def test_seed_determines_the_scene_and_its_ground_truth(layout, plant_count):
    scene = draw_scene(7, layout)
    assert np.array_equal(scene.image, draw_scene(7, layout).image)
    assert not np.array_equal(scene.image, draw_scene(8, layout).image)
    expected_boxes = [Box.from_mask(scene.instances == index + 1) for index in range(plant_count)]
    assert [plant.box for plant in scene.plants] == expected_boxes
