"""Maps of the image regions on which a model's prediction depends, with values from 0 to 1."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leafwatch.features.extractor import LeafImage
from leafwatch.geometry import Box, Floats, Image
from leafwatch.inference.model import Model
from leafwatch_train.recipes.registry import VEIN_FEATURES

MIN_BOX_SCORE = 0.05


def compute_heatmap(image: Image, model: Model[Any], network: nn.Module | None) -> Floats:
    """`network` is the source of `model`, or None for a model of hand-crafted features."""
    if not network:
        return _compute_feature_region(image, model)
    if model.card.task == "classify":
        return _compute_grad_cam(image, network)
    if model.card.task == "detect":
        return _compute_box_score_map(image, model)
    foliage_probabilities: Floats = model.run(image[None])[0][0, 0]
    return foliage_probabilities


def _compute_feature_region(image: Image, model: Model[Any]) -> Floats:
    leaf = LeafImage(np.array(image))
    region = leaf.mask + leaf.vein_mask if model.card.features == VEIN_FEATURES else leaf.mask
    return region.astype(np.float32) / 2


def _compute_box_score_map(image: Image, model: Model[Any]) -> Floats:
    """Return, for each pixel, the highest score of the boxes that cover it."""
    boxes_xyxy, label_scores, *_ = model.run(image[None])
    scores = label_scores[0].max(0)
    bounds = Box.from_image(image)
    heatmap = np.zeros(image.shape[:2], np.float32)
    skipped_count = np.count_nonzero(scores < MIN_BOX_SCORE)
    for index in np.argsort(scores)[skipped_count:]:
        box = Box(*boxes_xyxy[0, :, index].astype(int).tolist())
        heatmap[box.intersect(bounds).slices] = scores[index]
    return heatmap


def _compute_grad_cam(image: Image, network: nn.Module) -> Floats:
    """Apply Grad-CAM to the last feature map, for the largest logit relative to the mean logit."""
    feature_maps: list[Tensor] = []

    def record_feature_map(_layer: nn.Module, _inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and min(output.shape[2:]) > 1:
            feature_maps.append(output)

    hooks = [layer.register_forward_hook(record_feature_map) for layer in network.modules()]
    logits = network(torch.tensor(image[None], dtype=torch.float32, requires_grad=True))
    for hook in hooks:
        hook.remove()
    (gradients,) = torch.autograd.grad(logits.max() - logits.mean(), feature_maps[-1])
    channel_weights = gradients.mean((2, 3), keepdim=True)
    heatmap = (channel_weights * feature_maps[-1]).sum(1)[0].relu().detach()
    return (heatmap / heatmap.max().clamp(min=1e-9)).numpy()
