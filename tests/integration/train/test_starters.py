import numpy as np

from leafwatch.image_io import list_images
from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.recipes.registry import choose_recipe
from leafwatch_train.starters.box_detector import FrameDetectorTrainer
from leafwatch_train.synthesis.sources import is_held_out
from leafwatch_train.synthesis.specimen import SYMPTOM_LABELS


def test_last_stage_of_a_yolo_starter_uses_wide_views_at_its_input_scale():
    recipe = choose_recipe("detect", "ebg-yolov5s", None)
    network = recipe.build_network(len(SYMPTOM_LABELS), Backbone(""))
    spec = FrameDetectorTrainer(recipe, network, effort=0.01).create_scene_spec()
    images, heatmaps, *_ = spec.create_batch(np.random.default_rng(0))
    assert images.shape == (3, 320, 320, 3)
    assert (heatmaps.max((1, 2)) == 1).all()


def test_a_third_of_each_scene_directory_is_held_out(dataset_root):
    for directory in (dataset_root / "lettuce-scenes").iterdir():
        assert np.mean([is_held_out(path) for path in list_images(directory)]) >= 1 / 3
