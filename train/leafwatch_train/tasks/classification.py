"""The classification task: one label for each plant."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import override

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from leafwatch.geometry import Box, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import ClassifyCard, SegmentCard
from leafwatch.resizing import resize
from leafwatch.vision.analyzer import DEFAULT_MIN_PLANT_PX
from leafwatch.vision.classify import create_classifier_input
from leafwatch.vision.types import Plant
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.examples import Example, find_main_plant, is_segmented_confidently, subsample_evenly
from leafwatch_train.data.sample import Sample, map_samples
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.engine.distillation import create_distillation_spec
from leafwatch_train.engine.spec import Batch, TrainingSpec
from leafwatch_train.export.onnx_export import wrap_network
from leafwatch_train.metrics.classification import ClassificationEvaluation
from leafwatch_train.networks.backbone import freeze_first_layers
from leafwatch_train.networks.classifiers import Classifier, MobileClassifier
from leafwatch_train.recipes.registry import Recipe
from leafwatch_train.tasks.base import DEFAULT_TIME_LIMIT_S, TrainingTask
from leafwatch_train.tasks.label_semantics import infer_finding_kind, select_healthy_label
from leafwatch_train.tasks.novelty import fit_novelty_prototypes
from leafwatch_train.transforms.geometric import compute_view_matrix, mirror_randomly, warp_image
from leafwatch_train.transforms.photometric import jitter_exposure

DEFAULT_SIDE_PX = 224
DISTILLED_SIDE_PX = 160
HAND_CRAFTED_SIDE_PX = 256
TRAIN_IMAGE_SCALE = 8 / 7  # training images are stored larger than the input, because augmentation zooms in
MIN_CROP_AREA_FRACTION = 0.4
SEGMENTER_CHECK_IMAGE_COUNT = 60
MIN_SEGMENTED_FRACTION = 0.9
BATCH_SIZE = 16
STEPS_PER_IMAGE = 0.65  # ten passes over the data; more would memorize label noise
MIN_STEP_COUNT = 150
MAX_STEP_COUNT = 2200
STUDENT_STEP_FACTOR = 6  # times the teacher's step count
LABEL_SMOOTHING = 0.1
MAX_EMBEDDED_IMAGES = 600
TIME_LIMIT_PER_IMAGE_S = 1.2
MIN_TIME_LIMIT_S = 60

log = logging.getLogger(__name__)


class ClassificationTask(TrainingTask[ClassifyCard, Classifier]):
    name = "classify"
    primary_metric = "macro_f1"

    @override
    def create_card(
        self, recipe: Recipe, config: TrainingConfig, dataset: SplitDataset, segmenter: Model[SegmentCard]
    ) -> ClassifyCard:
        healthy_label = select_healthy_label(dataset.labels, config.healthy_label)
        kinds = {
            label: config.finding_kind or infer_finding_kind(label)
            for label in dataset.labels
            if label != healthy_label
        }
        default_kind = Counter(kinds.values()).most_common(1)[0][0]
        return ClassifyCard(
            architecture=recipe.architecture,
            labels=dataset.labels,
            preprocessing="box with a margin, stretched square",
            photos="cropped to the plant"
            if _can_crop_to_plants(dataset.samples_by_split["train"], segmenter)
            else "whole",
            side_px=_select_input_side(recipe),
            features=recipe.features,
            healthy_label=healthy_label,
            finding_kind=default_kind,
            other_kinds={label: kind for label, kind in kinds.items() if kind != default_kind},
            threshold=0.5,
            least_plant_px=DEFAULT_MIN_PLANT_PX,
        )

    @override
    def prepare_example(self, card: ClassifyCard, sample: Sample, segmenter: Model[SegmentCard]) -> Example:
        image = sample.load_image()
        plant = find_main_plant(segmenter, image) if card.photos == "cropped to the plant" else None
        if plant is None:  # use the whole image
            plant = Plant(Box.from_image(image), image.size // 3, True, np.full((1, 1), 255, np.uint8))
        return Example(sample.image_path, create_classifier_input(card, image, plant), sample.label)

    @override
    def adapt_card_for_augmentation(self, card: ClassifyCard) -> ClassifyCard:
        if card.features:
            return card
        return card.model_copy(update={"side_px": round(TRAIN_IMAGE_SCALE * card.side_px)})

    @override
    def create_network_input(self, card: ClassifyCard, image: Image) -> Image:
        return resize(image, card.side_px, card.side_px)

    @override
    def create_camera_input(self, card: ClassifyCard, image: Image) -> Image:
        return self.create_network_input(card, image)  # the crop's size does not depend on the camera

    @override
    def compute_time_limit_s(self, recipe: Recipe, train_image_count: int) -> float:
        if recipe.is_distilled:
            return DEFAULT_TIME_LIMIT_S
        return min(DEFAULT_TIME_LIMIT_S, max(MIN_TIME_LIMIT_S, TIME_LIMIT_PER_IMAGE_S * train_image_count))

    @override
    def create_training_spec(
        self, network: Classifier, card: ClassifyCard, examples: Sequence[Example], recipe: Recipe, effort: float
    ) -> TrainingSpec:
        class_indices = np.array([card.labels.index(str(example.label)) for example in examples])
        # Square-root sampling oversamples a rare class, but not so much that its images are memorized.
        cumulative_weights = np.cumsum(np.bincount(class_indices)[class_indices] ** -0.5)

        def create_batch(rng: Generator) -> Batch:
            indices = np.searchsorted(cumulative_weights, rng.uniform(0, cumulative_weights[-1], BATCH_SIZE)).tolist()
            images = [_augment_image(rng, examples[index].image, card.side_px) for index in indices]
            return np.stack(images), class_indices[indices]

        if isinstance(network, MobileClassifier):
            freeze_first_layers(network.backbone, card.side_px)
        step_count = round(np.clip(STEPS_PER_IMAGE * len(examples), MIN_STEP_COUNT, MAX_STEP_COUNT) * effort)
        learning_rate = network.learning_rate
        return TrainingSpec(network, create_batch, _compute_loss, step_count, learning_rate, learning_rate)

    @override
    def evaluate_model(
        self, model: Model[ClassifyCard], examples: Iterable[Example], segmenter: Model[SegmentCard] | None = None
    ) -> ClassificationEvaluation:
        return ClassificationEvaluation.from_model(model, examples)

    @override
    def calibrate_network(
        self,
        network: Classifier,
        card: ClassifyCard,
        train_examples: Sequence[Example],
        val_examples: Sequence[Example],
    ) -> ClassifyCard:
        temperature, threshold = self.evaluate_model(wrap_network(network, card), val_examples).fit_calibration()
        _apply_temperature_scaling(network, temperature)
        prototypes, novelty_threshold = fit_novelty_prototypes(
            self._compute_embeddings(network, card, train_examples),
            self._compute_embeddings(network, card, val_examples),
        )
        network.register_buffer("familiar", prototypes)
        return card.model_copy(update={"threshold": threshold, "novelty_threshold": novelty_threshold})

    @override
    def describe_labels(self, card: ClassifyCard) -> dict[str, str]:
        return {
            label: "healthy" if label == card.healthy_label else card.get_finding_kind(label) for label in card.labels
        }

    @torch.no_grad()
    def _compute_embeddings(self, network: Classifier, card: ClassifyCard, examples: Sequence[Example]) -> Tensor:
        embeddings = []
        for example in subsample_evenly(examples, MAX_EMBEDDED_IMAGES):
            image = torch.tensor(self.create_network_input(card, example.image))
            embeddings.append(network.compute_embedding(image[None]))
        return torch.cat(embeddings)


def create_student_spec(student: Classifier, teacher: Classifier, teacher_spec: TrainingSpec) -> TrainingSpec:
    """Distill a teacher that was fine-tuned with `teacher_spec`, on batches from the same sampler."""
    return create_distillation_spec(
        student,
        teacher,
        teacher_spec.create_batch,
        lambda logits, class_indices: cross_entropy(logits, class_indices) / 2,
        STUDENT_STEP_FACTOR * teacher_spec.step_count,
        embedding_weight=2,
        soft_label_weight=2,
    )


def _select_input_side(recipe: Recipe) -> int:
    if recipe.features:
        return HAND_CRAFTED_SIDE_PX
    return DISTILLED_SIDE_PX if recipe.is_distilled else DEFAULT_SIDE_PX


def _can_crop_to_plants(samples: Sequence[Sample], segmenter: Model[SegmentCard]) -> bool:
    is_segmented = map_samples(
        subsample_evenly(samples, SEGMENTER_CHECK_IMAGE_COUNT),
        lambda sample: is_segmented_confidently(segmenter, sample.load_image()),
        "finding plants",
    )
    segmented_fraction = np.mean(list(is_segmented))
    if segmented_fraction >= MIN_SEGMENTED_FRACTION:
        return True
    log.warning(
        "the segmenter finds the plant confidently in only %.0f%% of the images (%.0f%% required), so training and "
        "evaluation use whole images. A station inspects only the plants that it finds: also run "
        "`leafwatch train segment`",
        100 * segmented_fraction,
        100 * MIN_SEGMENTED_FRACTION,
    )
    return False


@torch.no_grad()
def _apply_temperature_scaling(network: Classifier, temperature: float) -> None:
    for parameter in network.output_layer.parameters():
        parameter.div_(temperature)


def _compute_loss(network: nn.Module, images: Tensor, class_indices: Tensor) -> Tensor:
    return cross_entropy(network(images), class_indices, label_smoothing=LABEL_SMOOTHING)


def _augment_image(rng: Generator, image: Image, side_px: int) -> Image:
    size = (side_px, side_px)
    side_fraction = np.sqrt(rng.uniform(MIN_CROP_AREA_FRACTION, 1))
    center_xy = len(image) / 2 * (1 + (1 - side_fraction) * rng.uniform(-1, 1, 2))
    angle_deg = 90.0 * rng.integers(4)
    jitter_deg = rng.uniform(-45, 45)
    if rng.random() < 0.5:
        angle_deg += jitter_deg
    matrix = compute_view_matrix(image, side_px / len(image) / side_fraction, angle_deg, size, center_xy)
    matrix = mirror_randomly(rng, matrix, side_px)
    return jitter_exposure(rng, warp_image(image, matrix, size))
