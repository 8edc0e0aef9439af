"""Matches inspected plants with the labels of a `plants.json` file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from leafwatch.geometry import Box, Point

MIN_MATCH_IOU = 0.4
MAX_HOLE_PLANT_PX = 90

Record = Mapping[str, Any]  # a plant as `plants.json` or `leafwatch inspect --json` gives it


@dataclass
class RaftMatches:
    pairs: list[tuple[Record, Record | None]] = field(default_factory=list)  # each untruncated plant and its match
    false_plant_count: int = 0
    hole_plant_count: int = 0

    def add_image(self, labels: Record, result: Record) -> None:
        """`labels` is one image's entry of `plants.json`, and `result` is its inspection."""
        expected = labels["plants"]
        predicted = result["plants"]
        matches = match_boxes([Box(*plant["box"]) for plant in expected], [Box(*plant["box"]) for plant in predicted])
        for index, plant in enumerate(expected):
            if not plant["truncated"]:
                self.pairs.append((plant, predicted[matches[index]] if index in matches else None))
        frame = Box(0, 0, result["width"], result["height"])
        for index in set(range(len(predicted))) - set(matches.values()):
            box = Box(*predicted[index]["box"])
            touches_edge = box.pad(1).intersect(frame) != box.pad(1)
            is_ignored = any(Box(*ignored).contains_point(box.center) for ignored in labels["ignore"])
            if not (touches_edge or is_ignored):
                self.false_plant_count += 1
            if max(box.width, box.height) < MAX_HOLE_PLANT_PX:
                self.hole_plant_count += sum(box.contains_point(Point(*hole)) for hole in labels["empty_holes"])

    def compute_f1(self) -> float:
        matched_count = sum(match is not None for _, match in self.pairs)
        return 2 * matched_count / (matched_count + self.false_plant_count + len(self.pairs))

    def list_verdicts(self, condition: str) -> list[str]:
        return [
            match["verdict"] if match else "missed" for plant, match in self.pairs if plant["condition"] == condition
        ]

    def compute_label_recall(self, label: str) -> float:
        """Return the fraction of plants with this symptom that have a finding with its label."""
        return float(np.mean([_has_label(match, label) for plant, match in self.pairs if label in plant["symptoms"]]))

    def compute_label_precision(self, label: str) -> float:
        """Return the fraction of plants reported with this label that have the symptom, ignoring unclear ones."""
        flagged = [plant for plant, match in self.pairs if plant["condition"] != "unclear" and _has_label(match, label)]
        return sum(label in plant["symptoms"] for plant in flagged) / max(1, len(flagged))


def match_boxes(expected: Sequence[Box], predicted: Sequence[Box]) -> dict[int, int]:
    """Match one to one, and return the index in `predicted` by the index in `expected`."""
    pair_ious = [box.compute_iou(other) for box in expected for other in predicted]
    ious = np.reshape(pair_ious, (len(expected), len(predicted)))
    rows, columns = linear_sum_assignment(np.where(ious >= MIN_MATCH_IOU, ious, 0), maximize=True)
    return {
        int(row): int(column) for row, column in zip(rows, columns, strict=True) if ious[row, column] >= MIN_MATCH_IOU
    }


def _has_label(match: Record | None, label: str) -> bool:
    return match is not None and any(defect["label"] == label for defect in match["defects"])
