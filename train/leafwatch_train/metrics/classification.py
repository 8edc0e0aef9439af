"""Classification metrics and confidence calibration."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from leafwatch.geometry import Floats, Mask
from leafwatch.inference.model import Model
from leafwatch.model_card import ClassifyCard
from leafwatch.vision.classify import CLASSIFIER_BATCH_SIZE, classify_crops
from leafwatch_train.data.examples import Example
from leafwatch_train.metrics.evaluation import ImageError, LabelScore

TEMPERATURE_BOUNDS = (0.5, 4.0)
CANDIDATE_THRESHOLDS = np.arange(50, 91) / 100
TARGET_PRECISION = 0.95


@dataclass(frozen=True)
class ClassificationEvaluation:
    card: ClassifyCard
    expected: Sequence[str]
    scores: Floats  # shape (image_count, label_count)

    label_metric_name = "F1"

    @classmethod
    def from_model(cls, model: Model[ClassifyCard], examples: Iterable[Example]) -> ClassificationEvaluation:
        expected = []
        scores = []
        for batch in batched(examples, CLASSIFIER_BATCH_SIZE, strict=False):
            expected += [str(example.label) for example in batch]
            scores += [output.scores for output in classify_crops(model, [example.image for example in batch])]
        return cls(model.card, expected, np.array(scores))

    @cached_property
    def predicted(self) -> list[str]:
        return [self.card.labels[index] for index in self.scores.argmax(1)]

    @cached_property
    def is_correct(self) -> Mask:
        return np.array(self.expected) == np.array(self.predicted)  # type: ignore[no-any-return]

    @property
    def primary_score(self) -> float:
        return compute_macro_f1(self.expected, self.predicted)

    def compute_metrics(self) -> dict[str, float]:
        """The top label counts even below the card's threshold. `unsure` is the fraction of images below it."""
        return {
            "macro_f1": self.primary_score,
            "accuracy": float(self.is_correct.mean()),
            "unsure": float(np.mean(self.scores.max(1) < self.card.threshold)),
        }

    def compute_label_scores(self) -> list[LabelScore]:
        """F1 is 2J / (1 + J), where J is TP / (TP + FP + FN), so its interval follows from J's Wilson interval."""
        label_scores = []
        for label, count in sorted(Counter(self.expected).items()):
            is_expected = np.array(self.expected) == label
            is_predicted = np.array(self.predicted) == label
            test = binomtest(int((is_expected & is_predicted).sum()), int((is_expected | is_predicted).sum()))
            jaccard_values = (test.statistic, *test.proportion_ci(method="wilson"))
            f1_values = [float(2 * jaccard / (1 + jaccard)) for jaccard in jaccard_values]
            label_scores.append(LabelScore(label, count, *f1_values))
        return label_scores

    def list_errors(self) -> list[ImageError]:
        errors = []
        for expected, predicted, score in zip(self.expected, self.predicted, self.scores.max(1).tolist(), strict=True):
            if expected == predicted:
                errors.append(ImageError(0.0, f"{predicted} ({score:.2f})"))
            else:
                errors.append(ImageError(score, f"{expected}, predicted as {predicted} ({score:.2f})"))
        return errors

    def fit_calibration(self) -> tuple[float, float]:
        """Return the temperature that minimizes the cross-entropy, and the threshold for the scaled scores."""
        logits = np.log(self.scores.astype(float) + 1e-30)
        label_indices = [self.card.labels.index(label) for label in self.expected]
        # Platt's prior of one wrong prediction keeps a small set without errors from making the model overconfident.
        smoothing = 1 / (len(logits) + 2)

        def compute_cross_entropy(temperature: float) -> float:
            log_probabilities = log_softmax(logits / temperature, axis=1)
            log_likelihood = log_probabilities[np.arange(len(logits)), label_indices].mean()
            return float(-(1 - smoothing) * log_likelihood - smoothing * log_probabilities.mean())

        temperature = float(minimize_scalar(compute_cross_entropy, bounds=TEMPERATURE_BOUNDS).x)
        scaled = replace(self, scores=np.exp(log_softmax(logits / temperature, axis=1)))
        return temperature, scaled.select_threshold()

    def select_threshold(self) -> float:
        """Return the lowest threshold at which the accepted predictions reach `TARGET_PRECISION`."""
        top_scores = self.scores.max(1)
        for threshold in CANDIDATE_THRESHOLDS:
            is_accepted = top_scores >= threshold
            if self.is_correct[is_accepted].sum() >= TARGET_PRECISION * is_accepted.sum():
                return float(threshold)
        return float(CANDIDATE_THRESHOLDS[-1])


def compute_macro_f1(expected: Sequence[str], predicted: Sequence[str]) -> float:
    return float(f1_score(expected, predicted, labels=sorted(set(expected)), average="macro"))
