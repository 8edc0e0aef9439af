"""Novelty detection for classifiers, by the cosine distance to prototypes of the training embeddings."""

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import normalize

MAX_PROTOTYPE_COUNT = 64
THRESHOLD_QUANTILE = 0.98  # of the distances on `val`
THRESHOLD_MARGIN_FACTOR = 1.15
MIN_THRESHOLD = 0.05


def fit_novelty_prototypes(train_embeddings: Tensor, val_embeddings: Tensor) -> tuple[Tensor, float]:
    """Return unit-length cluster centers of `train_embeddings`, and the distance above which an image is novel."""
    directions = np.unique(normalize(train_embeddings).numpy(), axis=0)
    clusters = KMeans(min(MAX_PROTOTYPE_COUNT, len(directions)), random_state=0).fit(directions)
    prototypes = normalize(torch.tensor(clusters.cluster_centers_))
    val_distances = 1 - (normalize(val_embeddings) @ prototypes.T).amax(1)
    threshold = THRESHOLD_MARGIN_FACTOR * float(val_distances.quantile(THRESHOLD_QUANTILE))
    return prototypes, round(max(MIN_THRESHOLD, threshold), 3)
