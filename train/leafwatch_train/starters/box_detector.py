"""Trains detectors on boxes: the starter detector's speck path, or a whole detector of another recipe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from torch import nn

from leafwatch.geometry import Box
from leafwatch.resizing import resize
from leafwatch.simulator.plant import Sprite
from leafwatch.simulator.scene import Scene
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.engine.spec import Batch, TrainingSpec
from leafwatch_train.networks.ebg_dual import SpeckPath
from leafwatch_train.networks.layers import Detector
from leafwatch_train.recipes.registry import Recipe
from leafwatch_train.synthesis import sources
from leafwatch_train.synthesis.asset_pool import AssetPool
from leafwatch_train.synthesis.catalog import AnnotatedImage
from leafwatch_train.synthesis.lesions import Lesion, sample_lesion_recoloring
from leafwatch_train.synthesis.specimen import FOREIGN_BIT, SYMPTOM_LABELS, Specimen
from leafwatch_train.tasks.detection import (
    BACKBONE_LEARNING_RATE,
    BOX_CROP_PROBABILITY,
    LEARNING_RATE,
    get_learning_rate,
    sample_crop,
)
from leafwatch_train.tasks.detection_loss import compute_detection_loss, create_detection_batch
from leafwatch_train.transforms.geometric import (
    resize_square,
    sample_crop_matrix,
    tile_images,
    transform_boxes,
    warp_image,
)
from leafwatch_train.transforms.lighting import randomize_lighting
from leafwatch_train.transforms.photometric import simulate_camera
from leafwatch_train.transforms.sampling import choose_item, choose_weighted


class CropCounts(NamedTuple):
    tipburn: int
    negative: int  # of other real images
    synthetic: int


SPECK_STEP_COUNT = 10_000
SPECK_SIDE_PX = 128
SPECK_CROPS = CropCounts(17, 6, 9)
SPECK_FREE_SOURCES = {"rafts": 4, "greenhouse": 4, "heads": 3, "drive": 1, "harvested": 1, "timelapse": 0.5}
SPECK_LABELS = ("tipburn", "broken")
SPOT_PROBABILITY = 0.14
SPOT_DIAMETERS_PX = (11, 44)
HEALTHY_SOURCES = {"greenhouse": 4, "heads": 3, "drive": 1, "harvested": 1}
POSITIVE_PROBABILITY = 0.45  # that a synthetic plant is drawn from only those with boxes
CAMERA_WIDTH_PX = 1280

LITE_STEP_COUNT = 23_000
# Crop sides and counts. Small crops are enough for specks, but only a large one contains a whole leaf.
LITE_BATCHES = ((256, CropCounts(8, 3, 25)), (256, CropCounts(8, 3, 25)), (416, CropCounts(3, 2, 11)))

YOLO_STEP_COUNT = 5000
YOLO_SIDE_PX = 448
YOLO_POSITIVE_PROBABILITY = 0.8
# A network with a large receptive field would learn to rely on a small crop's edges, so four crops are tiled.
YOLO_TILED_CROPS = CropCounts(2, 1, 13)
YOLO_UNTILED_CROPS = CropCounts(0, 0, 2)
YOLO_NO_MOSAIC_CROPS = CropCounts(1, 1, 4)

HARD_LABEL_STEP_COUNT = 4200
HARD_LABELS = {"broken", "wilting"}

SCENE_STEP_COUNT = 300
SCENE_LEARNING_RATE = 3e-4
SCENE_SIDE_PX = 640
SCENE_BATCH_SIZE = 3


class CropSampler:
    def __init__(
        self,
        assets: AssetPool,
        plants: Sequence[Specimen],
        negative_sources: Mapping[str, float],
        positive_probability: float,
    ) -> None:
        assets.load_pools()
        self._assets = assets
        # An image with many boxes is drawn more often, so that all boxes are seen about equally often.
        self._tipburn_images = [
            image for image in assets.catalog["tipburn"] for _ in range(2 + len(image.labeled_boxes))
        ]
        self._plants = plants
        self._positive_plants = [plant for plant in plants if plant.labeled_boxes] or plants
        self._positive_probability = positive_probability
        self._neighbors = [plant for plant in plants if not plant.symptom_map.any()]
        self._source_weights = {name: weight for name, weight in negative_sources.items() if name in assets.catalog}

    def sample_crops(self, rng: Generator, side_px: int, counts: CropCounts) -> list[BoxedImage]:
        crops = [_crop_tipburn(rng, choose_item(rng, self._tipburn_images), side_px) for _ in range(counts.tipburn)]
        for _ in range(counts.negative):
            images = self._assets.catalog[choose_weighted(rng, self._source_weights)]
            crops.append(_crop_negative(rng, choose_item(rng, images), side_px))
        for _ in range(counts.synthetic):
            plants = self._positive_plants if rng.random() < self._positive_probability else self._plants
            crops.append(self._compose_crop(rng, choose_item(rng, plants), side_px))
        return crops

    def _compose_crop(self, rng: Generator, plant: Specimen, side_px: int) -> BoxedImage:
        size = (side_px, side_px)
        angle_deg = 90 * rng.integers(4) + rng.normal(0, 2)
        target = _choose_target(rng, plant.labeled_boxes)
        matrix = sample_crop_matrix(rng, plant.image, target, np.exp(rng.uniform(-0.25, 0.2)), angle_deg, side_px)
        mask = warp_image(plant.mask * np.uint8(255), matrix, size, cv2.BORDER_CONSTANT) > 127
        scene = Scene.from_background(self._assets.sample_background(rng, *size, zoom_range=(0.7, 2)))
        shadow = rng.uniform(0, 0.9)
        if self._neighbors and rng.random() < 0.2:  # the gaps between plants are not holes
            neighbor = choose_item(rng, self._neighbors)
            scene.add_plant(neighbor, int(rng.integers(side_px)), int(rng.integers(side_px)), shadow)
        sprite = Sprite(plant.condition, warp_image(plant.image, matrix, size), mask, ())
        scene.add_plant(sprite, side_px // 2, side_px // 2, shadow)
        image = randomize_lighting(rng, scene.image) if rng.random() < 0.8 else scene.image
        return BoxedImage(image, transform_boxes(plant.labeled_boxes, matrix, side_px))


def create_speck_spec(speck_path: SpeckPath, assets: AssetPool, effort: float) -> TrainingSpec:
    """Train on early tipburn, and on the holes and necrotic spots that are too small for a plant view."""
    plants = []
    for plant in assets.synthetic_lettuce:
        if plant.condition.defects or not plant.symptom_map.any():
            speck_boxes = tuple(labeled for labeled in plant.labeled_boxes if labeled.label in SPECK_LABELS)
            plants.append(replace(plant, labeled_boxes=speck_boxes))
    sampler = CropSampler(assets, plants, SPECK_FREE_SOURCES, POSITIVE_PROBABILITY)
    lesions = assets.synthesizer.lesion_painter.lesions_by_source

    def create_batch(rng: Generator) -> Batch:
        crops = sampler.sample_crops(rng, SPECK_SIDE_PX, SPECK_CROPS)
        crops = [_paste_spots(rng, crop, lesions) if rng.random() < SPOT_PROBABILITY else crop for crop in crops]
        return create_detection_batch(crops, SYMPTOM_LABELS, speck_path)

    step_count = round(SPECK_STEP_COUNT * effort) + 1
    return TrainingSpec(speck_path, create_batch, compute_detection_loss, step_count, LEARNING_RATE)


@dataclass(frozen=True)
class FrameDetectorTrainer:
    """Creates the training specs of a detector that takes only the frame, such as EBG-YOLOv5s."""

    recipe: Recipe
    network: Detector
    effort: float

    @property
    def input_scale(self) -> float:
        width_px = self.recipe.options.get("size")
        return int(width_px) / CAMERA_WIDTH_PX if width_px else 1

    def create_main_spec(self, assets: AssetPool, oversample_hard_labels: bool = False) -> TrainingSpec:
        """`oversample_hard_labels` doubles their frequency, in a second stage for a network trained from scratch."""
        plants = [plant for plant in assets.synthetic_lettuce if not (plant.symptom_map & FOREIGN_BIT).any()]
        step_count = LITE_STEP_COUNT if self.recipe.backbone else YOLO_STEP_COUNT
        if oversample_hard_labels:
            plants += [plant for plant in plants if HARD_LABELS & {labeled.label for labeled in plant.labeled_boxes}]
            step_count = HARD_LABEL_STEP_COUNT
        positive_probability = POSITIVE_PROBABILITY if self.recipe.backbone else YOLO_POSITIVE_PROBABILITY
        return TrainingSpec(
            self.network,
            self._create_batch_factory(CropSampler(assets, plants, HEALTHY_SOURCES, positive_probability)),
            compute_detection_loss,
            round(step_count * self.effort) + 1,
            get_learning_rate(self.recipe),
            BACKBONE_LEARNING_RATE,
        )

    def create_scene_spec(self) -> TrainingSpec:
        """Fine-tune on wide views. Without them, a deep network trained on small crops fails on whole frames."""
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d):  # SCENE_BATCH_SIZE is too small for batch statistics
                layer.requires_grad_(False)
        scenes = [to_boxed_image(scene) for scene in sources.draw_training_scenes(self.effort)]
        scenes = [scene for scene in scenes if scene.labeled_boxes]
        input_px = self._round_to_stride(SCENE_SIDE_PX * self.input_scale)

        def create_batch(rng: Generator) -> Batch:
            batch_scenes = [choose_item(rng, scenes) for _ in range(SCENE_BATCH_SIZE)]
            crops = []
            for scene in batch_scenes:
                target = choose_item(rng, scene.labeled_boxes).box
                crops.append(resize_square(sample_crop(rng, scene, target, SCENE_SIDE_PX), input_px))
            return create_detection_batch(crops, SYMPTOM_LABELS, self.network)

        step_count = round(SCENE_STEP_COUNT * self.effort)
        return TrainingSpec(self.network, create_batch, compute_detection_loss, step_count, SCENE_LEARNING_RATE)

    def _round_to_stride(self, side_px: float) -> int:
        coarsest_stride = max(self.network.strides)
        return coarsest_stride * round(side_px / coarsest_stride)

    def _create_batch_factory(self, sampler: CropSampler) -> Callable[[Generator], Batch]:
        yolo_px = self._round_to_stride(YOLO_SIDE_PX * self.input_scale)

        def sample_crops(rng: Generator, input_px: int, counts: CropCounts) -> list[BoxedImage]:
            crops = sampler.sample_crops(rng, round(input_px / self.input_scale), counts)
            return [resize_square(crop, input_px) for crop in crops]

        def create_batch(rng: Generator) -> Batch:
            if self.recipe.backbone:
                images = sample_crops(rng, *choose_item(rng, LITE_BATCHES))
            elif self.recipe.options["mosaic"] == "off":
                images = sample_crops(rng, yolo_px, YOLO_NO_MOSAIC_CROPS)
            else:
                tiles = sample_crops(rng, yolo_px // 2, YOLO_TILED_CROPS)
                index_groups = rng.permutation(len(tiles)).reshape(-1, 4).tolist()
                images = [tile_images([tiles[index] for index in indices]) for indices in index_groups]
                images += sample_crops(rng, yolo_px, YOLO_UNTILED_CROPS)
            return create_detection_batch(images, SYMPTOM_LABELS, self.network)

        return create_batch


def to_boxed_image(scene: Scene) -> BoxedImage:
    return BoxedImage(scene.image, tuple(labeled for plant in scene.plants for labeled in plant.labeled_boxes))


def _paste_spots(rng: Generator, crop: BoxedImage, lesions: Sequence[Sequence[Lesion]]) -> BoxedImage:
    """Paste real lesions where lit green tissue surrounds them."""
    image = crop.image.copy()
    frame = Box.from_image(image)
    labeled_boxes = list(crop.labeled_boxes)
    for _ in range(rng.integers(2, 8)):
        lesion = choose_item(rng, choose_item(rng, lesions))
        diameter_px = np.exp(rng.uniform(*np.log(SPOT_DIAMETERS_PX)))
        width = round(diameter_px * rng.uniform(0.8, 1.25))
        height = round(diameter_px * rng.uniform(0.8, 1.25))
        x, y = rng.integers(0, len(image) - np.array([width, height])).tolist()
        box = Box(x, y, x + width, y + height)
        red, green, blue = image[box.pad(6).intersect(frame).slices].astype(np.float32).transpose(2, 0, 1)
        is_lit_leaf = (green > 1.04 * red) & (green > 1.15 * blue) & (green > max(40, 0.55 * green.max()))
        if is_lit_leaf.mean() > 0.9:
            colors = resize(lesion.image, width, height) @ sample_lesion_recoloring(rng) * green.mean() / 150
            alpha = resize(lesion.alpha, width, height)[..., None]
            image[box.slices] = (colors * alpha + image[box.slices] * (1 - alpha)).clip(0, 255)
            labeled_boxes.append(LabeledBox("necrosis", box.pad(4).intersect(frame)))
    return BoxedImage(image, tuple(labeled_boxes))


def _choose_target(rng: Generator, labeled_boxes: Sequence[LabeledBox]) -> Box | None:
    if labeled_boxes and rng.random() < BOX_CROP_PROBABILITY:
        return choose_item(rng, labeled_boxes).box
    return None


def _crop_tipburn(rng: Generator, annotated: AnnotatedImage, side_px: int) -> BoxedImage:
    target = _choose_target(rng, annotated.labeled_boxes)
    crop = sample_crop(rng, BoxedImage(annotated.image, annotated.labeled_boxes), target, side_px)
    # A speck is a few pixels of faint brown, which blur or noise can erase, so most crops get neither.
    return BoxedImage(simulate_camera(rng, crop.image), crop.labeled_boxes) if rng.random() < 0.3 else crop


def _crop_negative(rng: Generator, annotated: AnnotatedImage, side_px: int) -> BoxedImage:
    """Return a crop without boxes that contains a random foliage pixel."""
    row, column = 8 * rng.choice(np.argwhere(annotated.instances[::8, ::8]))
    target = Box(column, row, column + 1, row + 1)
    zoom = np.exp(rng.uniform(-0.35, 0.5))
    matrix = sample_crop_matrix(rng, annotated.image, target, zoom, rng.uniform(0, 360), side_px)
    crop = warp_image(annotated.image, matrix, (side_px, side_px))
    return BoxedImage(randomize_lighting(rng, crop, min_gain=0.7), ())
