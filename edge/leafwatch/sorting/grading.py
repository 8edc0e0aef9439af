"""The grading rules: select the head among the segmented plants, and assign its grade."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leafwatch.codes import Cause
from leafwatch.geometry import Box
from leafwatch.settings.line import ANY_LABEL, REJECT_GRADE, Grade
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Plant

UNSURE_GRADE_NUMBER = 100
MAX_FRAGMENT_FRACTION = 0.15  # of the head's area; a smaller plant is a loose leaf
MIN_NEIGHBOR_FRACTION = 0.6  # of the head's area; a truncated plant this large may pass the gate with the head
MAX_EDGE_FRACTION = 0.4  # of the head's width along the image edge; this hides about 5% of a round head
MAX_UNEXPLAINED_FRACTION = 0.01
FRAGMENT_MARGIN_PX = 8


@dataclass(frozen=True)
class GradeOutcome:
    cause: Cause | None  # why the head is rejected, or None if it passes
    grade: str = REJECT_GRADE
    grade_number: int = 0
    findings: tuple[str, ...] = ()

    @property
    def passes(self) -> bool:
        return self.cause is None


def describe_cause(cause: str | None) -> str:
    return cause.replace("_", " ") if cause else "passed"


def select_heads(plants: Sequence[Plant], region: Box) -> list[Plant]:
    """Filter out loose leaves, and neighboring heads that only extend into `region` across its edge."""

    def is_in_view(plant: Plant) -> bool:
        return not plant.is_truncated or plant.box.contains_point(region.center)

    largest_area_px = max((plant.area_px for plant in plants if is_in_view(plant)), default=0)
    min_neighbor_area_px = MIN_NEIGHBOR_FRACTION * largest_area_px
    candidates = [plant for plant in plants if is_in_view(plant) or 0 < min_neighbor_area_px <= plant.area_px]
    heads = [plant for plant in candidates if plant.area_px >= MAX_FRAGMENT_FRACTION * largest_area_px]
    # An affected outer leaf can differ from its head so much that it is segmented separately.
    attached_fragments = [
        plant for plant in candidates if plant not in heads and any(_is_attached(plant, head) for head in heads)
    ]
    return heads + attached_fragments


def grade_heads(
    results: Sequence[PlantResult], region: Box, grades: Sequence[Grade], unsure_grade: str | None
) -> GradeOutcome:
    """Assign the first of `grades` that fits. `results` are those of the plants from `select_heads`, in order."""
    if not results:
        return GradeOutcome("no_head")
    head = results[0]
    if any(other.area_px >= MAX_FRAGMENT_FRACTION * head.area_px for other in results[1:]):
        return GradeOutcome("several_heads")
    findings = [finding for result in results for finding in result.extent.findings]
    descriptions = tuple(dict.fromkeys(finding.description for finding in findings))
    if _measure_edge_fraction(head.plant, region) > MAX_EDGE_FRACTION:
        return GradeOutcome("cut", findings=descriptions)
    unsure_number = UNSURE_GRADE_NUMBER if unsure_grade else 0
    unsure_outcome = GradeOutcome("unsure", unsure_grade or REJECT_GRADE, unsure_number, descriptions)
    if any(result.verdict == "unsure" for result in results):
        return unsure_outcome

    affected_area_px = sum(result.extent.affected_fraction * result.area_px for result in results)
    affected_fraction = affected_area_px / sum(result.area_px for result in results)
    labels = {finding.label for finding in findings}
    eligible_grades = [
        grade for grade in grades if _allows_labels(grade, labels) and _allows_fraction(grade, affected_fraction)
    ]
    is_rejected_by_size = not labels or any(grade.passes for grade in eligible_grades)
    cause: Cause = "size" if is_rejected_by_size else "finding"
    diameter_mm = head.traits.diameter_mm or 0
    grade = next((grade for grade in eligible_grades if _allows_diameter(grade, diameter_mm)), None)
    if not grade:
        return GradeOutcome(cause, findings=descriptions)
    if grade.passes and _has_residual_uncertainty(head, grade):
        return unsure_outcome
    return GradeOutcome(None if grade.passes else cause, grade.name, grades.index(grade) + 1, descriptions)


def _has_residual_uncertainty(head: PlantResult, grade: Grade) -> bool:
    """A finding that `grade` allows makes the verdict `affected`, which must not mask other uncertainty."""
    return (
        head.uncertainty_reason == "unfamiliar"
        or head.extent.unexplained_fraction > MAX_UNEXPLAINED_FRACTION
        or not _allows_labels(grade, set(head.borderline_labels))
    )


def _allows_labels(grade: Grade, labels: set[str]) -> bool:
    return ANY_LABEL in grade.allow or labels <= set(grade.allow)


def _allows_fraction(grade: Grade, affected_fraction: float) -> bool:
    return grade.max_affected_fraction is None or affected_fraction <= grade.max_affected_fraction


def _allows_diameter(grade: Grade, diameter_mm: float) -> bool:
    return (grade.min_diameter_mm or 0) <= diameter_mm <= (grade.max_diameter_mm or math.inf)


def _is_attached(fragment: Plant, head: Plant) -> bool:
    return fragment.is_overlapping and fragment.box.pad(FRAGMENT_MARGIN_PX).compute_iou(head.box) > 0


def _measure_edge_fraction(plant: Plant, region: Box) -> float:
    """Return the largest fraction that the mask covers of a box side that lies on the edge of `region`."""
    mask = plant.coarse_mask > 0
    mask_sides = (mask[:, 0], mask[0], mask[:, -1], mask[-1])  # in the order x0, y0, x1, y1
    fractions = [
        float(mask_side.mean())
        for mask_side, box_edge, region_edge in zip(mask_sides, plant.box, region, strict=True)
        if box_edge == region_edge
    ]
    return max(fractions, default=0)
