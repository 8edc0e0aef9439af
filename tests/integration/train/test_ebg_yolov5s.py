import numpy as np
import pytest
import torch

from leafwatch.geometry import Box
from leafwatch.inference.model import load_model
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.export.onnx_export import export_network, find_differing_output, wrap_network
from leafwatch_train.export.weight_import import load_exported_weights
from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.recipes.registry import choose_recipe
from leafwatch_train.tasks.detection import create_detector_card
from leafwatch_train.tasks.detection_loss import compute_detection_loss, create_detection_batch
from support.datasets import create_texture

LABELS = ("a", "b")


def build_network(recipe):
    torch.manual_seed(0)
    return recipe.build_network(len(LABELS), Backbone(""))


def test_network_learns_a_box_and_its_weights_round_trip_through_onnx(tmp_path):
    recipe = choose_recipe("detect", "ebg-yolov5s", None)
    network = build_network(recipe)
    box = Box(12, 30, 40, 50)
    image = create_texture(0, 64, 64)
    image[box.slices] = 90, 40, 10
    boxed_images = [BoxedImage(image, (LabeledBox("b", box),))] * 2
    batch = [torch.tensor(array) for array in create_detection_batch(boxed_images, LABELS, network)]
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    for _ in range(30):
        optimizer.zero_grad()
        compute_detection_loss(network, *batch).backward()
        optimizer.step()
    boxes, logits = network(batch[0])
    assert logits[0].amax(1).argmax() == 1
    assert boxes[0, :, logits[0, 1].argmax()].tolist() == pytest.approx(box, abs=5)

    card = create_detector_card(recipe, LABELS)
    export_network(network.eval(), card, [create_texture(1, 203, 117)], tmp_path / "detect.onnx")
    model = load_model(tmp_path / "detect.onnx")
    restored = build_network(choose_recipe("detect", None, model.card))
    load_exported_weights(restored, model, np.stack([create_texture(seed, 96, 96) for seed in (2, 3)]))
    assert find_differing_output(wrap_network(restored, card), model, [image]) is None
