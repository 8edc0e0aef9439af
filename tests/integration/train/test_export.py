"""ONNX export, weight import for `--from`, and INT8 quantization."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from leafwatch import SettingsError
from leafwatch.errors import LeafwatchError
from leafwatch.inference.model import load_model
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY
from leafwatch.model_card import ClassifyCard
from leafwatch.resizing import resize
from leafwatch_train.data.examples import Example
from leafwatch_train.export.onnx_export import export_network, find_differing_output, wrap_network
from leafwatch_train.export.weight_import import load_exported_weights, transfer_weights
from leafwatch_train.metrics.segmentation import SegmentationEvaluation
from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.networks.classifiers import ShuffleNet
from leafwatch_train.recipes.registry import choose_recipe
from leafwatch_train.workflows import quantization
from support.datasets import create_texture

CARD = ClassifyCard(
    architecture="test",
    labels=("healthy", "affected"),
    side_px=32,
    healthy_label="healthy",
    finding_kind="disease",
    threshold=0.5,
    least_plant_px=1,
)


class ExportMismatchNetwork(torch.nn.Module):
    """Swaps its two outputs during export."""

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, image):
        means = image.float().mean((1, 2))[:, :2] * self.gain
        return means.flip(1) if torch.onnx.is_in_onnx_export() else means


def import_network(model, images, labels=None):
    labels = labels or model.card.labels
    recipe = choose_recipe(model.card.task, None, model.card)
    backbone = Backbone(recipe.backbone, pretrained=False)
    source = recipe.build_network(len(model.card.labels), backbone)
    load_exported_weights(source, model, images)
    target = recipe.build_network(len(labels), backbone)
    transfer_weights(source, model.card.labels, target, labels)
    return target


@pytest.fixture(scope="module")
def crops(head_images):
    return np.stack([resize(image, 160, 160) for image in head_images])


def test_export_fails_if_the_file_differs_from_the_network(tmp_path):
    probes = [create_texture(seed, 32, 32) for seed in range(3)]
    with pytest.raises(LeafwatchError, match="output 'scores' differs from the trained network's"):
        export_network(ExportMismatchNetwork(), CARD, probes, tmp_path / "classify.onnx")
    assert not list(tmp_path.glob("*.onnx"))


@pytest.mark.parametrize(
    ("task", "probe_size"), [("segment", (333, 250)), ("classify", (160, 160)), ("detect", (333, 250))]
)
def test_imported_starter_has_the_outputs_of_its_file(task, probe_size, crops, head_images):
    model = load_model(STARTER_MODELS_DIRECTORY / f"{task}.onnx")
    probe = resize(head_images[2][::-1], *probe_size)
    card = model.card.model_copy(update={"novelty_threshold": None, "abnormal_threshold": None})
    assert find_differing_output(wrap_network(import_network(model, crops), card), model, [probe]) is None


def test_reordered_labels_keep_their_scores(crops):
    model = load_model(STARTER_MODELS_DIRECTORY / "detect.onnx")
    network = import_network(model, crops, ("aphids", "Tipburn", "decayed"))
    scores = wrap_network(network, model.card).run(crops[2:])[1]
    original_rows = [model.card.labels.index(label) for label in ("tipburn", "decayed")]
    assert np.allclose(scores[:, 1:], model.run(crops[2:])[1][:, original_rows], atol=1e-3)


def test_weights_of_another_architecture_are_rejected(crops):
    model = load_model(STARTER_MODELS_DIRECTORY / "classify.onnx")
    with pytest.raises(SettingsError, match="do not match a current recipe"):
        load_exported_weights(ShuffleNet(4), replace(model, path=STARTER_MODELS_DIRECTORY / "segment.onnx"), crops)


@pytest.mark.parametrize(
    ("latencies_ms", "max_score_loss", "is_kept"),
    [([5.0, 3.0], 1, True), ([5.0, 4.9], 1, False), ([5.0, 3.0], -1, False)],
)
def test_int8_is_kept_only_if_faster_and_as_accurate(
    tmp_path, monkeypatch, crops, latencies_ms, max_score_loss, is_kept
):
    monkeypatch.setattr(quantization, "measure_latencies_ms", lambda *_: latencies_ms)  # they depend on the processor
    monkeypatch.setattr(quantization, "MAX_SCORE_LOSS", max_score_loss)
    monkeypatch.setattr(quantization, "MIN_VAL_IMAGE_COUNT", len(crops))
    starter = load_model(STARTER_MODELS_DIRECTORY / "segment.onnx")
    path = tmp_path / "model.onnx"
    shutil.copyfile(starter.path, path)
    examples = [Example(path, crop, foliage=starter.run(crop[None])[0][0, 0] > 0.5) for crop in crops]

    assert quantization.quantize_if_faster(path, examples, examples).startswith("kept" if is_kept else "not kept")
    model = load_model(path)
    assert (model.sha256 != starter.sha256) == is_kept
    assert model.card == starter.card
    assert SegmentationEvaluation.from_model(model, examples).primary_score > 0.9
    imported_model = wrap_network(import_network(model, crops), model.card)
    assert SegmentationEvaluation.from_model(imported_model, examples).primary_score > 0.9
