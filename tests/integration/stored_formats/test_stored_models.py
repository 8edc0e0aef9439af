"""Model files and a baseline from commit e9caee9 give the results that they gave then."""

import json
import shutil

import onnx
import pytest

from leafwatch import Inspector
from leafwatch.inference.model import load_model
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from support.stored_fixtures import FIXTURE_DIRECTORY, find_differences, install_fixture_models, load_fixture_json

EXPECTED_RESULTS = load_fixture_json("results.json")
# The starters add the card fields that were introduced after that commit.
MODEL_PATHS = [*sorted(FIXTURE_DIRECTORY.glob("models/*.onnx")), *sorted(STARTER_MODELS_DIRECTORY.glob("*.onnx"))]


def assert_same_result(inspector, image_name, expected_result):
    result = json.loads(json.dumps(inspector.inspect(FIXTURE_DIRECTORY / f"images/{image_name}.png").to_dict()))
    # The tolerances allow for another processor's rounding.
    assert find_differences(result, expected_result, relative_tolerance=0.02, absolute_tolerance=0.005) == []
    severity_labels = [list(plant["severity"]) for plant in result["plants"]]
    assert severity_labels == [list(plant["severity"]) for plant in expected_result["plants"]]


@pytest.mark.parametrize("path", MODEL_PATHS, ids=lambda path: f"{path.parent.parent.name}-{path.stem}")
def test_every_stored_card_field_is_parsed(path):
    (metadata,) = onnx.load(path).metadata_props
    parsed_fields = load_model(path).card.model_dump(mode="json", by_alias=True)
    assert find_differences(parsed_fields, json.loads(metadata.value)) == []


@pytest.mark.parametrize("classifier_name", EXPECTED_RESULTS["classifiers"])
def test_models_give_the_same_results(tmp_path, classifier_name):
    inspector = Inspector(models=install_fixture_models(tmp_path / "models", classifier_name))
    for image_name, expected_result in EXPECTED_RESULTS["classifiers"][classifier_name].items():
        assert_same_result(inspector, image_name, expected_result)


@pytest.mark.parametrize("field", EXPECTED_RESULTS["card_fields"])
def test_card_field_has_the_same_effect(tmp_path, field):
    """The generator verified that each of these results differs from the one without the field's change."""
    case = EXPECTED_RESULTS["card_fields"][field]
    inspector = Inspector(models=install_fixture_models(tmp_path / "models", card_changes=case["card_changes"]))
    assert_same_result(inspector, case["image"], case["result"])


@pytest.fixture
def baseline_settings_path(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "calibration", tmp_path / "calibration")
    install_fixture_models(tmp_path / "models")
    settings_path = tmp_path / "station.yaml"
    settings_path.write_text("models: {dir: models}")
    return settings_path


def test_baseline_uses_its_stored_measurements(tmp_path, baseline_settings_path):
    for image_path in tmp_path.glob("calibration/healthy/green/*.png"):
        image_path.write_bytes(b"")  # measuring again would now fail
    inspector = Inspector(baseline_settings_path)
    for image_name, expected_result in EXPECTED_RESULTS["baseline"].items():
        assert_same_result(inspector, image_name, expected_result)


def test_baseline_is_measured_again_from_its_stored_images(tmp_path, baseline_settings_path):
    (tmp_path / "calibration/healthy/green/measured.npz").unlink()
    inspector = Inspector(baseline_settings_path)
    for image_name, expected_result in EXPECTED_RESULTS["baseline"].items():
        assert_same_result(inspector, image_name, expected_result)
