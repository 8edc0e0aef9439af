"""Trains the starter classifier, which classifies nutrient patterns, maps abnormal tissue, and embeds a plant."""

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from leafwatch.vision.plant_crop import CROP_SIDE_PX
from leafwatch_train.engine.distillation import create_distillation_spec
from leafwatch_train.engine.spec import Batch, TrainingSpec, scale_training
from leafwatch_train.networks.backbone import MOBILENET_V4_SMALL, Backbone
from leafwatch_train.networks.classifiers import MobileClassifier, ScreeningShuffleNet
from leafwatch_train.synthesis.plant_views import PlantView, PlantViewSampler
from leafwatch_train.synthesis.specimen import UNKNOWN

STEP_COUNT = 7500
BATCH_SIZE = 32
SYNTHETIC_LETTUCE_WEIGHT = 110  # only synthetic plants have nutrient labels
MAP_SIDE_CELLS = CROP_SIDE_PX // 8
MIN_ABNORMAL_CELL_FRACTION = 0.15
MIN_ABNORMAL_CELLS = 1.5  # a plant with less abnormal tissue, but some, is neither normal nor abnormal
LABEL_SMOOTHING = 0.02
EMBEDDING_LOSS_WEIGHT = 1.5


def create_training_spec(classifier: ScreeningShuffleNet, sampler: PlantViewSampler, effort: float) -> TrainingSpec:
    """There is no pretrained ShuffleNet, so a pretrained network's embedding is distilled into it."""
    teacher = MobileClassifier(1, Backbone(MOBILENET_V4_SMALL))
    sampler = sampler.with_weights({"synthetic lettuce": SYNTHETIC_LETTUCE_WEIGHT})
    step_count, batch_size = scale_training(STEP_COUNT, BATCH_SIZE, effort)

    def create_batch(rng: Generator) -> Batch:
        rows = [_encode_view(sampler.sample_view(rng, CROP_SIDE_PX, margin=0)) for _ in range(batch_size)]
        return tuple(np.stack(column) for column in zip(*rows, strict=True))

    return create_distillation_spec(
        classifier, teacher, create_batch, _compute_supervised_loss, step_count, embedding_weight=EMBEDDING_LOSS_WEIGHT
    )


def _compute_supervised_loss(
    logits: Tensor,
    novelty_logits: Tensor,
    abnormal_logits: Tensor,
    nutrient_indices: Tensor,
    is_not_lettuce: Tensor,
    abnormal_fractions: Tensor,
    has_map: Tensor,
) -> Tensor:
    abnormal_areas = abnormal_fractions.sum((1, 2))
    is_plant_unambiguous = (abnormal_areas == 0) | (abnormal_areas > MIN_ABNORMAL_CELLS)
    is_cell_unambiguous = (abnormal_fractions == 0) | (abnormal_fractions > MIN_ABNORMAL_CELL_FRACTION)
    plant_weights = has_map.where(is_plant_unambiguous, 0)
    cell_weights = has_map[:, None, None].where(is_cell_unambiguous, 0)
    peak_logits = abnormal_logits.amax((1, 2))
    return (
        cross_entropy(logits, nutrient_indices, ignore_index=UNKNOWN, label_smoothing=LABEL_SMOOTHING)
        + binary_cross_entropy_with_logits(novelty_logits, is_not_lettuce.clamp(0.005, 0.995))
        + 3 * binary_cross_entropy_with_logits(abnormal_logits, (abnormal_fractions > 0).float(), cell_weights)
        + binary_cross_entropy_with_logits(peak_logits, (abnormal_areas > 0).float(), plant_weights)
    )


def _encode_view(view: PlantView) -> Batch:
    """Return the masked image, and then the targets of `_compute_supervised_loss`."""
    specimen = view.specimen
    is_abnormal = ((view.symptom_map > 0) & (view.mask > 0)).astype(np.float32)
    abnormal_fractions = cv2.resize(is_abnormal, (MAP_SIDE_CELLS, MAP_SIDE_CELLS), interpolation=cv2.INTER_AREA)
    shows_symptom = view.targets[0] == 1
    has_map = specimen.is_lettuce and (specimen.has_exact_map or (shows_symptom and abnormal_fractions.any()))
    is_pattern_out_of_view = specimen.nutrient_index > 0 and not shows_symptom
    return (
        cv2.bitwise_and(view.image, view.image, mask=view.mask),
        np.array(UNKNOWN if is_pattern_out_of_view or not specimen.is_lettuce else specimen.nutrient_index),
        np.array(not specimen.is_lettuce, np.float32),
        abnormal_fractions,
        np.array(has_map, np.float32),
    )
