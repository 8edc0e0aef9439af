"""`leafwatch train` and `leafwatch eval`, as a user runs them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from leafwatch import Inspector
from leafwatch.inference.model import load_model
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from leafwatch.resizing import rescale
from leafwatch_train.networks.backbone import MOBILENET_V4_SMALL
from support.command import run_leafwatch
from support.datasets import create_spotted_image, create_texture, write_classification_dataset, write_detection_dataset
from support.mosquitto import find_free_port
from support.polling import wait_until
from support.scenes import HEALTHY, render_scene, save_image

BLIGHT = "<b>blue $blight"  # the report must escape this label
TRAINING_TIMEOUT_S = 400


class PlantImage(NamedTuple):
    image: np.ndarray
    foliage: np.ndarray


def render_plant_image(seed):
    scene = render_scene(HEALTHY, seed=seed)
    return PlantImage(rescale(scene.image, 0.4), rescale((scene.instances > 0) * np.uint8(255), 0.4) > 127)


def paint_blight(plant):
    return np.where(plant.foliage[..., None], plant.image // 2 + np.array([0, 40, 70], np.uint8), plant.image)


def run_training(*arguments, **options):
    completed = run_leafwatch("train", *arguments, timeout=TRAINING_TIMEOUT_S, **options)
    assert completed.returncode == 0, completed.stderr
    return completed


@pytest.fixture
def run_eval(run_in_process):
    def run_command(model_path, data_directory, *options):
        completed = run_in_process("eval", model_path, data_directory, "--json", *options)
        assert completed.returncode == 0, completed.stderr
        return json.loads(completed.stdout)

    return run_command


@pytest.fixture(scope="module")
def plants():
    """The first 28 are training data, and the last two are held out."""
    return [render_plant_image(seed) for seed in range(100, 130)]


@pytest.fixture(scope="module")
def class_dataset(tmp_path_factory, plants):
    directory = tmp_path_factory.mktemp("classes")
    for index in range(14):
        save_image(plants[index].image, directory / f"Healthy/{index}.jpg")
        save_image(paint_blight(plants[14 + index]), directory / f"{BLIGHT}/{index}.jpg")
    return directory


@pytest.fixture(scope="module")
def backbone_directory(tmp_path_factory):
    """The model hub's files, for offline use."""
    directory = tmp_path_factory.mktemp("backbone")
    for name in ("config.json", "model.safetensors"):
        shutil.copy(hf_hub_download(f"timm/{MOBILENET_V4_SMALL}", name), directory)
    return directory


def test_killed_classifier_training_resumes_and_the_inspector_reports_the_new_label(
    tmp_path, class_dataset, plants, start_command, run_eval
):
    output_directory = tmp_path / "out"
    arguments = (class_dataset, "--out", output_directory, "--effort", 0.3, "--minutes", 5)
    first_run = start_command("train", "classify", *arguments)
    wait_until(lambda: "epoch 3 of" in first_run.stderr, 200)
    first_run.stop_with_signal(signal.SIGKILL)
    completed = run_training("classify", *arguments)
    assert "resuming after epoch" in completed.stderr
    assert f"{BLIGHT}: disease\nHealthy: healthy" in completed.stdout
    file_names = sorted(path.name for path in output_directory.iterdir())
    assert file_names == ["classify-split.csv", "classify.html", "classify.onnx"]

    inspector = Inspector(models=output_directory)
    diagnosis = inspector.inspect(paint_blight(plants[29])).plants[0].diagnosis
    assert diagnosis.kind == "disease"
    assert diagnosis.label == BLIGHT
    healthy_image = plants[28].image
    assert inspector.inspect(healthy_image).plants[0].diagnosis is None

    analyzer = inspector.analyzer
    segmented_plants = analyzer.segment_plants(healthy_image).plants
    plant_novelty = analyzer.run_models(healthy_image, segmented_plants)[0].classifier_output.novelty
    texture_novelty = analyzer.run_models(create_texture(0, 520, 520), segmented_plants)[0].classifier_output.novelty
    assert plant_novelty < texture_novelty
    assert plant_novelty < analyzer.models.classify.card.novelty_threshold

    scores = run_eval(output_directory, class_dataset, "--against", "starter")
    assert scores["comparison"]["lost"] == ["potassium", "calcium", "magnesium"]
    assert BLIGHT in scores["comparison"]["better"]
    assert scores["comparison"]["worse"] == []
    assert scores["against"]["labels"][BLIGHT]["score"] == 0
    assert scores["part"] == "all"
    assert scores["photos"] == 28
    assert scores["seen_in_training"] == 24
    assert scores["accuracy"] > 0.9
    assert scores["macro_f1"] > 0.9

    report = (output_directory / "classify.html").read_text()
    assert "Confusion matrix" in report
    assert "&lt;b&gt;blue $blight" in report
    assert BLIGHT not in report
    assert set(re.findall(r'src="(\w+)', report)) == {"data"}


def test_shufflenet_is_distilled_offline(tmp_path, class_dataset, backbone_directory):
    offline_environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    arguments = ["classify", class_dataset, "--out", tmp_path]
    arguments += ["--recipe", "shufflenet", "--effort", 0.08, "--kind", "deficiency"]
    without_backbone = run_leafwatch("train", *arguments, env=offline_environment)
    assert without_backbone.returncode == 2
    assert "give --backbone a directory" in without_backbone.stderr

    completed = run_training(*arguments, "--backbone", backbone_directory, env=offline_environment)
    card = load_model(tmp_path / "classify.onnx").card
    assert card.architecture == "ShuffleNetV2 x0.5"
    assert card.get_finding_kind(BLIGHT) == "deficiency"
    student_log = completed.stderr.partition("training the student")[2]
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", student_log)]
    assert losses[-1] < losses[0]


def test_two_processes_fine_tune_the_starter_detector(tmp_path, run_eval):
    for split, seeds in {"train": range(12), "val": range(20, 24), "test": range(30, 34)}.items():
        images = {str(seed): create_spotted_image(seed) for seed in seeds}
        write_detection_dataset(tmp_path / "data" / split, images, "coco")
    starter_path = STARTER_MODELS_DIRECTORY / "detect.onnx"
    (tmp_path / "out").mkdir()
    shutil.copy(starter_path, tmp_path / "out")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    command += ["-m", "leafwatch", "train", "detect", "data", "--out", "out", "--from", "out", "--effort", "0.06"]
    completed = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=TRAINING_TIMEOUT_S,
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
    )
    assert completed.returncode == 0, completed.stderr
    assert completed.stdout.count("lost labels: decayed, broken, yellow, wilting, tipburn, necrosis") == 1
    assert "96 steps" in (tmp_path / "out/detect.html").read_text(), "each process takes half of the steps"
    assert (tmp_path / "out/detect.previous").read_bytes() == starter_path.read_bytes()
    scores = run_eval(tmp_path / "out", tmp_path / "data")
    assert scores["part"] == "test"
    assert scores["map50"] > 0.8
    assert 0 < scores["map50_95"] <= scores["map50"]


def test_segmenter_is_trained_on_masks(tmp_path, plants, run_in_process, run_eval):
    for index, plant in enumerate(plants[:14]):
        save_image(plant.image, tmp_path / f"data/images/{index}.jpg")
        save_image(plant.foliage, tmp_path / f"data/masks/{index}.png")
    completed = run_in_process("train", "segment", tmp_path / "data", "--out", tmp_path / "out", "--effort", 0.02)
    assert completed.returncode == 0, completed.stderr
    assert run_eval(tmp_path / "out/segment.onnx", tmp_path / "data")["iou"] > 0.8
    predicted = Inspector(models=tmp_path / "out").inspect(plants[29].image).mask() > 0
    assert np.mean(predicted == plants[29].foliage) > 0.9


def test_eval_runs_a_detector_with_plant_views(tmp_path, run_eval):
    write_detection_dataset(
        tmp_path, {str(seed): create_spotted_image(seed, label="necrosis") for seed in (1, 2)}, "voc"
    )
    scores = run_eval(STARTER_MODELS_DIRECTORY / "detect.onnx", tmp_path)
    assert scores["labels"]["necrosis"]["count"] == 4


def test_eval_rejects_a_dataset_without_common_labels(tmp_path, run_in_process):
    write_classification_dataset(tmp_path, {"apples": 1, "pears": 1})
    completed = run_in_process("eval", STARTER_MODELS_DIRECTORY / "classify.onnx", tmp_path)
    assert completed.returncode == 1
    assert "its labels are apples, pears, but the model's are healthy" in completed.stderr
