"""The targets and loss of all detectors. Cells near a box's center regress the box, and score its predicted quality."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import generalized_box_iou_loss

from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.engine.spec import Batch
from leafwatch_train.networks.layers import Detector, compute_cell_centers

MIN_POSITIVE_GAUSSIAN = 0.25  # a cell with a lower value is background
MIN_SIGMA_CELLS = 0.6
BOX_LOSS_WEIGHT = 3


def create_detection_batch(crops: Sequence[BoxedImage], labels: Sequence[str], network: Detector) -> Batch:
    """Encode the labeled boxes of equal, square crops for the cells of all of the network's grids.

    Returns:
        images: Shape (crop_count, side, side, 3).
        heatmaps: Shape (crop_count, label_count, cell_count). A Gaussian around each box's center.
        target_boxes: Shape (crop_count, cell_count, 4), as xyxy in pixels.
        box_weights: Shape (crop_count, cell_count). The weights of one box's cells sum to 1.
    """
    side_px = len(crops[0].image)
    grids = [compute_cell_centers(side_px // stride, side_px // stride, stride).numpy() for stride in network.strides]
    *grid_offsets, cell_count = np.cumsum([0, *(grid.shape[1] for grid in grids)])
    heatmaps = np.zeros((len(crops), len(labels), cell_count), np.float32)
    target_boxes = np.zeros((len(crops), cell_count, 4), np.float32)
    box_weights = np.zeros((len(crops), cell_count), np.float32)
    for crop_index, crop in enumerate(crops):
        heatmap = heatmaps[crop_index]
        for labeled in sorted(crop.labeled_boxes, key=lambda labeled: -labeled.box.area):
            box = labeled.box
            grid_index = network.select_grid(box)
            stride = network.strides[grid_index]
            center_xy = np.array([[box.x0 + box.x1], [box.y0 + box.y1]]) / 2
            sigma_xy = np.array([[box.width], [box.height]]) / 5
            sigma_xy = sigma_xy.clip(MIN_SIGMA_CELLS * stride, network.max_sigma_cells * stride)
            squared_distances = (((grids[grid_index] - center_xy) / sigma_xy) ** 2).sum(0)
            gaussian = np.exp((squared_distances.min() - squared_distances) / 2)
            grid_cells = np.flatnonzero(gaussian > MIN_POSITIVE_GAUSSIAN)
            gaussian = gaussian[grid_cells]
            cells = grid_cells + grid_offsets[grid_index]
            is_nearest = gaussian >= heatmap[:, cells].max(0)
            label_index = labels.index(labeled.label)
            heatmap[label_index, cells] = np.maximum(heatmap[label_index, cells], gaussian)
            target_boxes[crop_index, cells[is_nearest]] = box
            box_weights[crop_index, cells[is_nearest]] = gaussian[is_nearest] / gaussian[is_nearest].sum()
    return np.stack([crop.image for crop in crops]), heatmaps, target_boxes, box_weights


def compute_detection_loss(
    network: nn.Module, images: Tensor, heatmaps: Tensor, target_boxes: Tensor, box_weights: Tensor
) -> Tensor:
    """GIoU loss plus quality focal loss (Li et al. 2020), whose soft targets tolerate imprecise boxes."""
    boxes_xyxy, logits = network(images)
    is_positive = box_weights > 0
    top_left, bottom_right = boxes_xyxy.mT[is_positive].chunk(2, 1)
    # A box with a negative size would get a better GIoU than an exact one.
    predicted_boxes = torch.cat([top_left, bottom_right.maximum(top_left)], 1)
    box_errors = generalized_box_iou_loss(predicted_boxes, target_boxes[is_positive])
    box_loss = (box_errors * box_weights[is_positive]).sum()

    box_qualities = (1 - box_errors.detach()).clamp(min=0.1)
    cell_qualities = torch.zeros_like(box_weights).masked_scatter(is_positive, box_qualities)
    target_scores = heatmaps.sqrt() * cell_qualities[:, None]
    cell_losses = binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
    score_loss = (cell_losses * (target_scores - logits.sigmoid()) ** 2).sum() / 2

    box_count = box_weights.sum().clamp(min=len(images) / 4)
    loss: Tensor = (score_loss + BOX_LOSS_WEIGHT * box_loss) / box_count
    return loss
