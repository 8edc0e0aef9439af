import numpy as np
import pytest

from leafwatch.geometry import Box
from leafwatch.vision.detect import assign_defects, select_detections
from leafwatch.vision.types import Defect
from support.results import make_plant


@pytest.mark.parametrize(
    ("side_px", "coverage", "is_assigned"), [(30, 0.4, True), (30, 0.2, False), (200, 0.4, False), (200, 0.6, True)]
)
def test_a_speck_needs_less_coverage_by_its_plant_than_a_large_defect(side_px, coverage, is_assigned):
    box = Box(0, 0, side_px, side_px).translate(600 - round(coverage * side_px), 0)
    defect = Defect("wilting", 0.9, box, False)
    defects_by_index = assign_defects([defect], [make_plant(Box(0, 0, 600, 600))], Box(0, 0, 1292, 964))
    assert defects_by_index == ({0: [defect]} if is_assigned else {})


def test_thresholds_and_suppression_apply_per_class():
    boxes_xyxy = np.array([[0, 0, 10, 10], [1, 1, 11, 11], [50, 50, 60, 60]], np.float32).T
    class_scores = np.array([[0.9, 0.8, 0.4], [0.0, 0.7, 0.35]], np.float32)
    class_indices, scores, boxes = select_detections(boxes_xyxy, class_scores, [0.5, 0.3])
    assert class_indices.tolist() == [0, 1, 1]
    assert scores.tolist() == pytest.approx([0.9, 0.7, 0.35])
    assert boxes[:, 0].tolist() == [0, 1, 50]
