import pytest

from leafwatch.geometry import Box
from leafwatch.model_card import DetectCard
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch.vision.types import Defect
from leafwatch_train.metrics.detection import DetectionEvaluation

BOX = Box(0, 0, 20, 20)
DISJOINT_BOX = Box(50, 50, 70, 70)
CARD = DetectCard(architecture="test", labels=("a", "b"), max_pixels=4096, thresholds=(0.5, 0.5))


def create_defect(label, score, box):
    return Defect(label, score, box, False)


def test_average_precision_and_errors_of_one_image():
    loose_box = Box(0, 0, 20, 32)  # its IoU of 0.625 passes three of COCO's ten thresholds
    labeled_boxes = [LabeledBox("a", BOX), LabeledBox("b", DISJOINT_BOX)]
    defects = [create_defect("a", 0.9, loose_box), create_defect("b", 0.9, BOX)]
    evaluation = DetectionEvaluation(CARD, [labeled_boxes], [defects])
    assert evaluation.compute_metrics() == pytest.approx({"map50": 0.5, "map50_95": 0.15})
    assert evaluation.list_errors() == [(2, "1 of 2 missed, 1 not labelled")]


def test_threshold_separates_true_from_false_positives():
    defects = [create_defect("a", 0.4, BOX), create_defect("a", 0.3, DISJOINT_BOX)]
    evaluation = DetectionEvaluation(CARD, [[LabeledBox("a", BOX)]] * 5, [defects] * 5)
    threshold, threshold_without_boxes = evaluation.select_thresholds()
    assert 0.3 < threshold <= 0.4
    assert threshold_without_boxes == 0.5


def test_interval_narrows_with_more_images():
    def measure_interval_width(image_count):
        defects = [[create_defect("a", 0.9, BOX)], []] * (image_count // 2)
        evaluation = DetectionEvaluation(CARD, [[LabeledBox("a", BOX)]] * image_count, defects)
        (label_score,) = evaluation.compute_label_scores()
        assert label_score.low < label_score.score < label_score.high
        return label_score.high - label_score.low

    assert measure_interval_width(100) < measure_interval_width(10) / 2


@pytest.mark.parametrize("image_count", [1, 6])
def test_label_with_one_box_has_a_finite_interval(image_count):
    labeled_boxes = [[LabeledBox("a", BOX), LabeledBox("b", BOX)]] + [[LabeledBox("a", BOX)]] * (image_count - 1)
    defects = [[create_defect("b", 0.9, BOX)]] + [[]] * (image_count - 1)
    _, label_score = DetectionEvaluation(CARD, labeled_boxes, defects).compute_label_scores()
    assert 0 <= label_score.low <= label_score.score
    assert label_score.high == pytest.approx(1)
