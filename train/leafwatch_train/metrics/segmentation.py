"""Segmentation metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.inference.model import Model
from leafwatch.model_card import SegmentCard
from leafwatch.vision.segment import find_plants, paint_instances
from leafwatch_train.data.examples import Example
from leafwatch_train.metrics.evaluation import ImageError, LabelScore
from leafwatch_train.metrics.intervals import bootstrap_label_scores

RESAMPLE_COUNT = 1000


@dataclass(frozen=True)
class SegmentationEvaluation:
    card: SegmentCard
    ious: Floats  # one for each image

    label_metric_name = "IoU"

    @classmethod
    def from_model(cls, model: Model[SegmentCard], examples: Iterable[Example]) -> SegmentationEvaluation:
        ious = []
        for example in examples:
            assert example.foliage is not None
            predicted = predict_foliage(model, example.image, Box.from_image(example.foliage))
            ious.append(compute_mask_iou(predicted, example.foliage))
        return cls(model.card, np.array(ious))

    @property
    def primary_score(self) -> float:
        return float(self.ious.mean())

    def compute_metrics(self) -> dict[str, float]:
        return {"iou": self.primary_score}

    def compute_label_scores(self) -> list[LabelScore]:
        image_count = len(self.ious)
        return bootstrap_label_scores(
            {self.card.labels[0]: image_count},
            image_count,
            lambda image_indices: self.ious[image_indices].mean(keepdims=True),
            RESAMPLE_COUNT,
        )

    def list_errors(self) -> list[ImageError]:
        return [ImageError(1 - iou, f"IoU {iou:.2f}") for iou in self.ious.tolist()]


def predict_foliage(model: Model[SegmentCard], segmenter_input: Image, frame: Box) -> Mask:
    """Return the pixels of `frame` that a station would assign to any plant."""
    return paint_instances(find_plants(model, segmenter_input, frame), frame) > 0


def compute_mask_iou(predicted: Mask, expected: Mask) -> float:
    """Two empty masks have an IoU of 1."""
    union_px = np.count_nonzero(predicted | expected)
    return float(np.count_nonzero(predicted & expected) / union_px) if union_px else 1.0
