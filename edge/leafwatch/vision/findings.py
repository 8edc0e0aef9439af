"""Turns a raw prediction into a result by applying thresholds, the novelty check and the farm's baselines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leafwatch.codes import UncertaintyReason
from leafwatch.geometry import Floats
from leafwatch.inference.model_set import ModelSet
from leafwatch.model_card import ClassifyCard, DetectCard
from leafwatch.vision.baseline import AnomalyScores, Baseline, add_odds_tolerance
from leafwatch.vision.classify import ClassifierOutput, select_diagnosis
from leafwatch.vision.prediction import ABNORMAL_SIGNAL, RawPrediction, Signal
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Defect, Diagnosis, Plant, Traits

# From this diameter on, the detector and a baseline's colors are reliable, so the abnormal-tissue limit is raised.
LARGE_PLANT_PX = 500
MIN_TRUNCATED_EDGE_FRACTION = 0.5  # of a box's long side that the mask reaches
MAX_HEALTHY_SCORE_LIMIT = 0.9  # a label with a higher limit in the baseline is undetectable


@dataclass(frozen=True)
class _Classification:
    is_familiar: bool = True
    diagnosis: Diagnosis | None = None
    borderline_labels: Sequence[str] = ()
    abnormal_map: Floats | None = None  # set if it exceeds its limit, which is 1


def evaluate_prediction(
    prediction: RawPrediction, traits: Traits, detector_scale: float, models: ModelSet, baselines: Sequence[Baseline]
) -> PlantResult:
    """Evaluate one plant against the nearest of `baselines`, if there are any."""
    if prediction.quality_issue:
        return PlantResult(prediction.plant, traits, prediction.quality_issue, not_checked=tuple(models.finding_labels))

    baseline = min(baselines, key=lambda candidate: candidate.measure_distance(prediction), default=None)
    anomaly_scores = baseline.score_anomalies(prediction) if baseline else None
    score_limits = baseline.healthy_score_limits if baseline else {}
    is_unlike_baseline = anomaly_scores is not None and anomaly_scores.is_anomalous

    classification = _Classification()
    if models.classify and prediction.classifier_output:
        classification = _evaluate_classifier(
            models.classify.card, prediction.classifier_output, prediction.plant, traits, anomaly_scores, score_limits
        )
    anomaly_map = anomaly_scores.anomaly_map if anomaly_scores else None
    if classification.abnormal_map is not None and not is_unlike_baseline:
        anomaly_map = classification.abnormal_map

    defects: list[Defect] = []
    borderline_labels = list(classification.borderline_labels)
    if models.detect and (classification.is_familiar or not models.detect.card.needs_familiar_plant):
        candidates = [
            defect for defect in prediction.defects if defect.score > score_limits.get(("detect", defect.label), 0)
        ]
        defects, borderline_defect_labels = _threshold_defects(
            models.detect.card, candidates, traits.diameter_px * detector_scale
        )
        borderline_labels += borderline_defect_labels

    unchecked_labels = models.finding_labels
    if classification.is_familiar:
        unchecked_labels = _list_unchecked_labels(models, traits.diameter_px, detector_scale, score_limits)
    found_labels = {finding.label for finding in (classification.diagnosis, *defects) if finding}
    return PlantResult(
        prediction.plant,
        traits,
        uncertainty_reason=_select_uncertainty_reason(classification, is_unlike_baseline, borderline_labels),
        diagnosis=classification.diagnosis,
        defects=tuple(defects),
        not_checked=tuple(label for label in unchecked_labels if label not in found_labels),
        borderline_labels=tuple(borderline_labels),
        baseline=baseline.name if baseline else None,
        anomaly_map=anomaly_map,
    )


def _select_uncertainty_reason(
    classification: _Classification, is_unlike_baseline: bool, borderline_labels: Sequence[str]
) -> UncertaintyReason | None:
    if not classification.is_familiar:
        return "unfamiliar"
    if is_unlike_baseline:
        return "unlike_baseline"
    if classification.abnormal_map is not None:
        return "abnormal_tissue"
    return "ambiguous" if borderline_labels else None


def _evaluate_classifier(
    card: ClassifyCard,
    output: ClassifierOutput,
    plant: Plant,
    traits: Traits,
    anomaly_scores: AnomalyScores | None,
    score_limits: Mapping[Signal, float],
) -> _Classification:
    """`anomaly_scores` is None and `score_limits` is empty without a baseline."""
    matches_baseline = anomaly_scores is not None and anomaly_scores.has_familiar_embedding
    if not matches_baseline and _is_novel(card, output, plant):
        return _Classification(is_familiar=False)

    abnormal_limit = max(card.abnormal_threshold or 1, score_limits.get(ABNORMAL_SIGNAL, 0))
    if anomaly_scores and traits.diameter_px >= LARGE_PLANT_PX:
        abnormal_limit = add_odds_tolerance(abnormal_limit)
    abnormal_map = None
    if output.abnormal is not None and output.abnormal.max() > abnormal_limit:
        abnormal_map = output.abnormal / abnormal_limit

    scores = _discount_healthy_scores(card, output.scores, score_limits)
    is_ambiguous = float(scores.max()) < card.threshold
    return _Classification(
        diagnosis=select_diagnosis(card, scores),
        borderline_labels=card.finding_labels if is_ambiguous else (),
        abnormal_map=abnormal_map,
    )


def _is_novel(card: ClassifyCard, output: ClassifierOutput, plant: Plant) -> bool:
    aspect_ratio = plant.box.long_side / plant.box.short_side
    is_elongated = aspect_ratio > (card.most_stretch or math.inf) and not _is_truncated_lengthwise(plant)
    return is_elongated or output.novelty >= (card.novelty_threshold or math.inf)


def _is_truncated_lengthwise(plant: Plant) -> bool:
    """Return whether the plant is narrow only because the frame's edge runs along it."""
    mask = plant.coarse_mask if plant.box.width > plant.box.height else plant.coarse_mask.T
    return plant.is_truncated and bool((mask[[0, -1]] > 0).mean(1).max() > MIN_TRUNCATED_EDGE_FRACTION)


def _discount_healthy_scores(card: ClassifyCard, scores: Floats, score_limits: Mapping[Signal, float]) -> Floats:
    """Move each score within the baseline's limit to the healthy label, such as a pale cultivar's for magnesium."""
    limits = np.array([score_limits.get(("classify", label), 0) for label in card.labels])
    discounted = np.where(scores <= limits, scores, 0)
    remaining = scores - discounted
    remaining[card.labels.index(card.healthy_label)] += discounted.sum()
    return np.asarray(remaining)


def _threshold_defects(
    card: DetectCard, defects: Sequence[Defect], input_diameter_px: float
) -> tuple[list[Defect], list[str]]:
    """Return the defects to report, and the other labels that have a box just below its threshold."""
    thresholds = dict(zip(card.labels, card.thresholds, strict=True))
    for label in card.labels:
        if input_diameter_px < card.least_px.get(label, 0):
            thresholds[label] = max(thresholds[label], card.threshold_when_small)

    def select_defects(threshold_fraction: float) -> list[Defect]:
        return [defect for defect in defects if defect.score >= round(threshold_fraction * thresholds[defect.label], 3)]

    confident = set(select_defects(1))
    found_labels = {defect.label for defect in confident}
    reported = [
        replace(defect, faint=defect not in confident)
        for defect in select_defects(card.faint_share)
        if defect.label in found_labels
    ]
    return reported, sorted({defect.label for defect in select_defects(card.doubt_share)} - found_labels)


def _list_unchecked_labels(
    models: ModelSet, diameter_px: float, detector_scale: float, score_limits: Mapping[Signal, float]
) -> list[str]:
    """Return the labels that need a larger plant, or that the baseline has made undetectable."""
    labels = []
    for model, input_diameter_px in ((models.classify, diameter_px), (models.detect, diameter_px * detector_scale)):
        if model is None:
            continue
        for label in model.card.finding_labels:
            is_too_small = input_diameter_px < model.card.least_px.get(label, 0)
            if is_too_small or score_limits.get((model.card.task, label), 0) > MAX_HEALTHY_SCORE_LIMIT:
                labels.append(label)
    return labels
