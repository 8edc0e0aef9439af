import numpy as np
import pytest
import torch
from torch import nn

from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.recipes.registry import choose_recipe
from support.datasets import create_texture

YOLOV5S_PARAMETER_COUNT = 7_020_913
UNUSED_PARAMETER_COUNT = 472_464  # of layers that the paper counts but never runs


def build_detector(spec):
    torch.manual_seed(0)
    return choose_recipe("detect", spec, None).build_network(4, Backbone(""))


@pytest.mark.parametrize(
    ("spec", "expected_count"),
    [
        ("yolov5s", YOLOV5S_PARAMETER_COUNT),
        ("ebg-yolov5s:bifpn=off,gsconv=off", YOLOV5S_PARAMETER_COUNT + 24),
        ("ebg-yolov5s:attention=none,gsconv=off", YOLOV5S_PARAMETER_COUNT + 65_545),
        ("ebg-yolov5s:attention=none,bifpn=off", YOLOV5S_PARAMETER_COUNT - 1_177_120 - UNUSED_PARAMETER_COUNT),
        ("ebg-yolov5s", YOLOV5S_PARAMETER_COUNT - 1_144_319 - UNUSED_PARAMETER_COUNT),
    ],
)
def test_parameter_count_matches_the_paper(spec, expected_count):
    network = build_detector(spec)
    # The paper counts after fusion, which reduces a batch norm's two vectors to the convolution's bias.
    fused_count = sum(layer.num_features for layer in network.modules() if isinstance(layer, nn.BatchNorm2d))
    assert sum(parameter.numel() for parameter in network.parameters()) - fused_count == expected_count


@pytest.mark.parametrize("attention", ["eca", "se", "cbam", "ca"])
def test_every_parameter_gets_a_gradient_from_images_of_an_odd_size(attention):
    network = build_detector(f"ebg-yolov5s:attention={attention}")
    boxes, logits = network(torch.tensor(np.stack([create_texture(seed, 101, 75) for seed in range(2)])))
    (boxes.sum() + logits.sum()).backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []
