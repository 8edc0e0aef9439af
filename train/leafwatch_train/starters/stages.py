"""The training stages of the starter models. Each saves its result, so that a rerun skips or resumes it."""

import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import nn

from leafwatch.filesystem import write_atomically
from leafwatch.geometry import Box, Image
from leafwatch.vision.segment import create_segmenter_input, find_plants, paint_instances
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.engine.hardware import create_accelerator
from leafwatch_train.engine.loop import fit_network
from leafwatch_train.engine.spec import RunOptions, TrainingSpec
from leafwatch_train.export.onnx_export import wrap_network
from leafwatch_train.networks.backbone import MOBILENET_V4_SMALL, Backbone
from leafwatch_train.networks.classifiers import ScreeningShuffleNet
from leafwatch_train.networks.compact_segmenter import CompactSegmenter
from leafwatch_train.networks.ebg_dual import EbgDual, SpeckPath, SymptomPath
from leafwatch_train.networks.layers import Detector
from leafwatch_train.recipes.registry import Recipe
from leafwatch_train.starters import box_detector, classifier, segmenter, symptoms
from leafwatch_train.starters.cards import SEGMENT_CARD
from leafwatch_train.starters.hard_negatives import mine_false_plants
from leafwatch_train.synthesis.asset_pool import AssetPool
from leafwatch_train.synthesis.catalog import UNCLEAR, AnnotatedImage, CatalogReader
from leafwatch_train.synthesis.plant_views import PlantViewSampler
from leafwatch_train.synthesis.specimen import NUTRIENT_LABELS, SYMPTOM_LABELS, UNKNOWN, Specimen, cut_specimens

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingStages:
    reader: CatalogReader
    source_names: Sequence[str]
    effort: float
    checkpoint_directory: Path

    @cached_property
    def assets(self) -> AssetPool:
        return AssetPool(self.reader.read_catalog(self.source_names, "train"), self.effort)

    @cached_property
    def view_sampler(self) -> PlantViewSampler:
        return PlantViewSampler.from_assets(self.assets)

    @cached_property
    def tipburn_val_images(self) -> list[BoxedImage]:
        """Real images for calibration, and for verifying the exported files."""
        catalog = self.reader.read_catalog(["tipburn"], "val")
        return [BoxedImage(annotated.image, annotated.labeled_boxes) for annotated in catalog["tipburn"]]

    def train_segmenter(self) -> CompactSegmenter:
        return self._run_stage(
            "segmenter",
            CompactSegmenter,
            lambda network: segmenter.create_training_spec(network, self.assets, self.effort),
        )

    def train_classifier(self) -> ScreeningShuffleNet:
        return self._run_stage(
            "classifier",
            lambda: ScreeningShuffleNet(len(NUTRIENT_LABELS)),
            lambda network: classifier.create_training_spec(network, self.view_sampler, self.effort),
        )

    def train_teacher(self) -> SymptomPath:
        return self._run_stage(
            "teacher",
            _create_symptom_path,
            lambda network: symptoms.create_training_spec(
                network, self.view_sampler, symptoms.TEACHER_STEP_COUNT, self.effort
            ),
        )

    def train_speck_path(self) -> SpeckPath:
        return self._run_stage(
            "specks",
            lambda: SpeckPath(len(SYMPTOM_LABELS)),
            lambda network: box_detector.create_speck_spec(network, self.assets, self.effort),
        )

    def train_symptom_path(self) -> SymptomPath:
        def create_spec(network: SymptomPath) -> TrainingSpec:
            teacher = self.train_teacher()
            network.load_state_dict(teacher.state_dict())
            pools = self._create_pseudo_labeled_pools(teacher)
            pools["false plants"] = mine_false_plants(wrap_network(self.train_segmenter(), SEGMENT_CARD), self.effort)
            sampler = self.view_sampler.with_pools(pools)
            return symptoms.create_training_spec(network, sampler, symptoms.STUDENT_STEP_COUNT, self.effort)

        return self._run_stage("symptoms", _create_symptom_path, create_spec)

    def train_dual_detector(self) -> EbgDual:
        detector = EbgDual(len(SYMPTOM_LABELS), Backbone(MOBILENET_V4_SMALL, pretrained=False))
        detector.specks = self.train_speck_path()
        detector.symptoms = self.train_symptom_path()
        return detector.eval()

    def train_frame_detector(self, recipe: Recipe) -> box_detector.FrameDetectorTrainer:
        torch.manual_seed(0)
        network = recipe.build_network(len(SYMPTOM_LABELS), Backbone(recipe.backbone))
        assert isinstance(network, Detector)
        trainer = box_detector.FrameDetectorTrainer(recipe, network, self.effort)
        options = RunOptions(self.checkpoint_directory / f"{recipe.spec}.pt")
        fit_network(trainer.create_main_spec(self.assets), options)
        if not recipe.backbone:
            hard_label_spec = trainer.create_main_spec(self.assets, oversample_hard_labels=True)
            fit_network(hard_label_spec, replace(options.create_stage("hard-labels"), seed=1))
            fit_network(trainer.create_scene_spec(), options.create_stage("scenes"))
        return trainer

    def _run_stage[Network: nn.Module](
        self, name: str, create_network: Callable[[], Network], create_spec: Callable[[Network], TrainingSpec]
    ) -> Network:
        torch.manual_seed(0)
        network = create_network()
        weights_path = self.checkpoint_directory / f"{name}.pt"
        if not weights_path.exists():
            log.info("training the %s", name)
            options = RunOptions(weights_path).create_stage("in-progress")
            fit_network(create_spec(network), options)
            buffer = io.BytesIO()
            torch.save(network.state_dict(), buffer)
            write_atomically(weights_path, buffer.getvalue())
            create_accelerator().wait_for_everyone()
            options.checkpoint_path.unlink(missing_ok=True)
        network.load_state_dict(torch.load(weights_path, map_location="cpu"))
        return network.eval()

    def _create_pseudo_labeled_pools(self, teacher: SymptomPath) -> dict[str, list[Specimen]]:
        """Return the rafts' labeled plants, and their unclear and unlabeled plants with the teacher's targets."""
        path = self.checkpoint_directory / "pseudo-labels.npz"
        images = self.reader.read_unlabeled_rafts()
        rafts = self.assets.real_plants["rafts"]
        cache = dict(np.load(path)) if path.exists() else {"instances": self._segment_images(images)}
        unlabeled = [plant for plant in rafts if plant.targets[0] == UNKNOWN]
        for image, instances in zip(images, cache["instances"], strict=True):
            annotated = AnnotatedImage(image, instances, [UNCLEAR] * int(instances.max()))
            unlabeled += cut_specimens(annotated, is_lettuce=True)
        if "targets" not in cache:
            cache["targets"] = symptoms.predict_targets(teacher, unlabeled)
            buffer = io.BytesIO()
            np.savez_compressed(buffer, **cache)
            write_atomically(path, buffer.getvalue())
        return {
            "rafts": [plant for plant in rafts if plant.targets[0] != UNKNOWN],
            "unlabeled rafts": [
                plant.with_targets(row) for plant, row in zip(unlabeled, cache["targets"], strict=True)
            ],
        }

    def _segment_images(self, images: Sequence[Image]) -> Image:
        """Return the instance maps of equally large images."""
        model = wrap_network(self.train_segmenter(), SEGMENT_CARD)
        instance_maps = []
        for image in images:
            frame = Box.from_image(image)
            plants = find_plants(model, create_segmenter_input(image, SEGMENT_CARD.long_side_px), frame)
            instance_maps.append(paint_instances(plants, frame))
        return np.stack(instance_maps)


def _create_symptom_path() -> SymptomPath:
    return SymptomPath(len(SYMPTOM_LABELS), Backbone(MOBILENET_V4_SMALL))
