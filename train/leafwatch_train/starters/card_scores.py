"""The scores on the starter models' cards, from full inspections of the `test` splits and of new simulated scenes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from leafwatch.image_io import list_images, read_photo
from leafwatch.inspector import Inspector, Result
from leafwatch.model_card import Score
from leafwatch.simulator.scene import PlantGroundTruth, Scene
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Defect
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.examples import subsample_evenly
from leafwatch_train.metrics.classification import compute_macro_f1
from leafwatch_train.metrics.detection import DetectionEvaluation
from leafwatch_train.metrics.rafts import RaftMatches
from leafwatch_train.metrics.segmentation import compute_mask_iou
from leafwatch_train.starters.box_detector import to_boxed_image
from leafwatch_train.starters.cards import DETECT_CARD
from leafwatch_train.synthesis import sources
from leafwatch_train.synthesis.synthesizer import VISIBLE_SYMPTOMS

RAFT_LABELS = ("yellow", "necrosis", "wilting")
MAX_TEST_IMAGES = 400


@dataclass(frozen=True)
class CardScorer:
    inspector: Inspector
    data_directory: Path
    effort: float

    @cached_property
    def _scenes(self) -> list[Scene]:
        return sources.draw_test_scenes(self.effort)

    @cached_property
    def _scene_results(self) -> list[Result]:
        return [self.inspector.inspect(scene.image) for scene in self._scenes]

    @cached_property
    def _raft_matches(self) -> RaftMatches:
        directory = self.data_directory / "lettuce-rafts/test"
        matches = RaftMatches()
        for name, labels in json.loads((directory / "plants.json").read_bytes()).items():
            matches.add_image(labels, self.inspector.inspect(directory / name).to_dict())
        return matches

    def _subsample_images[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return subsample_evenly(items, max(8, round(MAX_TEST_IMAGES * self.effort)))

    def _create_raft_score(self, measure: str, value: float) -> Score:
        return _create_real_score(measure, value, f"lettuce-rafts test: {len(self._raft_matches.pairs)} plants")

    def score_segmenter(self) -> Iterator[Score]:
        yield self._create_raft_score("plant F1", self._raft_matches.compute_f1())
        for name in ("lettuce-greenhouse", "komatsuna-masks"):
            directory = self.data_directory / name / "test"
            ious = []
            for path in self._subsample_images(list_images(directory / "images")):
                expected = read_photo(directory / f"masks/{path.stem}.png")[..., 0] > 0
                ious.append(compute_mask_iou(self.inspector.inspect(path).mask() > 0, expected))
            yield _create_real_score("plant IoU", float(np.mean(ious)), f"{name} test: {len(ious)} images")
        pairs = list(zip(self._scenes, self._scene_results, strict=True))
        ious = [compute_mask_iou(result.mask() > 0, scene.instances > 0) for scene, result in pairs]
        yield sources.create_simulated_score("plant IoU", np.mean(ious), self._scenes)
        count_accuracy = np.mean([len(result.plants) == len(scene.plants) for scene, result in pairs])
        yield sources.create_simulated_score("share of scenes with the right count", count_accuracy, self._scenes)

    def score_classifier(self) -> Iterator[Score]:
        has_diagnosis = [bool(match["diagnosis"]) for _, match in self._raft_matches.pairs if match]
        diagnosed_fraction = sum(has_diagnosis) / max(1, len(has_diagnosis))
        yield self._create_raft_score("share of plants given a suspected nutrient", diagnosed_fraction)
        macro_f1 = compute_nutrient_f1(self._scenes, self._scene_results)
        yield sources.create_simulated_score("macro F1", macro_f1, self._scenes)

    def score_detector(self) -> Iterator[Score]:
        for label in RAFT_LABELS:
            yield self._create_raft_score(f"{label}: recall of plants", self._raft_matches.compute_label_recall(label))
            yield self._create_raft_score(
                f"{label}: precision of plants", self._raft_matches.compute_label_precision(label)
            )
        dataset = AnnotatedDataset.from_directory("detect", self.data_directory / "lettuce-tipburn")
        samples = self._subsample_images(dataset.list_samples("test"))
        defects = [list_defects(self.inspector.inspect(sample.image_path)) for sample in samples]
        ap50 = DetectionEvaluation(DETECT_CARD, [sample.labeled_boxes for sample in samples], defects).primary_score
        yield _create_real_score("early tipburn AP50", ap50, f"lettuce-tipburn test: {len(samples)} images")
        evaluation = compare_simulated_defects(self._scenes, self._scene_results)
        yield sources.create_simulated_score("mAP50", evaluation.primary_score, self._scenes)


def match_simulated_plants(scene: Scene, result: Result) -> list[tuple[PlantGroundTruth, PlantResult | None]]:
    return [
        (truth, next((plant for plant in result.plants if plant.box.compute_iou(truth.box) > 0.5), None))
        for truth in scene.plants
    ]


def compute_nutrient_f1(scenes: Sequence[Scene], results: Sequence[Result]) -> float:
    pairs = [
        pair for scene, result in zip(scenes, results, strict=True) for pair in match_simulated_plants(scene, result)
    ]
    expected = [truth.condition.deficiency or "none" for truth, _ in pairs]
    predicted = [plant.diagnosis.label if plant and plant.diagnosis else "none" for _, plant in pairs]
    return compute_macro_f1(expected, predicted)


def compare_simulated_defects(scenes: Sequence[Scene], results: Sequence[Result]) -> DetectionEvaluation:
    """The simulator does not box magnesium's yellowing or potassium's scorch, so their boxes are not scored."""
    labeled_boxes = [to_boxed_image(scene).labeled_boxes for scene in scenes]
    defects = []
    for scene, result in zip(scenes, results, strict=True):
        unscored = {
            defect
            for truth, plant in match_simulated_plants(scene, result)
            if plant and truth.condition.deficiency and not truth.labeled_boxes
            for defect in plant.defects
            if defect.label == VISIBLE_SYMPTOMS[truth.condition.deficiency]
        }
        defects.append([defect for defect in list_defects(result) if defect not in unscored])
    return DetectionEvaluation(DETECT_CARD, labeled_boxes, defects)


def list_defects(result: Result) -> list[Defect]:
    return sorted((defect for plant in result.plants for defect in plant.defects), key=lambda defect: -defect.score)


def _create_real_score(measure: str, value: float, data: str) -> Score:
    return Score(measure=measure, value=round(value, 3), data=f"{data} of a farm seen in training", symptoms="real")
