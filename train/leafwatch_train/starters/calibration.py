"""Post-training calibration of the starters: scores, thresholds, and the minimum plant width of each label."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from torch import nn

from leafwatch.geometry import Box, Floats
from leafwatch.inference.model import Model
from leafwatch.model_card import DetectCard
from leafwatch.resizing import rescale
from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.scene import Scene, draw_background
from leafwatch.simulator.symptoms import DEFICIENCIES
from leafwatch.vision.analyzer import PlantAnalyzer
from leafwatch.vision.segment import extract_plants
from leafwatch_train.data.sample import BoxedImage
from leafwatch_train.export.onnx_export import wrap_network
from leafwatch_train.metrics.detection import DetectionEvaluation
from leafwatch_train.networks.ebg_dual import SpeckPath
from leafwatch_train.networks.layers import Detector
from leafwatch_train.synthesis.synthesizer import VISIBLE_SYMPTOMS

CANDIDATE_WIDTHS_PX = (48, 64, 80, 96, 128, 192, 256, 384, 512, 640, 768)
FULL_WIDTH_PX = 384
PLANTS_PER_LABEL = 40
MIN_RELATIVE_RECALL = 2 / 3
PLATT_SLOPE_RANGE = (0.25, 4.0)
REAL_LABEL = "tipburn"  # the only label with real boxes
SYNTHETIC_THRESHOLD = 0.55
SPOT_THRESHOLD = 0.5
SPECK_BORDERLINE_FRACTION = 0.8  # of the raw threshold; from there, a speck makes its plant `unsure`


def calibrate_specks(speck_path: SpeckPath, card: DetectCard, tipburn_val: Sequence[BoxedImage]) -> None:
    """Rescale the logits of `speck_path`, so that its best thresholds equal the card's."""
    frame_model = wrap_network(speck_path, card.model_copy(update={"plant_views": None}))
    raw_thresholds = {
        REAL_LABEL: _select_real_threshold(frame_model, tipburn_val),
        "necrosis": SPOT_THRESHOLD,
        "broken": SPOT_THRESHOLD,
    }
    for label, raw_threshold in raw_thresholds.items():
        index = card.labels.index(label)
        raw_logits = logit([SPECK_BORDERLINE_FRACTION * raw_threshold, raw_threshold])
        card_logits = logit([card.doubt_share * card.thresholds[index], card.thresholds[index]])
        slope, intercept = np.polyfit(raw_logits, card_logits, 1)
        _rescale_logits([speck_path.predictor], index - len(card.labels), slope, intercept)


def calibrate_frame_detector(
    network: Detector, card: DetectCard, tipburn_val: Sequence[BoxedImage], scenes: Sequence[BoxedImage]
) -> tuple[float, ...]:
    """Apply Platt scaling to each label, and return the thresholds."""
    model = wrap_network(network, card)
    real_evaluation = DetectionEvaluation.from_model(model, tipburn_val)
    simulated_evaluation = DetectionEvaluation.from_model(model, scenes)
    for row, label in enumerate(card.labels, start=-len(card.labels)):
        evaluation = real_evaluation if label == REAL_LABEL else simulated_evaluation
        _apply_platt_scaling(network.get_label_layers(), row, *evaluation.match_detections(label))
    real_threshold = _select_real_threshold(model, tipburn_val)
    return tuple(real_threshold if label == REAL_LABEL else SYNTHETIC_THRESHOLD for label in card.labels)


def measure_min_widths(analyzer: PlantAnalyzer, labels: Sequence[str], effort: float) -> dict[str, int]:
    """Return the minimum plant width in pixels for each label, measured on simulated plants with exact masks."""
    plant_count = max(2, round(PLANTS_PER_LABEL * min(1, effort)))
    min_widths_px = {}
    for label in labels:
        scenes = [_draw_symptom_scene(np.random.default_rng([7, seed]), label) for seed in range(plant_count)]
        min_widths_px[label] = find_min_width(partial(_count_findings, analyzer, scenes, label), FULL_WIDTH_PX)
    return min_widths_px


def find_min_width(count_findings: Callable[[int], int], full_width_px: int) -> int:
    """Reduce the width until the finding count falls below `MIN_RELATIVE_RECALL` of the count at `full_width_px`."""
    required_count = MIN_RELATIVE_RECALL * count_findings(full_width_px)
    min_width_px = full_width_px
    for width_px in reversed(CANDIDATE_WIDTHS_PX):
        if width_px >= full_width_px:
            continue
        if count_findings(width_px) < required_count:
            break
        min_width_px = width_px
    return min_width_px


def _select_real_threshold(model: Model[DetectCard], tipburn_val: Sequence[BoxedImage]) -> float:
    thresholds = DetectionEvaluation.from_model(model, tipburn_val).select_thresholds()
    return thresholds[model.card.labels.index(REAL_LABEL)]


def _draw_symptom_scene(rng: Generator, label: str) -> Scene:
    """The simulator draws necrosis and advanced tipburn only as part of a deficiency."""
    causes = {symptom: cause for cause, symptom in VISIBLE_SYMPTOMS.items() if symptom != "yellow"}
    deficiency = label if label in DEFICIENCIES else causes.get(label)
    condition = Condition(deficiency=deficiency) if deficiency else Condition(defects=(label,))
    side_px = round(1.25 * FULL_WIDTH_PX)
    scene = Scene.from_background(draw_background(rng, "belt", (side_px, side_px)))
    scene.add_plant(draw_plant(rng, FULL_WIDTH_PX // 2, condition), side_px // 2, side_px // 2)
    return scene


def _count_findings(analyzer: PlantAnalyzer, scenes: Sequence[Scene], label: str, width_px: int) -> int:
    count = 0
    for scene in scenes:
        image = rescale(scene.image, width_px / FULL_WIDTH_PX)
        plants = extract_plants(scene.instances.astype(np.int32), [1], Box.from_image(image))
        (result,) = analyzer.analyze_plants(image, plants)
        if any(finding.label == label for finding in (result.diagnosis, *result.defects) if finding):
            count += 1
    return count


def _apply_platt_scaling(layers: Sequence[nn.Module], row: int, scores: Floats, is_correct: Floats) -> None:
    """Do nothing if `is_correct` has only one value, or if the fitted slope is outside `PLATT_SLOPE_RANGE`."""
    if len(np.unique(is_correct)) < 2:
        return
    regression = LogisticRegression().fit(logit(np.clip(scores, 1e-6, 1 - 1e-6))[:, None], is_correct)
    slope = regression.coef_[0, 0]
    if PLATT_SLOPE_RANGE[0] <= slope <= PLATT_SLOPE_RANGE[1]:
        _rescale_logits(layers, row, slope, regression.intercept_[0])


@torch.no_grad()
def _rescale_logits(layers: Sequence[nn.Module], row: int, slope: float, intercept: float) -> None:
    for layer in layers:
        weight, bias = layer.parameters()
        weight[row] *= float(slope)
        bias[row] = float(slope) * bias[row] + float(intercept)
