"""Feature fusion by canonical correlation analysis (CCA)."""

import warnings

import numpy as np
from sklearn.cross_decomposition import CCA
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from leafwatch.geometry import Floats

MAX_COMPONENT_COUNT = 40
MIN_ROWS_PER_COMPONENT = 4  # with fewer, any two views correlate perfectly by chance


def fit_fusion_matrix(features: Floats, first_view_size: int) -> Floats:
    """Return the matrix that maps standardized `features` to the concatenated canonical variates of two views.

    The first `first_view_size` columns are one view, and the remaining columns are the other.
    """
    row_count, feature_count = features.shape
    component_count = max(1, min(MAX_COMPONENT_COUNT, row_count // MIN_ROWS_PER_COMPONENT))
    training_rows = features.astype(float)
    reducers = [
        PCA(component_count, svd_solver="full").fit(view) for view in np.split(training_rows, [first_view_size], axis=1)
    ]

    def reduce_views(rows: Floats) -> list[Floats]:
        views = np.split(rows, [first_view_size], axis=1)
        return [reducer.transform(view) for reducer, view in zip(reducers, views, strict=True)]

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the weakest pairs converge slowly
        cca = CCA(component_count).fit(*reduce_views(training_rows))

    def fuse_views(rows: Floats) -> Floats:
        return np.hstack(cca.transform(*reduce_views(rows)))

    # PCA and CCA are affine, so this is their linear part.
    matrix = fuse_views(np.eye(feature_count)) - fuse_views(np.zeros((1, feature_count)))
    return np.asarray(matrix / (features @ matrix).std(0).clip(min=1e-6))
