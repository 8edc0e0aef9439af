"""Calibrating baselines through the Python API, and their effect on verdicts."""

import shutil

import cv2
import numpy as np
import pytest

from leafwatch import InputError, Inspector, SettingsError, read_photo
from leafwatch.image_io import list_images
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from leafwatch.settings.schema import ModelSettings, Settings
from leafwatch.simulator.plant import Condition
from leafwatch_train.export.onnx_export import rewrite_card
from support.scenes import DECAYED, HEALTHY, MAGNESIUM, add_stain, render_farm_images, render_scene

RED = Condition("red")


def list_verdicts(inspector, images, **options):
    return [plant.verdict for image in images for plant in inspector.inspect(image, **options).plants]


def render_magenta_images(plant_count, seed, green_gain, condition=HEALTHY):
    images = render_farm_images(plant_count, seed, condition, layout="raft")
    return [cv2.transform(image, np.diag([1, green_gain, 1])) for image in images]


@pytest.fixture(scope="module")
def green_images():
    return render_farm_images(25, seed=100)


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory, green_images):
    """A calibration directory with two baselines. Tests that modify it use `calibration_directory`."""
    directory = tmp_path_factory.mktemp("calibration")
    inspector = Inspector(Settings(calibration_dir=directory))
    inspector.learn_healthy("green", green_images)
    inspector.learn_healthy("red oak", render_farm_images(25, seed=200, condition=RED))
    return directory


@pytest.fixture
def calibration_directory(shared_directory, tmp_path):
    """A private copy of the `green` baseline."""
    shutil.copytree(shared_directory / "healthy/green", tmp_path / "calibration/healthy/green")
    return tmp_path / "calibration"


@pytest.fixture(scope="module")
def calibrated(shared_directory):
    return Inspector(Settings(calibration_dir=shared_directory))


@pytest.fixture
def uncalibrated(tmp_path):
    return Inspector(Settings(calibration_dir=tmp_path / "calibration"))


@pytest.mark.parametrize(("condition", "name"), [(HEALTHY, "green"), (RED, "red oak")])
def test_held_out_healthy_plants_match_their_baseline_and_are_healthy(calibrated, condition, name):
    plants = [plant for image in render_farm_images(20, 300, condition) for plant in calibrated.inspect(image).plants]
    assert [plant.baseline for plant in plants].count(name) >= 19
    assert [plant.verdict for plant in plants].count("healthy") >= 17


@pytest.mark.parametrize("condition", [MAGNESIUM, DECAYED])
def test_a_baseline_suppresses_no_symptom(calibrated, condition):
    verdicts = list_verdicts(calibrated, render_farm_images(10, 400, condition))
    assert "healthy" not in verdicts
    assert verdicts.count("affected") >= 8


def test_a_selected_baseline_rejects_another_cultivar(calibrated, shared_directory):
    red_images = render_farm_images(10, 300, RED)
    configured = Inspector(Settings(calibration_dir=shared_directory, baseline="green"))
    assert "healthy" not in list_verdicts(calibrated, red_images, baseline="green")
    assert "healthy" not in list_verdicts(configured, red_images)


def test_an_unknown_baseline_gets_a_suggestion(calibrated, green_images):
    with pytest.raises(SettingsError, match="did you mean 'red oak'"):
        calibrated.inspect(green_images[0], baseline="red-oak")


def test_the_anomaly_map_locates_a_stain(calibration_directory):
    inspector = Inspector(Settings(calibration_dir=calibration_directory, models=ModelSettings(detect=False)))
    scene = render_scene(HEALTHY, seed=0, size=(400, 300))
    image = add_stain(scene.image, scene.plants[0].box, (225, 215, 235))
    is_stain = (image != scene.image).any(2)
    result = inspector.inspect(image)
    (plant,) = result.plants
    assert plant.verdict == "unsure"
    assert plant.reason == "unlike_baseline"
    assert np.median(result.heat()[is_stain]) > 1
    assert np.quantile(result.heat()[(result.mask() > 0) & ~is_stain], 0.9) < 1
    cells = np.array(plant.to_dict()["heat"])
    assert cells.shape == (20, 20)
    assert cells[10, 13] > 100
    assert cells[10, 6] < 100


def test_a_calibrated_color_cast_is_corrected_if_enough_green_remains(uncalibrated):
    healthy_images = render_magenta_images(10, 300, 0.45)
    assert {uncalibrated.inspect(image).quality.reason for image in healthy_images} == {"colour_cast"}
    uncalibrated.learn_healthy("magenta", render_magenta_images(25, 100, 0.45))
    assert list_verdicts(uncalibrated, healthy_images).count("healthy") >= 8
    assert list_verdicts(uncalibrated, render_magenta_images(10, 300, 0.45, MAGNESIUM)).count("affected") >= 8
    assert uncalibrated.inspect(render_magenta_images(5, 300, 0.1)[0]).quality.reason == "colour_cast"
    with pytest.raises(InputError, match="colour cast 3"):
        uncalibrated.learn_healthy("deep magenta", render_magenta_images(15, 100, 0.1))


def test_affected_samples_are_reported_and_do_not_suppress_their_symptoms(uncalibrated, green_images):
    affected_image = render_scene(MAGNESIUM, DECAYED, size=(600, 300), seed=9).image
    report = uncalibrated.learn_healthy("green", [*green_images, affected_image])
    assert report.sources_by_finding["magnesium"] == ["image 6"]
    assert "healthy" not in list_verdicts(uncalibrated, render_farm_images(5, 400, MAGNESIUM))
    assert "healthy" not in list_verdicts(uncalibrated, render_farm_images(5, 400, DECAYED))


def test_calibration_accumulates_and_ignores_a_duplicate_image(calibration_directory):
    inspector = Inspector(Settings(calibration_dir=calibration_directory))
    report = inspector.learn_healthy("green", render_farm_images(10, seed=104))
    assert report.added_count == 5
    assert report.baseline.plant_count == 30


def test_too_few_plants_save_nothing(uncalibrated, green_images, tmp_path):
    with pytest.raises(InputError, match=r"found 5 different plants.*needs 10.*dark 1"):
        uncalibrated.learn_healthy("green", [*[green_images[0]] * 3, green_images[1] // 9])
    assert not (tmp_path / "calibration").exists()


@pytest.mark.parametrize("name", ["", ".", "..", "../up", "a/b", ".hidden", "tab\t", "x" * 65, "line\n"])
def test_an_invalid_name_is_rejected(uncalibrated, name):
    with pytest.raises(SettingsError, match="cannot name a baseline"):
        uncalibrated.learn_healthy(name, [])


def test_a_model_change_rebuilds_the_baseline_from_its_samples(calibration_directory, tmp_path, calibrated):
    settings = Settings(calibration_dir=calibration_directory)
    cache_path = calibration_directory / "healthy/green/measured.npz"
    original_cache = cache_path.read_bytes()
    Inspector(settings)
    assert cache_path.read_bytes() == original_cache

    model_path = tmp_path / "models/classify.onnx"
    model_path.parent.mkdir()
    shutil.copy(STARTER_MODELS_DIRECTORY / "classify.onnx", model_path)
    rewrite_card(model_path, calibrated.analyzer.models.classify.card.model_copy(update={"threshold": 0.81}))
    inspector = Inspector(settings, model_path.parent)
    assert inspector.analyzer.models.classify.path.samefile(model_path)
    assert cache_path.read_bytes() != original_cache
    assert np.allclose(inspector.baselines["green"].embeddings, calibrated.baselines["green"].embeddings, atol=1e-5)


@pytest.mark.parametrize("end_offset", [0, 3, 900, -40])
def test_a_truncated_cache_is_rebuilt(calibration_directory, calibrated, end_offset):
    cache_path = calibration_directory / "healthy/green/measured.npz"
    cache_path.write_bytes(cache_path.read_bytes()[:end_offset])
    baseline = Inspector(Settings(calibration_dir=calibration_directory)).baselines["green"]
    assert baseline.limits == pytest.approx(calibrated.baselines["green"].limits, rel=1e-3)


def test_a_corrupt_sample_is_named_in_the_error(calibration_directory):
    (calibration_directory / "healthy/green/0-corrupt.png").write_bytes(b"\x89PNG")
    with pytest.raises(SettingsError, match=r"corrupt\.png.*delete this file"):
        Inspector(Settings(calibration_dir=calibration_directory))


def test_invalid_arguments_are_rejected(uncalibrated, green_images):
    with pytest.raises(InputError, match="expected a list of images"):
        uncalibrated.learn_healthy("green", green_images[0])
    with pytest.raises(InputError, match=r"image 1: expected a mask array of shape \(300, 1500\)"):
        uncalibrated.learn_healthy("green", green_images[:1], leave_out=[np.zeros((3, 3))])


def test_another_crop_becomes_familiar_and_its_lesions_anomalous(uncalibrated, dataset_root):
    def read_lesion_mask(image_path):
        return read_photo(image_path.parent.parent / "masks" / f"{image_path.stem}.png")[..., 0] == 255

    sample_paths = list_images(dataset_root / "coffee-lesions/train/images")[::12]
    held_out_paths = list_images(dataset_root / "coffee-lesions/val/images")[::5]
    assert {uncalibrated.inspect(path).plants[0].reason for path in held_out_paths} == {"unfamiliar"}
    uncalibrated.learn_healthy("coffee", sample_paths, leave_out=map(read_lesion_mask, sample_paths))
    results = [(uncalibrated.inspect(path), read_lesion_mask(path)) for path in held_out_paths]
    assert sum(result.plants[0].reason == "unfamiliar" for result, _ in results) <= 3
    lesion_scores = np.concatenate([result.heat()[is_lesion] for result, is_lesion in results])
    healthy_scores = np.concatenate([result.heat()[(result.mask() > 0) & ~is_lesion] for result, is_lesion in results])
    assert np.median(lesion_scores) > np.quantile(healthy_scores, 0.97)
