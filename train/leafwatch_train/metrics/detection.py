"""Detection metrics and threshold selection. Average precision comes from a COCO evaluation library."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from leafwatch.geometry import Box, Floats, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import DetectCard, SegmentCard
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch.vision.detect import detect_in_region, find_defects
from leafwatch.vision.segment import create_segmenter_input, find_plants
from leafwatch.vision.types import Defect
from leafwatch_train.data.examples import Example
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.metrics.evaluation import ImageError, LabelScore
from leafwatch_train.metrics.intervals import bootstrap_label_scores

MIN_SCORE = 0.02
MAX_DETECTIONS_PER_LABEL = 100  # in one image, as in COCO
COCO_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_RECALL_LEVEL_COUNT = 101
MIN_MATCH_IOU = 0.3  # low, because a station needs the defect but not its exact box
CANDIDATE_THRESHOLDS = [percent / 100 for percent in range(20, 71)]
F_BETA = 0.5
THRESHOLD_SMOOTHING_WINDOW = 5
RESAMPLED_IMAGE_BUDGET = 6000
MIN_RESAMPLE_COUNT = 20
MAX_RESAMPLE_COUNT = 100


@dataclass(frozen=True)
class DetectionEvaluation:
    card: DetectCard
    labeled_boxes: Sequence[Sequence[LabeledBox]]  # for each image
    defects: Sequence[Sequence[Defect]]  # for each image, by descending score, including those below the thresholds

    label_metric_name = "AP50"

    @classmethod
    def from_model(
        cls,
        model: Model[DetectCard],
        examples: Iterable[Example | BoxedImage],
        segmenter: Model[SegmentCard] | None = None,
    ) -> DetectionEvaluation:
        """`segmenter` is required if the model's card has `plant_views`."""
        low_thresholds = (MIN_SCORE,) * len(model.card.labels)
        low_threshold_model = replace(model, card=model.card.model_copy(update={"thresholds": low_thresholds}))
        labeled_boxes = []
        defects = []
        for example in examples:
            labeled_boxes.append(example.labeled_boxes)
            defects.append(_limit_per_label(_detect_defects(low_threshold_model, example.image, segmenter)))
        return cls(model.card, labeled_boxes, defects)

    @cached_property
    def box_counts(self) -> dict[str, int]:
        """The number of labeled boxes by label, in alphabetical order."""
        return dict(sorted(Counter(labeled.label for boxes in self.labeled_boxes for labeled in boxes).items()))

    @cached_property
    def precision_curves(self) -> Floats:
        """Precision by IoU threshold, recall level and label of `box_counts`."""
        return self._compute_precision(range(len(self.labeled_boxes)), COCO_IOU_THRESHOLDS)

    @property
    def primary_score(self) -> float:
        return float(self.precision_curves[0].mean())

    def compute_metrics(self) -> dict[str, float]:
        return {"map50": self.primary_score, "map50_95": float(self.precision_curves.mean())}

    def compute_label_scores(self) -> list[LabelScore]:
        image_count = len(self.labeled_boxes)
        resample_count = min(MAX_RESAMPLE_COUNT, max(MIN_RESAMPLE_COUNT, RESAMPLED_IMAGE_BUDGET // image_count))
        return bootstrap_label_scores(
            self.box_counts,
            image_count,
            lambda image_indices: self._compute_precision(image_indices, COCO_IOU_THRESHOLDS[:1])[0].mean(0),
            resample_count,
        )

    def list_reported_defects(self, image_index: int) -> list[Defect]:
        """Return the defects that reach the card's thresholds."""
        thresholds = dict(zip(self.card.labels, self.card.thresholds, strict=True))
        return [defect for defect in self.defects[image_index] if defect.score >= thresholds[defect.label]]

    def list_errors(self) -> list[ImageError]:
        errors = []
        for image_index, labeled_boxes in enumerate(self.labeled_boxes):
            is_matched = _match_greedily(self.list_reported_defects(image_index), labeled_boxes)
            missed_count = len(labeled_boxes) - sum(is_matched)
            false_count = len(is_matched) - sum(is_matched)
            description = f"{missed_count} of {len(labeled_boxes)} missed, {false_count} not labelled"
            errors.append(ImageError(float(missed_count + false_count), description))
        return errors

    def match_detections(self, label: str) -> tuple[Floats, Floats]:
        """Return the score of each detection of `label`, and 1 where it matches a labeled box, else 0."""
        rows = [
            (defect.score, is_matched)
            for defects, labeled_boxes in zip(self.defects, self.labeled_boxes, strict=True)
            for defect, is_matched in zip(defects, _match_greedily(defects, labeled_boxes), strict=True)
            if defect.label == label
        ]
        scores, matches = np.array(rows).reshape(-1, 2).T
        return scores, matches

    def select_thresholds(self) -> tuple[float, ...]:
        """Return a threshold for each label of the card. A label without labeled boxes keeps the card's threshold."""
        return tuple(
            self._select_threshold(label) if label in self.box_counts else threshold
            for label, threshold in zip(self.card.labels, self.card.thresholds, strict=True)
        )

    def _select_threshold(self, label: str) -> float:
        """Maximize F0.5: one false box rejects a healthy plant, while an affected plant usually has several boxes."""
        scores, matches = self.match_detections(label)
        f_scores = []
        for threshold in CANDIDATE_THRESHOLDS:
            is_reported = scores >= threshold
            denominator = F_BETA**2 * self.box_counts[label] + is_reported.sum()
            f_scores.append((1 + F_BETA**2) * matches[is_reported].sum() / denominator)
        # Smoothing prefers a plateau to a narrow peak, which is usually noise.
        smoothed = np.convolve(f_scores, np.ones(THRESHOLD_SMOOTHING_WINDOW), "same")
        return CANDIDATE_THRESHOLDS[int(np.argmax(smoothed))]

    def _compute_precision(self, image_indices: Iterable[int], iou_thresholds: Floats) -> Floats:
        """`image_indices` may repeat. The precision is NaN for a label without labeled boxes in these images."""
        labels = list(self.box_counts)

        def create_annotation(image_id: int, label: str, box: Box) -> dict[str, object]:
            return {
                "image_id": image_id,
                "category_id": labels.index(label),
                "bbox": [box.x0, box.y0, box.width, box.height],
                "area": box.area,
                "iscrowd": 0,
            }

        indices_by_id = dict(enumerate(image_indices))
        annotations = [
            create_annotation(image_id, labeled.label, labeled.box)
            for image_id, image_index in indices_by_id.items()
            for labeled in self.labeled_boxes[image_index]
        ]
        detections = [
            create_annotation(image_id, defect.label, defect.box) | {"score": defect.score}
            for image_id, image_index in indices_by_id.items()
            for defect in self.defects[image_index]
            if defect.label in self.box_counts
        ]
        if not detections or not annotations:
            return np.full((len(iou_thresholds), COCO_RECALL_LEVEL_COUNT, len(labels)), 0.0 if annotations else np.nan)
        ground_truth = COCO(
            {
                "images": [{"id": image_id} for image_id in indices_by_id],
                "categories": [{"id": index, "name": label} for index, label in enumerate(labels)],
                "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, start=1)],
            }
        )
        results = ground_truth.loadRes(detections)
        evaluator = COCOeval_faster(ground_truth, results, "bbox", print_function=lambda *_: None)
        evaluator.params.iouThrs = iou_thresholds
        evaluator.evaluate()
        evaluator.accumulate()
        precision: Floats = evaluator.eval["precision"][..., 0, -1]  # all box areas, and the largest detection limit
        return np.where(precision < 0, np.nan, precision)


def _detect_defects(model: Model[DetectCard], image: Image, segmenter: Model[SegmentCard] | None) -> list[Defect]:
    frame = Box.from_image(image)
    if not model.card.plant_views:
        return detect_in_region(model, image, frame)
    if segmenter is None:
        raise ValueError(f"{model.path} has plant_views, so its evaluation requires a segmenter")
    plants = find_plants(segmenter, create_segmenter_input(image, segmenter.card.long_side_px), frame)
    if not plants:
        return []
    results = find_defects(model, image, plants, range(len(plants)), 1)
    return sorted((defect for result in results for defect in result.defects), key=lambda defect: -defect.score)


def _limit_per_label(defects: Sequence[Defect]) -> list[Defect]:
    label_counts: Counter[str] = Counter()
    kept = []
    for defect in defects:
        label_counts[defect.label] += 1
        if label_counts[defect.label] <= MAX_DETECTIONS_PER_LABEL:
            kept.append(defect)
    return kept


def _match_greedily(defects: Sequence[Defect], labeled_boxes: Sequence[LabeledBox]) -> list[bool]:
    """Return, for each defect, whether it matches a labeled box that no earlier defect has matched."""
    unmatched = list(labeled_boxes)
    is_matched = []
    for defect in defects:
        candidates = [
            labeled
            for labeled in unmatched
            if labeled.label == defect.label and labeled.box.compute_iou(defect.box) > MIN_MATCH_IOU
        ]
        if candidates:
            unmatched.remove(max(candidates, key=lambda labeled: labeled.box.compute_iou(defect.box)))
        is_matched.append(bool(candidates))
    return is_matched
