"""The values that pass between the vision stages. Boxes are in pixels of the whole upright frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cv2

from leafwatch.codes import QualityIssue
from leafwatch.geometry import Box, Mask, Point
from leafwatch.model_card import FindingKind
from leafwatch.vision.color_cast import ColorCast

Provenance = Mapping[str, Any]  # the hashes of a station's settings and models, keyed by event field name


@dataclass(frozen=True)
class Plant:
    """One segmented plant instance."""

    box: Box
    area_px: int
    is_truncated: bool  # it reaches the edge of the inspected region, so part of it may be outside
    coarse_mask: Mask = field(repr=False, compare=False)  # 0 or 255; covers `box` at the segmenter's resolution
    is_overlapping: bool = False  # it touches a neighbor, so their boundary is an estimate
    color_cast: ColorCast | None = None  # the calibrated cast that it was segmented under

    def render_mask(self, width: int | None = None, height: int | None = None) -> Mask:
        """Return a boolean mask that covers `box`, at the frame's resolution or stretched to the given size."""
        size = (width or self.box.width, height or self.box.height)
        return cv2.resize(self.coarse_mask, size, interpolation=cv2.INTER_LINEAR) > 127

    def to_mask_coordinates(self, box: Box) -> Box:
        """Convert `box` from frame pixels to cells of `coarse_mask`."""
        rows, columns = self.coarse_mask.shape
        return box.translate(-self.box.x0, -self.box.y0).scale(columns / self.box.width, rows / self.box.height)

    def contains_point(self, point: Point) -> bool:
        x = round(point.x)
        y = round(point.y)
        return self.compute_coverage(Box(x, y, x + 1, y + 1)) > 0

    def compute_coverage(self, box: Box) -> float:
        """Return the fraction of `box` that lies on this plant's mask."""
        intersection = box.intersect(self.box)
        if not intersection.area:
            return 0.0
        cells = self.to_mask_coordinates(intersection).pad(1).intersect(Box.from_image(self.coarse_mask))
        return cv2.mean(self.coarse_mask[cells.slices])[0] / 255 * intersection.area / box.area


@dataclass(frozen=True)
class SegmentationResult:
    """The plants of one frame. A frame with a `quality_issue` has no plants, but is not an empty scene."""

    region: Box
    quality_issue: QualityIssue | None
    plants: tuple[Plant, ...]
    color_cast: ColorCast | None = None  # the estimated cast; set only with a `quality_issue`


# The fields of the next three classes are serialized under their own names.
@dataclass(frozen=True)
class Diagnosis:
    kind: FindingKind
    label: str
    score: float
    tested_on_real: bool


@dataclass(frozen=True)
class Defect:
    label: str
    score: float
    box: Box
    tested_on_real: bool
    faint: bool = False  # below its threshold; listed only because another defect with its label is above it


@dataclass(frozen=True)
class Traits:
    diameter_px: int
    area_mm2: float | None
    diameter_mm: float | None
    greenness: float
    yellow_share: float
    brown_share: float
