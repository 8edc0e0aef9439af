"""Trains the default detector's symptom path: first as a teacher on labeled plants, then also on its pseudo-labels."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits

from leafwatch.geometry import Box, Floats, Image
from leafwatch.progress import track_progress
from leafwatch.vision.classify import CROP_MARGIN_FRACTION
from leafwatch.vision.segment import extract_plants
from leafwatch.vision.symptoms import create_plant_view
from leafwatch_train.engine.spec import Batch, TrainingSpec, scale_training
from leafwatch_train.networks.ebg_dual import MAP_STRIDE, SymptomPath
from leafwatch_train.synthesis.plant_views import PlantViewSampler
from leafwatch_train.synthesis.specimen import SYMPTOM_BITS, SYMPTOM_LABELS, UNKNOWN, Specimen
from leafwatch_train.transforms.sampling import choose_item

TEACHER_STEP_COUNT, STUDENT_STEP_COUNT, BATCH_SIZE = 1200, 3000, 32
HEAD_RATE, BACKBONE_RATE = 3e-3, 8e-4
VIEW_SIDES_PX = (128, 160, 160, 160, 192, 192, 224, 256)
LABELING_SIDE_PX = 224
LABEL_SMOOTHING = 0.01
ANY_SYMPTOM_WEIGHT = 4  # against 1 for each label
INEXACT_MAP_WEIGHT = 0.3


def create_training_spec(
    path: SymptomPath, sampler: PlantViewSampler, full_step_count: int, effort: float
) -> TrainingSpec:
    step_count, batch_size = scale_training(full_step_count, BATCH_SIZE, effort)

    def create_batch(rng: Generator) -> Batch:
        side_px = choose_item(rng, VIEW_SIDES_PX)
        views = [sampler.sample_view(rng, side_px, CROP_MARGIN_FRACTION) for _ in range(batch_size)]
        return (
            np.stack([np.dstack([view.image, view.mask]) for view in views]),
            np.stack([view.targets for view in views]),
            np.array([not view.specimen.is_lettuce for view in views], np.float32),
            np.stack([view.symptom_map for view in views]),
            np.array([1 if view.specimen.has_exact_map else INEXACT_MAP_WEIGHT for view in views], np.float32),
        )

    return TrainingSpec(path, create_batch, compute_loss, step_count, HEAD_RATE, BACKBONE_RATE)


def compute_loss(
    path: nn.Module, views: Tensor, targets: Tensor, is_not_lettuce: Tensor, symptom_maps: Tensor, map_weights: Tensor
) -> Tensor:
    symptom_logits, novelty_logits, map_logits = path(views)
    weights = (targets != UNKNOWN).float()
    weights[:, 0] *= ANY_SYMPTOM_WEIGHT
    limits = LABEL_SMOOTHING, 1 - LABEL_SMOOTHING
    return (
        2 * binary_cross_entropy_with_logits(symptom_logits, targets.clamp(*limits), weights)
        + binary_cross_entropy_with_logits(novelty_logits, is_not_lettuce.clamp(*limits))
        + compute_map_loss(map_logits, symptom_maps, map_weights[:, None] * weights[:, 1:])
    )


def compute_map_loss(map_logits: Tensor, symptom_maps: Tensor, weights: Tensor) -> Tensor:
    """`symptom_maps` holds SYMPTOM_BITS for each pixel. `weights` is batch x labels."""
    bits = torch.tensor(list(SYMPTOM_BITS.values()), dtype=torch.uint8, device=symptom_maps.device)
    expected = avg_pool2d(((symptom_maps[:, None] & bits[:, None, None]) > 0).float(), MAP_STRIDE)
    map_logits = map_logits.contiguous()
    probability, area = map_logits.sigmoid(), expected.sum((2, 3))
    # Dice gives a small lesion the same weight as a dead plant.
    dice = 2 * (probability * expected).sum((2, 3)) / ((probability**2 + expected**2).sum((2, 3)) + 1e-3)
    dice_weights = weights * (area > 0.5)
    dice_loss = ((1 - dice) * dice_weights).sum() / dice_weights.sum().clamp(min=1)
    return 5 * binary_cross_entropy_with_logits(map_logits, expected, weights[:, :, None, None]) + dice_loss


@torch.no_grad()
def predict_targets(teacher: SymptomPath, specimens: Sequence[Specimen]) -> Floats:
    """Return each plant's symptom probabilities, from the mean logits of its view and that view's transpose."""
    targets = np.empty((len(specimens), 1 + len(SYMPTOM_LABELS)), np.float32)
    for index, specimen in enumerate(track_progress(specimens, "pseudo-labeling", len(specimens))):
        view = torch.tensor(_create_device_view(specimen))
        targets[index] = teacher(torch.stack([view, view.transpose(0, 1)]))[0].mean(0).sigmoid().numpy()
    return targets


def _create_device_view(specimen: Specimen) -> Image:
    (plant,) = extract_plants(specimen.mask.astype(np.int32), [1], Box.from_image(specimen.image))
    return create_plant_view(specimen.image, plant, LABELING_SIDE_PX)
