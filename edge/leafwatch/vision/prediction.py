"""The models' outputs for one plant, before any threshold or baseline is applied."""

from dataclasses import dataclass, field
from functools import cached_property

from leafwatch.codes import QualityIssue
from leafwatch.inference.model_set import ModelSet
from leafwatch.vision.classify import ClassifierOutput
from leafwatch.vision.color_anomaly import PlantColors
from leafwatch.vision.plant_crop import PlantCrop
from leafwatch.vision.types import Defect, Plant

Signal = tuple[str, str]  # a task and one of its labels, or ABNORMAL_SIGNAL; stored in baselines
ABNORMAL_SIGNAL = ("tissue", "abnormal")


@dataclass
class RawPrediction:
    plant: Plant
    crop: PlantCrop
    quality_issue: QualityIssue | None
    classifier_output: ClassifierOutput | None = None
    defects: list[Defect] = field(default_factory=list)  # by descending score, including those below threshold

    @cached_property
    def colors(self) -> PlantColors:
        return PlantColors.from_crop(self.crop)

    def collect_signal_scores(self, models: ModelSet) -> dict[Signal, float]:
        """Return the highest score of each finding label, and of abnormal tissue."""
        scores: dict[Signal, float] = {}
        if self.classifier_output and models.classify:
            card = models.classify.card
            for label, score in zip(card.labels, self.classifier_output.scores.tolist(), strict=True):
                if label != card.healthy_label:
                    scores["classify", label] = score
            if self.classifier_output.abnormal is not None:
                scores[ABNORMAL_SIGNAL] = float(self.classifier_output.abnormal.max())
        if models.detect:
            scores |= {("detect", label): 0.0 for label in models.detect.card.labels}
            scores |= {("detect", defect.label): defect.score for defect in reversed(self.defects)}
        return scores
