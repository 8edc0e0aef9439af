"""Feature selection as in "Cotton Leaf Diseases Recognition Using Deep Learning and Genetic Algorithm"."""

import logging
import math
import time

import numpy as np
import pygad
from numpy.typing import NDArray

from leafwatch.geometry import Floats

GENERATION_COUNT = 200
POPULATION_SIZE = 20
CROSSOVER_RATE = 0.7
MUTATION_RATE = 0.01  # the paper also gives 0.001
SELECTION_PRESSURE = 5
MAX_NEIGHBOR_COUNT = 600

Indices = NDArray[np.int64]


def select_features(
    train_features: Floats,
    train_classes: Indices,
    val_features: Floats,
    val_classes: Indices,
    seed: int,
    effort: float,
    time_limit_s: float,
) -> Indices:
    """Return the feature indices with which a 1-nearest-neighbor classifier has the fewest errors on `val`."""
    rng = np.random.default_rng(seed)
    deadline_s = time.monotonic() + time_limit_s
    neighbor_indices = rng.permutation(len(train_features))[:MAX_NEIGHBOR_COUNT]
    neighbors = train_features[neighbor_indices]
    neighbor_classes = train_classes[neighbor_indices]
    squared_neighbors = neighbors**2
    queries = np.ascontiguousarray(val_features)

    def compute_fitness(_search: object, genes: Indices, _solution_index: object) -> float:
        weights = genes.astype(np.float32)
        # Squared Euclidean distances, without the term that is constant for each query.
        distances = squared_neighbors @ weights - 2 * (queries * weights) @ neighbors.T
        error_rate = np.mean(neighbor_classes[distances.argmin(1)] != val_classes)
        return math.exp(-SELECTION_PRESSURE * error_rate)

    search = pygad.GA(
        num_generations=math.ceil(GENERATION_COUNT * min(1, effort)),
        num_parents_mating=POPULATION_SIZE // 2,
        fitness_func=compute_fitness,
        initial_population=rng.integers(2, size=(POPULATION_SIZE, train_features.shape[1])),
        gene_type=int,
        parent_selection_type="rws",
        crossover_type="uniform",
        crossover_probability=CROSSOVER_RATE,
        mutation_type=lambda offspring, _: offspring ^ (rng.random(offspring.shape) < MUTATION_RATE),
        on_generation=lambda _: "stop" if time.monotonic() > deadline_s else None,
        stop_criteria="reach_1",
        random_seed=seed,
        suppress_warnings=True,
        logger=logging.getLogger("pygad"),
    )
    search.run()
    best_genes, _, _ = search.best_solution(search.last_generation_fitness)
    return np.flatnonzero(best_genes)
