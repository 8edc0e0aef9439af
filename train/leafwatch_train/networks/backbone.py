"""Pretrained networks from timm, adapted for fast training on a CPU."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from leafwatch.errors import SettingsError
from leafwatch.model_card import TrainingSet

MOBILENET_V4_SMALL = "mobilenetv4_conv_small.e2400_r224_in1k"
MOBILENET_V3_LARGE = "mobilenetv3_large_100.ra_in1k"
MOBILENET_V2 = "mobilenetv2_100.ra_in1k"
RESNET_101 = "resnet101.a1h_in1k"

# On a CPU, the gradient of a wider grouped kernel takes longer than the rest of the training step.
MAX_TRAINABLE_GROUPED_KERNEL_SIZE = 3
MIN_TRAINABLE_STRIDE = 8


@dataclass(frozen=True)
class Backbone:
    source: str  # a timm model name, a Hugging Face repository, or a directory
    pretrained: bool = True

    def create_embedder(self) -> tuple[nn.Module, int]:
        """Return a network that outputs one embedding for each image, and the embedding's size."""
        network = self._create_network(num_classes=0)
        return network, int(network.head_hidden_size)

    def create_classifier(self) -> Any:
        """Return the network with its pretrained classification head."""
        return self._create_network()

    def create_feature_extractor(self, strides: tuple[int, ...]) -> tuple[nn.Module, list[int]]:
        """Return a network that outputs the feature maps at `strides` and has no later stage, and their channels."""
        available_strides = self._create_network(features_only=True).feature_info.reduction()
        if not set(strides) <= set(available_strides):
            raise SettingsError(
                f"backbone {self.source}: expected feature maps of strides {strides}, got {available_strides}"
            )
        indices = [available_strides.index(stride) for stride in strides]
        network = self._create_network(features_only=True, out_indices=indices)
        last_stage = network.feature_info.get_dicts()[-1].get("stage")
        if last_stage:  # timm truncates the other model families itself
            network.blocks = network.blocks[:last_stage]
        return network, network.feature_info.channels()

    def _create_network(self, **options: Any) -> Any:
        model_name = self._resolve_model_name()
        logging.getLogger("timm").setLevel(logging.ERROR)
        try:
            network = timm.create_model(model_name, pretrained=self.pretrained, **options)
        except Exception as error:  # timm and the hub's client have no narrower common exception class
            first_line, _, _ = str(error).partition("\n")
            raise SettingsError(
                f"backbone {self.source} could not be loaded: {first_line}\n"
                "Without the model hub, give --backbone a directory with its config.json and model.safetensors."
            ) from error
        _adapt_grouped_convolutions(network)
        return network

    def _resolve_model_name(self) -> str:
        if Path(self.source).is_dir():
            return f"local-dir:{self.source}"
        if self.source.startswith(("/", ".", "~")):
            raise SettingsError(f"backbone {self.source}: no such directory")
        return f"hf-hub:{self.source}" if "/" in self.source else self.source


def get_architecture(backbone: Any) -> str:
    """Return the name with which timm rebuilds the network, whatever the source of its weights."""
    return str(backbone.pretrained_cfg["architecture"])


def credit_backbone(backbone: Any) -> TrainingSet:
    """Return the model card's entry for the pretrained weights."""
    config = backbone.pretrained_cfg
    name = ".".join(filter(None, (config["architecture"], config.get("tag"))))
    license_name = config.get("license") or "not stated"
    return TrainingSet(
        name=f"what {name} learned from",
        credit="timm",
        licence=f"{license_name} (the weights)",
        use="pretrained backbone",
    )


def freeze_first_layers(backbone: nn.Module, side_px: int) -> None:
    """Freeze the layers before `MIN_TRAINABLE_STRIDE`. Their filters are generic, and the most expensive to train."""
    output_widths: list[tuple[nn.Module, int]] = []

    def record_output_width(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        output_widths.append((layer, output.shape[-1]))

    hooks = [
        layer.register_forward_hook(record_output_width)
        for layer in backbone.modules()
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)
    ]
    with torch.no_grad():
        backbone.eval()(torch.zeros(1, 3, side_px, side_px))
    for hook in hooks:
        hook.remove()
    for layer, width in output_widths:
        if 1 < width <= side_px // MIN_TRAINABLE_STRIDE:  # a squeeze-and-excite gate has width 1 at any depth
            break
        layer.requires_grad_(False)


def _adapt_grouped_convolutions(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1:
            layer.requires_grad_(layer.kernel_size[1] <= MAX_TRAINABLE_GROUPED_KERNEL_SIZE)
            if layer.stride[0] > 1:
                layer.__class__ = _SinglePrecisionConv


class _SinglePrecisionConv(nn.Conv2d):
    """A strided depthwise convolution, whose backward pass on a CPU is ten times slower in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.requires_grad or input.dtype != torch.bfloat16 or input.is_cuda:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).bfloat16()
