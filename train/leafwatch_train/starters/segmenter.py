"""Trains the default segmenter."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from scipy.ndimage import find_objects
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d
from torchvision.ops import generalized_box_iou_loss

from leafwatch.geometry import Floats, Mask
from leafwatch.model_card import CENTER_STRIDE
from leafwatch_train.engine.spec import Batch, MethodCall, TrainingSpec, scale_training
from leafwatch_train.networks.compact_segmenter import CompactSegmenter
from leafwatch_train.synthesis.asset_pool import AssetPool
from leafwatch_train.synthesis.frame_views import FOLIAGE, UNKNOWN_FOLIAGE, UNSEPARATED, FrameViewSampler
from leafwatch_train.transforms.sampling import choose_item

STEP_COUNT, BATCH_SIZE, LEARNING_RATE = 12_000, 16, 5e-3
VIEW_SIZES = ((256, 256), (256, 256), (288, 216), (216, 288), (352, 264))
MIN_PLANT_SIDE_PX = 6
CENTER_SIGMA_FRACTION, MIN_CENTER_SIGMA_PX = 1 / 7, 0.6 * CENTER_STRIDE  # of the box's side
CORE_FRACTION = 0.5
CENTER_WEIGHT, BOX_WEIGHT, CORE_WEIGHT = 12, 1.5, 0.2


def create_training_spec(network: CompactSegmenter, assets: AssetPool, effort: float) -> TrainingSpec:
    sampler = FrameViewSampler(assets)

    step_count, batch_size = scale_training(STEP_COUNT, BATCH_SIZE, effort)

    def create_batch(rng: Generator) -> Batch:
        size = choose_item(rng, VIEW_SIZES)
        views = [sampler.sample_view(rng, size) for _ in range(batch_size)]
        rows = [(view.image, view.regions, *encode_instances(view.instances)) for view in views]
        return tuple(np.stack(column) for column in zip(*rows, strict=True))

    learner = MethodCall(network, "predict_with_centers")
    return TrainingSpec(learner, create_batch, compute_loss, step_count, LEARNING_RATE)


def encode_instances(instances: Mask) -> tuple[Mask, Floats, Floats, Floats, Floats]:
    """Return the cores, and per cell: the center heatmap, its loss weight, the xyxy box, and its loss weight."""
    cell_instance_ids = instances[CENTER_STRIDE // 2 :: CENTER_STRIDE, CENTER_STRIDE // 2 :: CENTER_STRIDE]
    cores = np.zeros(instances.shape, np.uint8)
    heatmap, box_weights = np.zeros((2, *cell_instance_ids.shape), np.float32)
    heatmap_weights = np.ones_like(heatmap)
    boxes = np.zeros((*cell_instance_ids.shape, 4), np.float32)
    cell_ys, cell_xs = ((np.arange(count) + 0.5) * CENTER_STRIDE for count in cell_instance_ids.shape)
    for instance_id, window in enumerate(find_objects(instances), start=1):
        if window is None:
            continue
        x0, y0, x1, y1 = window[1].start, window[0].start, window[1].stop, window[0].stop
        if min(x1 - x0, y1 - y0) < MIN_PLANT_SIDE_PX:
            continue
        center_x, center_y = (x0 + x1) / 2, (y0 + y1) / 2
        cv2.ellipse(cores, ((center_x, center_y), (CORE_FRACTION * (x1 - x0), CORE_FRACTION * (y1 - y0)), 0), (1,), -1)
        cells = tuple(slice(axis.start // CENTER_STRIDE, -(-axis.stop // CENTER_STRIDE)) for axis in window)
        sigma_x, sigma_y = (max(MIN_CENTER_SIGMA_PX, CENTER_SIGMA_FRACTION * side) for side in (x1 - x0, y1 - y0))
        distance = ((cell_xs[cells[1]] - center_x) / sigma_x) ** 2 + (
            (cell_ys[cells[0], None] - center_y) / sigma_y
        ) ** 2
        gaussian = np.exp((distance.min() - distance) / 2)
        is_nearest = gaussian > heatmap[cells]
        is_assigned = (cell_instance_ids[cells] == instance_id) | (is_nearest & (gaussian > 0.5))
        # A plant's weight grows with its width, not its area, so that seedlings count too.
        width_cells = np.sqrt(gaussian.sum())
        heatmap_weights[cells][is_nearest & (gaussian > 0.1)] = min(3, 4 / width_cells)
        np.maximum(heatmap[cells], gaussian, out=heatmap[cells])
        boxes[cells][is_assigned] = x0, y0, x1, y1
        weights = 0.15 + gaussian[is_assigned]
        box_weights[cells][is_assigned] = weights / weights.sum() * width_cells
    return cores, heatmap, heatmap_weights, boxes, box_weights


def compute_loss(
    network: nn.Module,
    images: Tensor,
    regions: Tensor,
    cores: Tensor,
    heatmap: Tensor,
    heatmap_weights: Tensor,
    boxes: Tensor,
    box_weights: Tensor,
) -> Tensor:
    map_logits, center_logits, predicted_boxes = network(images)
    fractions = regions.permute(0, 3, 1, 2).contiguous() / 255
    is_known = 1 - fractions[:, UNKNOWN_FOLIAGE]
    is_separated = is_known * (1 - fractions[:, UNSEPARATED])
    foliage = fractions[:, FOLIAGE] * is_known
    probability = map_logits[:, 0].sigmoid() * is_known
    # Dice gives a raft of seedlings the same weight as a head that fills the frame.
    dice = (2 * (probability * foliage).sum((1, 2)) + 50) / ((probability + foliage).sum((1, 2)) + 50)
    foliage_loss = 2 * binary_cross_entropy_with_logits(map_logits[:, 0], foliage, is_known) + (1 - dice).mean()
    core_loss = binary_cross_entropy_with_logits(map_logits[:, 1], cores.float(), is_separated)

    center_logits = center_logits[:, 0]
    is_cell_known = torch.maximum(
        max_pool2d(is_separated[:, None, 3:, 3:], 1, CENTER_STRIDE)[:, 0], (heatmap > 0.1).float()
    )
    focal = (heatmap - center_logits.sigmoid()).abs() ** 1.5
    center_loss = (
        binary_cross_entropy_with_logits(center_logits, heatmap, heatmap_weights * is_cell_known, reduction="none")
        * focal
    ).mean()
    box_errors = generalized_box_iou_loss(predicted_boxes.permute(0, 2, 3, 1), boxes)
    box_loss = (box_errors * box_weights).sum() / box_weights.sum().clamp(min=1)
    loss: Tensor = foliage_loss + CORE_WEIGHT * core_loss + CENTER_WEIGHT * center_loss + BOX_WEIGHT * box_loss
    return loss
