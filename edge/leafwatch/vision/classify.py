"""Prepares the classifier's input, runs it, and interprets its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leafwatch.geometry import Box, Floats, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import ClassifyCard
from leafwatch.resizing import resize
from leafwatch.vision.plant_crop import PlantCrop
from leafwatch.vision.types import Diagnosis, Plant

CLASSIFIER_BATCH_SIZE = 8  # larger batches are no faster, and onnxruntime never frees their memory
CROP_MARGIN_FRACTION = 0.1  # of the box's long side; includes affected leaf margins that the segmenter missed


@dataclass(frozen=True)
class ClassifierOutput:
    """One plant's row of each ONNX output, under the output's name. Only `scores` is required."""

    scores: Floats
    embedding: Floats | None = None
    novelty: float = 0.0
    abnormal: Floats | None = None


def compute_crop_box(plant: Plant, frame: Box) -> Box:
    return plant.box.pad(round(CROP_MARGIN_FRACTION * plant.box.long_side)).intersect(frame)


def create_classifier_input(card: ClassifyCard, image: Image, plant: Plant, crop: PlantCrop | None = None) -> Image:
    """Preprocess `plant` as `card` specifies. `crop` is reused if it has the required size."""
    if card.preprocessing == "masked crop, stretched square":
        if crop is None or len(crop.image) != card.side_px:
            crop = PlantCrop.from_image(image, plant, card.side_px)
        return crop.mask_background()
    return resize(image[compute_crop_box(plant, Box.from_image(image)).slices], card.side_px, card.side_px)


def classify_crops(model: Model[ClassifyCard], crops: Sequence[Image]) -> list[ClassifierOutput]:
    outputs = []
    for start in range(0, len(crops), CLASSIFIER_BATCH_SIZE):
        batch = np.stack(crops[start : start + CLASSIFIER_BATCH_SIZE])
        for row in zip(*model.run(batch), strict=True):
            outputs.append(ClassifierOutput(**dict(zip(model.card.outputs, row, strict=True))))
    return outputs


def blend_novelty(card: ClassifyCard, output: ClassifierOutput, detector_novelty: float) -> ClassifierOutput:
    """Average the classifier's and the detector's novelty in log odds, by `card.detector_novelty_weight`."""
    weight = card.detector_novelty_weight
    if not weight:
        return output
    novel = output.novelty ** (1 - weight) * detector_novelty**weight
    familiar = (1 - output.novelty) ** (1 - weight) * (1 - detector_novelty) ** weight
    return replace(output, novelty=float(novel / (novel + familiar)) if familiar else 1.0)


def select_diagnosis(card: ClassifyCard, scores: Floats) -> Diagnosis | None:
    """Return None if the top label is the healthy label or scores below `card.threshold`."""
    label = card.labels[scores.argmax()]
    score = float(scores.max())
    if score < card.threshold or label == card.healthy_label:
        return None
    return Diagnosis(card.get_finding_kind(label), label, round(score, 3), label in card.tested_on_real)
