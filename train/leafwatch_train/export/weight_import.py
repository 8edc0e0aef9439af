"""Loads the weights of an exported ONNX file back into a trainable network, for `--from`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx.numpy_helper import to_array
from torch import Tensor, nn

from leafwatch.errors import SettingsError
from leafwatch.geometry import Floats, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import Card
from leafwatch_train.export.onnx_export import create_probe_views, find_differing_output, wrap_network
from leafwatch_train.networks.layers import Network

# Affixes of the initializers' names.
NETWORK_PREFIX = "network."
FOLDED_BIAS_SUFFIX = "_bias"
QUANTIZED_SUFFIX = "_quantized"


@torch.no_grad()
def load_exported_weights(network: Network, model: Model[Any], images: Image) -> None:
    """Set the weights of `network` so that it computes the outputs of `model`. `images` is a batch of training data."""
    weights, is_int8 = _read_initializers(model.path)
    mismatch = SettingsError(f"{model.path}: the weights do not match a current recipe; train without --from")
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        if name in weights:
            if weights[name].size != tensor.numel():
                raise mismatch
            tensor.copy_(torch.tensor(weights[name]).view(tensor.shape))

    # Training fits a classifier's novelty outputs again, so only its class scores must match.
    card = model.card.model_copy(update={"novelty_threshold": None, "abnormal_threshold": None})
    convolution_names = _unfold_batch_norms(network, card, weights, images)
    if is_int8:  # quantized activations cannot be matched within the tolerance
        if any(f"{name}.weight" not in weights for name in convolution_names):
            raise mismatch
    elif find_differing_output(wrap_network(network, card), model, images[:2]):
        raise mismatch


@torch.no_grad()
def transfer_weights(
    source: Network, source_labels: Sequence[str], target: Network, target_labels: Sequence[str]
) -> None:
    """Copy the weights, matching output rows by case-insensitive label. A new label keeps its initial weights."""
    label_layers = set(target.get_label_layers())
    # The label rows are a layer's last ones, so their indices are negative.
    source_rows = {label.casefold(): row for row, label in enumerate(source_labels, start=-len(source_labels))}
    for target_layer, source_layer in zip(target.modules(), source.modules(), strict=True):
        for name, tensor in (*target_layer.named_parameters(recurse=False), *target_layer.named_buffers(recurse=False)):
            source_tensor = getattr(source_layer, name)
            if target_layer not in label_layers:
                tensor.copy_(source_tensor)
                continue
            tensor[: -len(target_labels)] = source_tensor[: -len(source_labels)]
            for row, label in enumerate(target_labels, start=-len(target_labels)):
                if label.casefold() in source_rows:
                    tensor[row] = source_tensor[source_rows[label.casefold()]]


def _unfold_batch_norms(network: Network, card: Card, weights: Mapping[str, Floats], images: Image) -> list[str]:
    """Restore the batch norms that the export folded into their convolutions, and return the convolutions that ran.

    Each norm gets the statistics of `images`, and an affine transform that inverts the normalization and adds the
    folded bias. It then leaves the outputs unchanged, and can be trained again.
    """
    layer_names = {layer: name for name, layer in network.named_modules()}
    convolution_names: list[str] = []
    pending_bias: Floats | None = None  # of the convolution that ran last

    def record_convolution(layer: nn.Module, _inputs: object) -> None:
        nonlocal pending_bias
        convolution_names.append(layer_names[layer])
        pending_bias = weights.get(f"{layer_names[layer]}.weight{FOLDED_BIAS_SUFFIX}")

    def restore_norm(norm: Any, inputs: tuple[Tensor]) -> None:
        nonlocal pending_bias
        if pending_bias is None:
            return
        variance, mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        norm.running_var.copy_(variance)
        norm.running_mean.copy_(mean)
        norm.weight.copy_((variance + norm.eps).sqrt())
        norm.bias.copy_(mean + torch.tensor(pending_bias))
        pending_bias = None

    hooks = []
    for layer in layer_names:
        if isinstance(layer, nn.BatchNorm2d):
            hooks.append(layer.register_forward_pre_hook(restore_norm))
        elif isinstance(layer, nn.Conv2d):
            hooks.append(layer.register_forward_pre_hook(record_convolution))
    wrap_network(network, card).run(images, create_probe_views(images))
    for hook in hooks:
        hook.remove()
    return convolution_names


def _read_initializers(path: Path) -> tuple[dict[str, Floats], bool]:
    """Return the file's dequantized weights by parameter name, and whether any were quantized."""
    graph = onnx.load(path, load_external_data=False).graph
    arrays = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    quantized = [node.input for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in arrays]
    for name, scale_name, *_ in quantized:  # per channel and symmetric, so the zero point is 0
        arrays[name.removesuffix(QUANTIZED_SUFFIX)] = (arrays[name].T * arrays[scale_name]).T.astype(np.float32)
    return {name.removeprefix(NETWORK_PREFIX): array for name, array in arrays.items()}, bool(quantized)
