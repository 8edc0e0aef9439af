"""The fraction of a plant that its findings cover."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from leafwatch.codes import describe_finding
from leafwatch.geometry import Box, Floats, Mask
from leafwatch.vision.types import Defect, Diagnosis, Plant

MIN_SEVERITY_PER_BOX = 0.004  # many specks are a symptom, however little area they cover
DEFECT_MARGIN_FRACTION = 0.05  # of the plant's width: anomalous tissue this near a box belongs to that defect


@dataclass(frozen=True)
class FindingSeverity:
    """One label that was found on a plant."""

    label: str
    kind: str  # deficiency, disease or defect
    tested_on_real: bool
    severity: float

    @property
    def description(self) -> str:
        return describe_finding(self.label, self.kind, self.tested_on_real)


@dataclass(frozen=True)
class Extent:
    findings: tuple[FindingSeverity, ...] = ()
    affected_fraction: float = 0
    unexplained_fraction: float = 0  # anomalous tissue that is not near any defect


def measure_extent(
    plant: Plant, diagnosis: Diagnosis | None, defects: Sequence[Defect], anomaly_map: Floats | None
) -> Extent:
    """A `diagnosis` covers the whole plant. Pixels of `anomaly_map` above 1 count as affected beside `defects`."""
    confident_defects = [defect for defect in defects if not defect.faint]
    findings = _measure_defect_severities(plant, confident_defects)
    if diagnosis:
        return Extent((FindingSeverity(diagnosis.label, diagnosis.kind, diagnosis.tested_on_real, 1), *findings), 1.0)
    if not confident_defects:
        return Extent((), 0.0)
    is_unexplained = np.zeros(plant.coarse_mask.shape, bool)
    if anomaly_map is not None:
        margin_px = round(DEFECT_MARGIN_FRACTION * plant.box.width)
        is_near_defect = _rasterize_boxes(plant, [defect.box.pad(margin_px) for defect in defects])
        is_unexplained = (cv2.resize(anomaly_map, is_unexplained.shape[::-1]) > 1) & ~is_near_defect
    is_affected = _rasterize_boxes(plant, [defect.box for defect in confident_defects]) | is_unexplained
    return Extent(tuple(findings), _compute_fraction(plant, is_affected), _compute_fraction(plant, is_unexplained))


def _measure_defect_severities(plant: Plant, defects: Sequence[Defect]) -> list[FindingSeverity]:
    findings = []
    for label, tested_on_real in {defect.label: defect.tested_on_real for defect in defects}.items():
        boxes = [defect.box for defect in defects if defect.label == label]
        covered_fraction = _compute_fraction(plant, _rasterize_boxes(plant, boxes))
        min_severity = min(1, round(MIN_SEVERITY_PER_BOX * len(boxes), 4))
        findings.append(FindingSeverity(label, "defect", tested_on_real, max(covered_fraction, min_severity)))
    return findings


def _rasterize_boxes(plant: Plant, boxes: Sequence[Box]) -> Mask:
    is_covered = np.zeros(plant.coarse_mask.shape, bool)
    for box in boxes:
        is_covered[plant.to_mask_coordinates(box).intersect(Box.from_image(is_covered)).slices] = True
    return is_covered


def _compute_fraction(plant: Plant, cells: Mask) -> float:
    return round(float(cells[plant.coarse_mask > 0].mean()), 4)
