"""Bootstrap confidence intervals of per-label scores."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import DegenerateDataWarning, bootstrap

from leafwatch.geometry import Floats
from leafwatch_train.metrics.evaluation import LabelScore

INTERVAL_PERCENTILES = (2.5, 97.5)


def bootstrap_label_scores(
    label_counts: Mapping[str, int],
    image_count: int,
    compute_scores: Callable[[NDArray[np.int64]], Floats],
    resample_count: int,
) -> list[LabelScore]:
    """Return each label's score with its 95% percentile interval, from resampling the images with replacement.

    `compute_scores` takes image indices. It returns one score for each label, or NaN if those images lack the label.
    """
    image_indices = np.arange(image_count)
    scores = compute_scores(image_indices)
    distribution = scores[:, None]
    if image_count > 1:  # SciPy rejects a single observation
        with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):
            result = bootstrap(
                (image_indices,),
                compute_scores,
                n_resamples=resample_count,
                vectorized=False,
                method="percentile",
                rng=np.random.default_rng(0),
            )
        distribution = np.hstack([distribution, result.bootstrap_distribution])
    # SciPy's own interval is NaN for a rare label that one resample lacks.
    lows, highs = np.nanpercentile(distribution, INTERVAL_PERCENTILES, axis=1)
    return [
        LabelScore(label, count, float(score), float(low), float(high))
        for (label, count), score, low, high in zip(label_counts.items(), scores, lows, highs, strict=True)
    ]
