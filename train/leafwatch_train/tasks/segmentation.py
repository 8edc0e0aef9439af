"""The segmentation task: a map of foliage, and a map of plant cores that separates touching plants."""

from collections.abc import Iterable, Sequence
from typing import override

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from leafwatch.errors import InputError
from leafwatch.geometry import Floats, Image, Mask
from leafwatch.inference.model import Model
from leafwatch.model_card import SegmentCard
from leafwatch.resizing import resize
from leafwatch.vision.segment import create_segmenter_input
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.examples import Example, compute_cores, subsample_evenly
from leafwatch_train.data.sample import Sample
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.engine.spec import Batch, TrainingSpec
from leafwatch_train.metrics.segmentation import SegmentationEvaluation, compute_mask_iou
from leafwatch_train.networks.layers import Network
from leafwatch_train.recipes.registry import Recipe
from leafwatch_train.tasks.base import TrainingTask
from leafwatch_train.transforms.clutter import draw_clutter
from leafwatch_train.transforms.geometric import compute_view_matrix, mirror_randomly, warp_image
from leafwatch_train.transforms.photometric import simulate_camera
from leafwatch_train.transforms.sampling import choose_item

CANDIDATE_LONG_SIDES_PX = (320, 480, 640)
MIN_ATTAINABLE_IOU = 0.985
CHECKED_MASK_COUNT = 40
STEP_COUNT = 2800
BATCH_SIZE = 6
BACKGROUND_COUNT = 200
CLUTTER_PROBABILITY = 0.55
CROP_SIDE_FRACTION = 0.65  # of the input's long side
LEARNING_RATE = 5e-3
BACKBONE_LEARNING_RATE = 1.5e-3
DICE_SMOOTHING_PX = 50


class SegmentationTask(TrainingTask[SegmentCard, Network]):
    name = "segment"
    primary_metric = "iou"
    has_named_labels = False

    @override
    def create_card(
        self, recipe: Recipe, config: TrainingConfig, dataset: SplitDataset, segmenter: Model[SegmentCard]
    ) -> SegmentCard:
        long_side_px = _select_long_side(dataset.samples_by_split["train"])
        return SegmentCard(architecture=recipe.architecture, labels=("plant",), long_side_px=long_side_px)

    @override
    def prepare_example(self, card: SegmentCard, sample: Sample, segmenter: Model[SegmentCard]) -> Example:
        image = sample.load_image()
        instances = sample.draw_instances() if sample.draw_instances else np.zeros(image.shape[:2], np.uint16)
        foliage = instances > 0
        network_input = self.create_network_input(card, image)
        height, width = network_input.shape[:2]
        cores = compute_cores(cv2.resize(instances, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))
        maps = np.dstack([resize(foliage * np.uint8(255), width, height), cores * np.uint8(255)])
        return Example(sample.image_path, network_input, maps=maps, foliage=foliage)

    @override
    def create_network_input(self, card: SegmentCard, image: Image) -> Image:
        return create_segmenter_input(image, card.long_side_px)

    @override
    def create_training_spec(
        self, network: Network, card: SegmentCard, examples: Sequence[Example], recipe: Recipe, effort: float
    ) -> TrainingSpec:
        reject_inverted_masks(subsample_evenly(examples, CHECKED_MASK_COUNT))
        side_px = 16 * round(CROP_SIDE_FRACTION * card.long_side_px / 16)
        background_count = max(1, round(BACKGROUND_COUNT * min(1, effort)))
        backgrounds = [draw_clutter(np.random.default_rng(seed), side_px) for seed in range(background_count)]

        def create_batch(rng: Generator) -> Batch:
            rows = [_sample_crop(rng, choose_item(rng, examples), backgrounds, side_px) for _ in range(BATCH_SIZE)]
            return tuple(np.stack(column) for column in zip(*rows, strict=True))

        step_count = round(STEP_COUNT * effort)
        return TrainingSpec(network, create_batch, _compute_loss, step_count, LEARNING_RATE, BACKBONE_LEARNING_RATE)

    @override
    def evaluate_model(
        self, model: Model[SegmentCard], examples: Iterable[Example], segmenter: Model[SegmentCard] | None = None
    ) -> SegmentationEvaluation:
        return SegmentationEvaluation.from_model(model, examples)


def reject_inverted_masks(examples: Sequence[Example]) -> None:
    """Raise if most masks cover the image border and the less green pixels. A closed canopy covers only the border."""
    inverted_paths = []
    for example in examples:
        assert example.maps is not None
        mask = example.maps[..., 0] > 127
        excess_green = example.image @ np.array([-1, 2, -1])
        border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
        if border.mean() > 0.7 and not mask.all() and excess_green[mask].mean() < excess_green[~mask].mean():
            inverted_paths.append(example.image_path)
    if len(inverted_paths) > len(examples) / 2:
        raise InputError(
            f"the masks mark the background, such as the mask of {inverted_paths[0]}; "
            "expected white plants on a black background"
        )


def _select_long_side(samples: Sequence[Sample]) -> int:
    """Return the smallest input size that resolves the masks, because the segmenter runs on every frame."""
    attainable_ious = []
    for sample in subsample_evenly(samples, CHECKED_MASK_COUNT):
        if sample.draw_instances is None:
            continue
        mask = sample.draw_instances() > 0
        if mask.any():
            attainable_ious.append([_compute_attainable_iou(mask, side_px) for side_px in CANDIDATE_LONG_SIDES_PX])
    if not attainable_ious:
        raise InputError(
            f"the masks contain no plant, such as the mask of {samples[0].image_path}; plant pixels must not be black"
        )
    for side_px, mean_iou in zip(CANDIDATE_LONG_SIDES_PX, np.mean(attainable_ious, 0), strict=True):
        if mean_iou >= MIN_ATTAINABLE_IOU:
            return side_px
    return CANDIDATE_LONG_SIDES_PX[-1]


def _compute_attainable_iou(mask: Mask, long_side_px: int) -> float:
    """Return the IoU at full resolution of a prediction that is exact at `long_side_px`."""
    downscaled = (create_segmenter_input(mask * np.uint8(255), long_side_px) > 127) * np.uint8(255)
    return compute_mask_iou(cv2.resize(downscaled, mask.shape[::-1]) > 127, mask)


def _sample_crop(rng: Generator, example: Example, backgrounds: Sequence[Image], side_px: int) -> tuple[Image, Floats]:
    """Return an augmented crop, and its target maps with shape (2, side_px, side_px) and values from 0 to 1."""
    assert example.maps is not None
    size = (side_px, side_px)
    center_xy = rng.uniform(0.2, 0.8, 2) * example.image.shape[1::-1]
    zoom = np.exp(rng.uniform(-0.35, 0.25))
    matrix = compute_view_matrix(example.image, zoom, rng.uniform(0, 360), size, center_xy)
    matrix = mirror_randomly(rng, matrix, side_px)
    image = warp_image(example.image, matrix, size)
    maps = warp_image(example.maps, matrix, size)
    if rng.random() < CLUTTER_PROBABILITY:
        image = _replace_background(rng, choose_item(rng, backgrounds), image, maps[..., 0])
    # Strong color jitter is safe here, because the masks do not depend on symptoms.
    return simulate_camera(rng, image), maps.transpose(2, 0, 1) / np.float32(255)


def _replace_background(rng: Generator, background: Image, image: Image, foliage: Mask) -> Image:
    """Replace the background beyond a random line. Trained only on white, a model segments anything dark."""
    rows, columns = np.ogrid[-1 : 1 : len(image) * 1j, -1 : 1 : len(image) * 1j]
    angle = rng.uniform(0, 2 * np.pi)
    is_beyond_line = rows * np.sin(angle) + columns * np.cos(angle) > rng.uniform(-1.2, 0.6)
    kernel_px = int(rng.choice([1, 1, 9, 31]))  # a large kernel also keeps the plant's pot and shadow
    foreground = cv2.dilate(foliage, np.ones((kernel_px, kernel_px), np.uint8))
    background_weight = np.where(is_beyond_line, 1 - foreground / np.float32(255), 0).astype(np.float32)
    dimmed = cv2.convertScaleAbs(np.rot90(background, int(rng.integers(4))), alpha=rng.uniform(0.15, 1))
    return cv2.blendLinear(dimmed, image, background_weight, 1 - background_weight)


def _compute_loss(network: nn.Module, images: Tensor, target_maps: Tensor) -> Tensor:
    logits = network(images).contiguous()  # with two channels last, the operations below would not be vectorized
    probabilities = logits.sigmoid()
    # Dice gives a raft of seedlings the same weight as a head that fills the frame.
    intersection = (probabilities * target_maps).sum((2, 3))
    total = (probabilities + target_maps).sum((2, 3))
    dice = (2 * intersection + DICE_SMOOTHING_PX) / (total + DICE_SMOOTHING_PX)
    loss: Tensor = binary_cross_entropy_with_logits(logits, target_maps) + 0.5 * (1 - dice).mean()
    return loss
