"""The result of analyzing one plant, and the rules that derive its verdict."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from leafwatch.codes import QualityIssue, Reason, UncertaintyReason, Verdict, select_worst_verdict
from leafwatch.geometry import Box, Floats, Point
from leafwatch.vision.severity import Extent, measure_extent
from leafwatch.vision.types import Defect, Diagnosis, Plant, Provenance, Traits

ANOMALY_GRID_SIDE = 20  # cells per side of the serialized anomaly map
MAX_ANOMALY_PERCENT = 999
ANOMALY_REASONS = ("unfamiliar", "unlike_baseline", "abnormal_tissue")


@dataclass(frozen=True)
class PlantResult:
    """One plant in one frame."""

    plant: Plant
    traits: Traits
    quality_issue: QualityIssue | None = None
    uncertainty_reason: UncertaintyReason | None = None
    diagnosis: Diagnosis | None = None
    defects: tuple[Defect, ...] = ()
    not_checked: tuple[str, ...] = ()
    borderline_labels: tuple[str, ...] = ()  # scored just below their thresholds
    baseline: str | None = None
    anomaly_map: Floats | None = field(default=None, repr=False, compare=False)  # covers `box`; 1 is the limit
    # Stored with the result, because a station may report it after a reload.
    provenance: Provenance = field(default_factory=dict, repr=False, compare=False)

    @property
    def verdict(self) -> Verdict:
        if self.diagnosis or self.defects:
            return "affected"
        if self.quality_issue or self.uncertainty_reason:
            return "unsure"
        return "healthy"

    @property
    def reason(self) -> Reason | None:
        """Why the verdict is `unsure`; None for any other verdict."""
        if self.verdict != "unsure":
            return None
        return self.quality_issue or self.uncertainty_reason

    @property
    def box(self) -> Box:
        return self.plant.box

    @property
    def area_px(self) -> int:
        return self.plant.area_px

    @property
    def finding_labels(self) -> set[str]:
        return {finding.label for finding in (self.diagnosis, *self.defects) if finding}

    @cached_property
    def extent(self) -> Extent:
        anomaly_map = self.anomaly_map if self.uncertainty_reason else None
        return measure_extent(self.plant, self.diagnosis, self.defects, anomaly_map)

    @property
    def explaining_anomaly_map(self) -> Floats | None:
        """The anomaly map, if it shows why the verdict is `unsure`."""
        return self.anomaly_map if self.reason in ANOMALY_REASONS else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "box": list(self.box),
            "area_px": self.area_px,
            "cut": self.plant.is_truncated,
            "overlapping": self.plant.is_overlapping,
            "verdict": self.verdict,
            "reason": self.reason,
            "diagnosis": asdict(self.diagnosis) if self.diagnosis else None,
            "defects": [asdict(defect) | {"box": list(defect.box)} for defect in self.defects],
            "affected_share": self.extent.affected_fraction,
            "severity": {finding.label: finding.severity for finding in self.extent.findings},
            "not_checked": list(self.not_checked),
            "traits": asdict(self.traits),
            "baseline": self.baseline,
            "heat": self.serialize_anomaly_map(),
        }

    def serialize_anomaly_map(self) -> list[list[int]] | None:
        anomaly_map = self.explaining_anomaly_map
        if anomaly_map is None:
            return None
        cells = cv2.resize(anomaly_map, (ANOMALY_GRID_SIDE, ANOMALY_GRID_SIDE), interpolation=cv2.INTER_AREA)
        percentages: list[list[int]] = np.rint(100 * cells).clip(0, MAX_ANOMALY_PERCENT).astype(int).tolist()
        return percentages


def select_representative_view(views: Sequence[PlantResult], image_center: Point) -> int:
    """Vote among several views of one plant, and return the index of the view to report.

    `healthy` requires a majority. Otherwise one `affected` view outweighs any `unsure` views. Of the views with the
    winning verdict, the one nearest `image_center` is selected, because lighting and optics are best there.
    """
    verdicts = [view.verdict for view in views]
    has_healthy_majority = 2 * verdicts.count("healthy") > len(views)
    combined_verdict = "healthy" if has_healthy_majority else select_worst_verdict(verdicts)
    indices = [index for index, verdict in enumerate(verdicts) if verdict == combined_verdict]
    return min(indices, key=lambda index: views[index].box.center.measure_distance(image_center))
