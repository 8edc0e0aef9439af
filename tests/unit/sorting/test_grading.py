import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.geometry import Box
from leafwatch.settings.line import Grade
from leafwatch.sorting.grading import grade_heads, select_heads
from support.results import CENTER_BOX, MAGNESIUM, REGION, make_defects, make_plant, make_plant_result

GRADES = (
    Grade(name="large", least_diameter_mm=180),
    Grade(name="trim", allow=("yellow",), most_affected_share=0.05, least_diameter_mm=120),
    Grade(name="juice", allow=("yellow", "magnesium"), passes=False),
)
SMALL_BOX = Box(350, 350, 650, 650)
TINY_BOX = Box(400, 400, 600, 600)
FRAGMENT_BOX = Box(700, 480, 760, 540)
YELLOW_SPOT = make_defects("yellow", 40)
CORNER_ANOMALY = np.pad(np.full((3, 3), 2, np.float32), (17, 0))


@pytest.mark.parametrize(
    ("results", "expected_grade", "expected_number", "expected_cause"),
    [
        ([make_plant_result()], "large", 1, None),
        ([make_plant_result(SMALL_BOX)], "trim", 2, None),
        ([make_plant_result(TINY_BOX)], "juice", 3, "size"),
        ([make_plant_result(defects=make_defects("yellow", 80))], "trim", 2, None),
        ([make_plant_result(defects=make_defects("yellow", 80, 2))], "juice", 3, "finding"),
        ([make_plant_result(diagnosis=MAGNESIUM)], "juice", 3, "finding"),
        ([make_plant_result(defects=make_defects("decayed", 8))], "reject", 0, "finding"),
        ([make_plant_result(uncertainty_reason="unlike_baseline")], "recheck", 100, "unsure"),
        ([make_plant_result(defects=YELLOW_SPOT, borderline_labels=("decayed",))], "recheck", 100, "unsure"),
        (
            [make_plant_result(defects=YELLOW_SPOT, uncertainty_reason="abnormal_tissue", anomaly_map=CORNER_ANOMALY)],
            "recheck",
            100,
            "unsure",
        ),
        ([make_plant_result(), make_plant_result(FRAGMENT_BOX, quality_issue="too_small")], "recheck", 100, "unsure"),
        ([make_plant_result(Box(0, 300, 600, 700))], "reject", 0, "cut"),
        ([], "reject", 0, "no_head"),
        ([make_plant_result(), make_plant_result(TINY_BOX)], "reject", 0, "several_heads"),
    ],
)
def test_first_matching_grade_is_assigned(results, expected_grade, expected_number, expected_cause):
    outcome = grade_heads(results, REGION, GRADES, "recheck")
    assert outcome.grade == expected_grade
    assert outcome.grade_number == expected_number
    assert outcome.cause == expected_cause


def test_label_never_tested_on_real_symptoms_is_reported_as_suspected():
    head = make_plant_result(diagnosis=MAGNESIUM, defects=make_defects("tipburn", 20) + make_defects("decayed", 20))
    findings = grade_heads([head], REGION, GRADES, None).findings
    assert findings == ("suspected magnesium deficiency", "tipburn", "suspected decayed")


@given(
    st.sampled_from(
        [{"quality_issue": "dark"}, {"uncertainty_reason": "ambiguous"}, {"uncertainty_reason": "unfamiliar"}]
    ),
    st.integers(50, 450),
)
def test_unsure_head_never_passes(result_fields, radius_px):
    head = make_plant_result(Box(500, 500, 500, 500).pad(radius_px), **result_fields)
    assert not grade_heads([head], REGION, [Grade(name="all", allow=("any",))], None).passes


@pytest.mark.parametrize(
    ("other_plant", "is_selected"),
    [
        pytest.param(make_plant(Box(0, 300, 120, 700)), False, id="edge of the next head"),
        pytest.param(make_plant(Box(0, 300, 290, 700)), True, id="most of the next head"),
        pytest.param(make_plant(Box(50, 50, 130, 130)), False, id="loose leaf"),
        pytest.param(make_plant(FRAGMENT_BOX, True), True, id="overlapping leaf of the head"),
        pytest.param(make_plant(Box(720, 300, 980, 700)), True, id="second head"),
    ],
)
def test_neighbors_and_loose_leaves_are_not_selected(other_plant, is_selected):
    head = make_plant(CENTER_BOX)
    expected = [head, other_plant] if is_selected else [head]
    assert select_heads([head, other_plant], REGION) == expected


@pytest.mark.parametrize(
    ("defects", "expected_severity", "expected_fraction"),
    [
        (make_defects("tipburn", 8), 0.004, 0.0004),
        (make_defects("tipburn", 8, 3), 0.012, 0.0012),
        (make_defects("tipburn", 8) + make_defects("tipburn", 80, 3, faint=True), 0.004, 0.0004),
        (make_defects("tipburn", 80) * 2, 0.04, 0.04),
    ],
)
def test_severity_depends_on_covered_fraction_or_defect_count(defects, expected_severity, expected_fraction):
    record = make_plant_result(defects=defects).to_dict()
    assert record["severity"] == {"tipburn": expected_severity}
    assert record["affected_share"] == expected_fraction
