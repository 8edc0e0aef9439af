"""The interface of an evaluation result, which each task implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


@dataclass(frozen=True)
class LabelScore:
    """One label's score with its 95% confidence interval. The field names are keys of `leafwatch eval --json`."""

    label: str
    count: int
    score: float
    low: float
    high: float


class ImageError(NamedTuple):
    severity: float  # 0 if the prediction is correct
    description: str


class Evaluation(Protocol):
    @property
    def label_metric_name(self) -> str:
        """The name of the metric in `compute_label_scores`."""

    @property
    def primary_score(self) -> float:
        """The metric that selects the best epoch."""

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics by name, with the primary one first."""

    def compute_label_scores(self) -> Sequence[LabelScore]: ...

    def list_errors(self) -> list[ImageError]:
        """Return one entry for each image, in order."""
