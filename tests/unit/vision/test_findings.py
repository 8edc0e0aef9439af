"""Thresholds, uncertainty reasons and unchecked labels, on scripted model outputs."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.vision.classify import ClassifierOutput
from leafwatch.vision.findings import evaluate_prediction
from leafwatch.vision.prediction import RawPrediction
from leafwatch.vision.types import Defect, Traits
from support.results import make_plant
from support.scripted_vision import CLASSIFY_CARD, DETECT_CARD, make_model_set

MODELS = make_model_set()
PLANT = make_plant(Box(100, 100, 900, 900))
TRAITS = Traits(800, None, None, 0.5, 0, 0)
HEALTHY_OUTPUT = ClassifierOutput(np.array([1, 0, 0, 0], np.float32), abnormal=np.zeros((20, 20)))
DEFECT_THRESHOLD = DETECT_CARD.thresholds[0]


def evaluate_outputs(detections=(), models=MODELS, plant=PLANT, detector_scale=2, **classifier_fields):
    """Each of `detections` is a label, and its score as a fraction of the label's threshold."""
    defects = [
        Defect(label, round(fraction * DEFECT_THRESHOLD, 3), Box(0, 0, 9, 9), False) for label, fraction in detections
    ]
    prediction = RawPrediction(plant, None, None, replace(HEALTHY_OUTPUT, **classifier_fields), defects)
    return evaluate_prediction(prediction, TRAITS, detector_scale, models, ())


@pytest.mark.parametrize(
    ("detections", "verdict", "faint_flags"),
    [
        ([("tipburn", 0.3)], "healthy", []),
        ([("tipburn", 0.95)], "unsure", []),
        ([("tipburn", 1)], "affected", [False]),
        ([("tipburn", 1.1), ("tipburn", 0.4), ("yellow", 0.4)], "affected", [False, True]),
    ],
)
def test_a_box_below_threshold_is_listed_only_beside_a_confident_one_of_its_label(detections, verdict, faint_flags):
    result = evaluate_outputs(detections)
    assert result.verdict == verdict
    assert [defect.faint for defect in result.defects] == faint_flags


def test_defects_of_an_unfamiliar_plant_are_ignored():
    result = evaluate_outputs([("decayed", 1.2)], novelty=1.0)
    assert result.reason == "unfamiliar"
    assert result.defects == ()
    assert "decayed" in result.not_checked


def test_a_detector_without_needs_familiar_plant_reports_defects_of_an_unfamiliar_plant():
    result = evaluate_outputs([("decayed", 1.2)], make_model_set(needs_familiar_plant=False), novelty=1.0)
    assert result.verdict == "affected"


@pytest.mark.parametrize(
    ("classifier_fields", "reason"),
    [
        ({"scores": np.array([0.5, 0.5, 0, 0])}, "ambiguous"),
        ({"scores": np.array([0.5, 0.5, 0, 0]), "abnormal": np.ones((20, 20))}, "abnormal_tissue"),
        ({"abnormal": np.ones((20, 20)), "novelty": 1.0}, "unfamiliar"),
    ],
)
def test_the_strongest_uncertainty_reason_is_reported(classifier_fields, reason):
    assert evaluate_outputs(**classifier_fields).reason == reason


@given(novelty=st.floats(0, 1), abnormal=st.floats(0, 1), fraction=st.floats(0, 1.3), healthy_score=st.floats(0, 1))
def test_healthy_requires_every_check_to_pass(novelty, abnormal, fraction, healthy_score):
    scores = np.array([healthy_score, 1 - healthy_score, 0, 0], np.float32)
    result = evaluate_outputs(
        [("yellow", fraction)], novelty=novelty, abnormal=np.full((20, 20), abnormal), scores=scores
    )
    assert (result.reason is not None) == (result.verdict == "unsure")
    if result.verdict == "healthy":
        assert novelty < CLASSIFY_CARD.novelty_threshold
        assert abnormal <= CLASSIFY_CARD.abnormal_threshold
        assert scores[0] >= CLASSIFY_CARD.threshold - 1e-6
        assert fraction < 1


@pytest.mark.parametrize(("center_y", "radius_y", "reason"), [(0, 29, None), (15, 15, "unfamiliar")])
def test_an_elongated_plant_is_unfamiliar_unless_the_frame_edge_runs_along_it(center_y, radius_y, reason):
    mask = cv2.ellipse(np.zeros((30, 120), np.uint8), (60, center_y), (60, radius_y), 0, 0, 360, 255, -1)
    plant = replace(PLANT, box=Box(0, 0, 480, 120), coarse_mask=mask, is_truncated=True)
    assert evaluate_outputs(plant=plant).reason == reason


def test_a_label_that_needs_a_larger_plant_is_not_checked():
    models = make_model_set(least_px={"broken": 1000})
    assert evaluate_outputs(models=models, detector_scale=2).not_checked == ()
    assert evaluate_outputs(models=models, detector_scale=1).not_checked == ("broken",)


def test_a_small_plant_needs_the_higher_threshold():
    models = make_model_set(least_px={"tipburn": 1000}, threshold_when_small=2 * DEFECT_THRESHOLD)
    assert evaluate_outputs([("tipburn", 1.1)], models, detector_scale=2).verdict == "affected"
    assert evaluate_outputs([("tipburn", 1.1)], models, detector_scale=1).verdict != "affected"
    assert evaluate_outputs([("tipburn", 2)], models, detector_scale=1).verdict == "affected"
