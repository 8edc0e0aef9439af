import numpy as np
import pytest

from leafwatch.model_card import ClassifyCard
from leafwatch_train.metrics.classification import ClassificationEvaluation, compute_macro_f1

CARD = ClassifyCard(
    architecture="test",
    labels=("a", "b", "c", "d"),
    side_px=32,
    healthy_label="a",
    finding_kind="disease",
    threshold=0.5,
    least_plant_px=1,
)
CONFIDENT_SCORES = np.tile([0.999, 0.001 / 3, 0.001 / 3, 0.001 / 3], (40, 1))


def test_macro_f1_averages_the_labels():
    assert compute_macro_f1(list("aabb"), list("aaab")) == pytest.approx((0.8 + 2 / 3) / 2)


def test_temperature_lowers_overconfident_scores_to_the_accuracy():
    temperature, _ = ClassificationEvaluation(CARD, ["a"] * 30 + ["b"] * 10, CONFIDENT_SCORES).fit_calibration()
    scaled = CONFIDENT_SCORES[0] ** (1 / temperature)
    assert scaled[0] / scaled.sum() == pytest.approx(0.75, abs=0.03)


def test_interval_of_a_classifier_without_errors_extends_below_one():
    (label_score,) = ClassificationEvaluation(CARD, ["a"] * 40, CONFIDENT_SCORES).compute_label_scores()
    assert label_score.low < 0.97
