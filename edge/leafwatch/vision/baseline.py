"""A statistical model of a farm's healthy plants, and how far another plant deviates from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from leafwatch.geometry import Floats
from leafwatch.inference.model_set import ModelSet
from leafwatch.vision.color_anomaly import fit_whitening
from leafwatch.vision.color_cast import ColorCast
from leafwatch.vision.prediction import RawPrediction, Signal

LIMIT_QUANTILE = 0.9  # so that one or two affected plants among the samples do not set a limit
# Each limit is that quantile of the samples times a tolerance, and at least a minimum.
EMBEDDING_TOLERANCE = 2.5
COLOR_TOLERANCE = 2.5
PATCH_TOLERANCE = 2.2
SCORE_ODDS_TOLERANCE = 4.0
MIN_EMBEDDING_LIMIT = 0.02
MIN_COLOR_LIMIT = 12.0
MIN_PATCH_LIMIT = 2.0
COLOR_DISTANCE_WEIGHT = 0.005  # relative to the embedding distance
MAX_EMBEDDING_SCORE = 2  # up to this multiple of its limit, a plant with normal colors has only grown differently


class AnomalyLimits(NamedTuple):
    embedding: float
    color: float
    patch: float


@dataclass(frozen=True)
class AnomalyScores:
    """Each score is 1 at the baseline's limit."""

    embedding: float | None  # None if the classifier outputs no embedding
    color: float
    patch: float
    anomaly_map: Floats = field(repr=False)

    @property
    def is_anomalous(self) -> bool:
        return max((self.embedding or 0) / MAX_EMBEDDING_SCORE, self.color, self.patch) > 1

    @property
    def has_familiar_embedding(self) -> bool:
        return self.embedding is not None and self.embedding <= 1


@dataclass(frozen=True)
class Baseline:
    name: str
    color_casts: tuple[ColorCast, ...]
    healthy_score_limits: Mapping[Signal, float]  # healthy plants of this baseline score up to this
    limits: AnomalyLimits
    whitening: Floats = field(repr=False)
    median_chromas: Floats = field(repr=False)  # one row per plant: CIELAB b and a
    embeddings: Floats = field(repr=False)  # empty if the classifier outputs no embedding

    @property
    def plant_count(self) -> int:
        return len(self.median_chromas)

    def measure_distance(self, prediction: RawPrediction) -> float:
        """The distance is not divided by `limits`, or a baseline with wide limits would be nearest to every plant."""
        return (self._measure_embedding(prediction) or 0) + COLOR_DISTANCE_WEIGHT * self._measure_color(prediction)

    def score_anomalies(self, prediction: RawPrediction) -> AnomalyScores:
        embedding_distance = self._measure_embedding(prediction)
        embedding_score = None if embedding_distance is None else embedding_distance / self.limits.embedding
        color_score = self._measure_color(prediction) / self.limits.color
        anomaly_map = prediction.colors.compute_deviation_map(self.whitening) / self.limits.patch
        patch_score = prediction.colors.measure_worst_patch(anomaly_map)
        if color_score > 1:  # the whole plant has an anomalous color
            anomaly_map = np.maximum(anomaly_map, np.float32(color_score) * prediction.crop.mask)
        return AnomalyScores(embedding_score, color_score, patch_score, anomaly_map)

    def _measure_embedding(self, prediction: RawPrediction) -> float | None:
        """Return the cosine distance to the nearest sample."""
        output = prediction.classifier_output
        if output is None or output.embedding is None:
            return None
        return 1 - float((self.embeddings @ output.embedding).max())

    def _measure_color(self, prediction: RawPrediction) -> float:
        """Return the chroma distance to the nearest sample."""
        return float(np.linalg.norm(self.median_chromas - prediction.colors.median_chroma, axis=1).min())


def fit_baseline(
    name: str, predictions: Sequence[RawPrediction], color_casts: Sequence[ColorCast], models: ModelSet
) -> Baseline:
    """Fit a baseline whose limits follow from each sample's distance to its nearest neighbor."""
    colors = [prediction.colors for prediction in predictions]
    whitening = fit_whitening(colors)
    chromas = np.array([plant.median_chroma for plant in colors])
    outputs = [prediction.classifier_output for prediction in predictions if prediction.classifier_output]
    embeddings = np.array([output.embedding for output in outputs if output.embedding is not None], np.float32)

    embedding_distances = _list_neighbor_distances(1 - embeddings @ embeddings.T) if len(embeddings) else [0.0]
    color_distances = _list_neighbor_distances(np.linalg.norm(chromas[:, None] - chromas, axis=2))
    patch_scores = [plant.measure_worst_patch(plant.compute_deviation_map(whitening)) for plant in colors]
    limits = AnomalyLimits(
        embedding=max(MIN_EMBEDDING_LIMIT, EMBEDDING_TOLERANCE * _compute_quantile(embedding_distances)),
        color=max(MIN_COLOR_LIMIT, COLOR_TOLERANCE * _compute_quantile(color_distances)),
        patch=max(MIN_PATCH_LIMIT, PATCH_TOLERANCE * _compute_quantile(patch_scores)),
    )

    signal_scores = [prediction.collect_signal_scores(models) for prediction in predictions]
    score_limits = {
        signal: add_odds_tolerance(_compute_quantile([scores[signal] for scores in signal_scores]))
        for signal in signal_scores[0]
    }
    return Baseline(name, tuple(dict.fromkeys(color_casts)), score_limits, limits, whitening, chromas, embeddings)


def add_odds_tolerance(probability: float) -> float:
    """Return the probability whose odds are `SCORE_ODDS_TOLERANCE` times those of `probability`."""
    return SCORE_ODDS_TOLERANCE * probability / (1 + (SCORE_ODDS_TOLERANCE - 1) * probability)


def _list_neighbor_distances(distance_matrix: Floats) -> list[float]:
    return list(np.sort(distance_matrix, axis=1)[:, 1])  # column 0 is each sample's distance to itself


def _compute_quantile(values: Sequence[float]) -> float:
    return float(np.quantile(values, LIMIT_QUANTILE, method="lower"))
