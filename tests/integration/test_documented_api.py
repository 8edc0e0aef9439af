"""Every Python name that the user documentation has shown since commit e9caee9 still works."""

import numpy as np
import pytest

import leafwatch
from leafwatch import Inspector
from leafwatch.simulator.scene import draw_scene
from support.stored_fixtures import FIXTURE_DIRECTORY, install_fixture_models

IMAGE_PATH = FIXTURE_DIRECTORY / "images/magnesium.png"


@pytest.fixture
def tiny_inspector(tmp_path):
    (tmp_path / "station.yaml").write_text("mm_per_px: 0.5")
    model_directory = install_fixture_models(tmp_path / "my-models")
    return Inspector(str(tmp_path / "station.yaml"), models=str(model_directory))


def test_result_has_the_documented_attributes(tiny_inspector):
    result = tiny_inspector.inspect(str(IMAGE_PATH))
    assert result.verdict == "affected"
    assert result.quality.reason is None
    assert result.to_dict()["verdict"] == "affected"
    assert result.mask().shape == (128, 160)
    assert result.heat().shape == (128, 160)


def test_plant_attributes_match_the_documented_json(tiny_inspector):
    result = tiny_inspector.inspect(leafwatch.read_photo(IMAGE_PATH))
    (plant,) = result.plants
    (plant_json,) = result.to_dict()["plants"]
    assert plant.verdict == "affected"
    assert plant.reason is None
    assert list(plant.box) == plant_json["box"]
    assert {name: getattr(plant.diagnosis, name) for name in plant_json["diagnosis"]} == plant_json["diagnosis"]
    assert {name: getattr(plant.traits, name) for name in plant_json["traits"]} == plant_json["traits"]
    assert [name for name in plant_json["defects"][0] if not hasattr(plant.defects[0], name)] == []


def test_learn_healthy_takes_masks_and_inspect_takes_the_baseline(tiny_inspector):
    healthy_image = leafwatch.read_photo(FIXTURE_DIRECTORY / "images/healthy.png")
    images = [np.roll(healthy_image, shift_px, axis=1) for shift_px in range(10)]
    masks = [np.zeros(image.shape[:2], np.uint8) for image in images]
    tiny_inspector.learn_healthy("lollo-harvest", images, leave_out=masks)
    result = tiny_inspector.inspect(IMAGE_PATH, baseline="lollo-harvest")
    assert result.to_dict()["plants"][0]["baseline"] == "lollo-harvest"
    assert result.heat().max() > 1


def test_invalid_image_raises_input_error(tiny_inspector):
    with pytest.raises(leafwatch.InputError):
        tiny_inspector.inspect(np.zeros((8, 8), np.uint8))


def test_missing_settings_file_raises_settings_error(tmp_path):
    with pytest.raises(leafwatch.SettingsError):
        Inspector(tmp_path / "missing.yaml")


def test_simulated_scene_has_the_documented_attributes():
    scene = draw_scene(seed=1, layout="raft")
    assert scene.image.shape[:2] == scene.instances.shape
    assert scene.instances.max() == len(scene.plants)
    assert scene.plants[0].condition.cultivar in ("green", "red")
    assert len(scene.plants[0].box) == 4
