"""Factories of the papers' estimators, by value of the `classifier` option. Each takes a random seed."""

from collections.abc import Callable
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

CALIBRATION_FOLD_COUNT = 3
SUBSPACE_COUNT = 30


def _create_svm(**options: Any) -> Any:
    """Uses Platt scaling, since a station needs probabilities to report `unsure`."""
    return CalibratedClassifierCV(SVC(**options), cv=CALIBRATION_FOLD_COUNT, ensemble=False)


def _create_discriminant() -> Any:
    return LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.05)


def _create_rank_weighted_knn() -> Any:
    """Ten neighbors, weighted by rank, since skl2onnx converts distance weights incorrectly."""
    voters = [(f"nearest {count}", KNeighborsClassifier(count)) for count in (1, 3, 10)]
    return VotingClassifier(voters, voting="soft", flatten_transform=False)


def _create_subspace_ensemble(estimator: Any, seed: int) -> Any:
    return BaggingClassifier(estimator, SUBSPACE_COUNT, max_features=0.5, bootstrap=False, random_state=seed)


LETTUCE_ESTIMATORS: dict[str, Callable[[int], Any]] = {
    "forest": lambda seed: RandomForestClassifier(24, criterion="entropy", random_state=seed),
    "svm": lambda _: _create_svm(C=100),
    "knn": lambda _: KNeighborsClassifier(5),
}
# The mango paper names MATLAB presets, and gives none of their hyperparameters.
MANGO_ESTIMATORS: dict[str, Callable[[int], Any]] = {
    "cubic-svm": lambda _: _create_svm(kernel="poly", degree=3, coef0=1),
    "quadratic-svm": lambda _: _create_svm(kernel="poly", degree=2, coef0=1),
    "linear-svm": lambda _: _create_svm(kernel="poly", degree=1),
    "discriminant": lambda _: _create_discriminant(),
    "fine-knn": lambda _: KNeighborsClassifier(1),
    "medium-knn": lambda _: KNeighborsClassifier(10),
    "cubic-knn": lambda _: KNeighborsClassifier(10, p=3),
    "weighted-knn": lambda _: _create_rank_weighted_knn(),
    "subspace-discriminant": lambda seed: _create_subspace_ensemble(_create_discriminant(), seed),
    "subspace-knn": lambda seed: _create_subspace_ensemble(KNeighborsClassifier(1), seed),
}
