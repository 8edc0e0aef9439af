"""The detection task: boxes around defects. It trains on crops, most of which contain a labeled box."""

from collections.abc import Iterable, Sequence
from typing import override

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import DetectCard, SegmentCard
from leafwatch.resizing import rescale
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch.vision.detect import compute_detector_scale
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.examples import Example
from leafwatch_train.data.sample import BoxedImage, Sample
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.engine.spec import Batch, TrainingSpec
from leafwatch_train.export.onnx_export import wrap_network
from leafwatch_train.metrics.detection import DetectionEvaluation
from leafwatch_train.networks.layers import Detector
from leafwatch_train.recipes.registry import Recipe
from leafwatch_train.tasks.base import TrainingTask
from leafwatch_train.tasks.detection_loss import compute_detection_loss, create_detection_batch
from leafwatch_train.tasks.label_semantics import list_healthy_labels
from leafwatch_train.transforms.geometric import create_mosaic, sample_crop_matrix, transform_boxes, warp_image
from leafwatch_train.transforms.photometric import jitter_exposure
from leafwatch_train.transforms.sampling import choose_item

MAX_PIXELS = 1_320_000  # frames of 1292x964 and 1280x1024 are not downscaled
INITIAL_THRESHOLD = 0.45
STEPS_PER_BOX = 11  # more steps on few boxes would memorize label noise
MIN_STEP_COUNT = 3000
MAX_STEP_COUNT = 16_000
PIXELS_PER_BATCH = 500_000
CROP_SIDE_RANGE_PX = (192, 512)
BOX_CROP_PROBABILITY = 0.65
MOSAIC_PROBABILITY = 0.5
LEARNING_RATE = 8e-3
BACKBONE_LEARNING_RATE = 1.2e-3
FROM_SCRATCH_LEARNING_RATE = 2e-3


class DetectionTask(TrainingTask[DetectCard, Detector]):
    name = "detect"
    primary_metric = "map50"

    @override
    def create_card(
        self, recipe: Recipe, config: TrainingConfig, dataset: SplitDataset, segmenter: Model[SegmentCard]
    ) -> DetectCard:
        return create_detector_card(recipe, dataset.labels, config.healthy_label)

    @override
    def prepare_example(self, card: DetectCard, sample: Sample, segmenter: Model[SegmentCard]) -> Example:
        image = sample.load_image()
        scale = compute_detector_scale(image, card.max_pixels)
        boxes = tuple(LabeledBox(labeled.label, labeled.box.scale(scale, scale)) for labeled in sample.labeled_boxes)
        return Example(sample.image_path, rescale(image, scale), labeled_boxes=boxes)

    @override
    def create_network_input(self, card: DetectCard, image: Image) -> Image:
        return rescale(image, compute_detector_scale(image, card.max_pixels) * card.input_scale)

    @override
    def create_training_spec(
        self, network: Detector, card: DetectCard, examples: Sequence[Example], recipe: Recipe, effort: float
    ) -> TrainingSpec:
        sampler = _CropSampler(examples, card.labels, use_mosaic=recipe.options.get("mosaic") == "on")
        batch_size = max(4, round(PIXELS_PER_BATCH / sampler.side_px**2))

        def create_batch(rng: Generator) -> Batch:
            return create_detection_batch([sampler.sample_image(rng) for _ in range(batch_size)], card.labels, network)

        box_count = sum(len(example.labeled_boxes) for example in examples)
        step_count = round(min(MAX_STEP_COUNT, max(MIN_STEP_COUNT, STEPS_PER_BOX * box_count)) * effort)
        return TrainingSpec(
            network, create_batch, compute_detection_loss, step_count, get_learning_rate(recipe), BACKBONE_LEARNING_RATE
        )

    @override
    def evaluate_model(
        self, model: Model[DetectCard], examples: Iterable[Example], segmenter: Model[SegmentCard] | None = None
    ) -> DetectionEvaluation:
        return DetectionEvaluation.from_model(model, examples, segmenter)

    @override
    def calibrate_network(
        self, network: Detector, card: DetectCard, train_examples: Sequence[Example], val_examples: Sequence[Example]
    ) -> DetectCard:
        thresholds = self.evaluate_model(wrap_network(network, card), val_examples).select_thresholds()
        return card.model_copy(update={"thresholds": thresholds})

    @override
    def can_evaluate(self, examples: Sequence[Example]) -> bool:
        return any(example.labeled_boxes for example in examples)

    @override
    def describe_labels(self, card: DetectCard) -> dict[str, str]:
        return {
            label: "no defect" if label in card.healthy_labels else f"defect from a score of {threshold}"
            for label, threshold in zip(card.labels, card.thresholds, strict=True)
        }


class _CropSampler:
    def __init__(self, examples: Sequence[Example], labels: Sequence[str], use_mosaic: bool) -> None:
        self._examples = examples
        self._use_mosaic = use_mosaic
        targets = [(example, labeled) for example in examples for labeled in example.labeled_boxes]
        self._targets_by_label = [
            [(example, labeled.box) for example, labeled in targets if labeled.label == label] for label in labels
        ]
        # Square-root sampling oversamples a rare label, which is still drawn less often than a common one.
        label_weights = np.sqrt([len(label_targets) for label_targets in self._targets_by_label])
        self._label_probabilities = label_weights / label_weights.sum()
        large_box_px = np.percentile([max(labeled.box.width, labeled.box.height) for _, labeled in targets], 95)
        self.side_px: int = 32 * round(np.clip(2.2 * large_box_px, *CROP_SIDE_RANGE_PX) / 32)

    def sample_image(self, rng: Generator) -> BoxedImage:
        if self._use_mosaic and rng.random() < MOSAIC_PROBABILITY:
            return create_mosaic(rng, [self._sample_single_crop(rng) for _ in range(4)])
        return self._sample_single_crop(rng)

    def _sample_single_crop(self, rng: Generator) -> BoxedImage:
        if rng.random() >= BOX_CROP_PROBABILITY:
            return sample_crop(rng, choose_item(rng, self._examples), None, self.side_px)
        label_index = rng.choice(len(self._label_probabilities), p=self._label_probabilities)
        example, box = choose_item(rng, self._targets_by_label[label_index])
        return sample_crop(rng, example, box, self.side_px)


def create_detector_card(recipe: Recipe, labels: tuple[str, ...], healthy_label: str | None = None) -> DetectCard:
    width_px = recipe.options.get("size")  # of a 4:3 frame
    return DetectCard(
        architecture=recipe.architecture,
        labels=labels,
        max_pixels=int(width_px) ** 2 * 3 // 4 if width_px else MAX_PIXELS,
        thresholds=(INITIAL_THRESHOLD,) * len(labels),
        healthy_labels=list_healthy_labels(labels, healthy_label),
    )


def get_learning_rate(recipe: Recipe) -> float:
    return LEARNING_RATE if recipe.backbone else FROM_SCRATCH_LEARNING_RATE


def sample_crop(rng: Generator, source: Example | BoxedImage, target: Box | None, side_px: int) -> BoxedImage:
    """Return an augmented square crop that contains `target`, or a crop at any position without one."""
    # Multiples of 90 degrees keep the boxes exact. Other angles show small lesions in every orientation.
    angle_deg = rng.uniform(0, 360) if rng.random() < 0.5 else 90 * int(rng.integers(4))
    zoom = np.exp(rng.uniform(-0.25, 0.25))
    matrix = sample_crop_matrix(rng, source.image, target, zoom, angle_deg, side_px)
    # A reflected border would contain defects without boxes.
    crop = warp_image(source.image, matrix, (side_px, side_px), cv2.BORDER_CONSTANT)
    return BoxedImage(jitter_exposure(rng, crop), transform_boxes(source.labeled_boxes, matrix, side_px))
