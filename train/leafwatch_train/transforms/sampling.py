"""Random choices that return Python objects, which `Generator.choice` would convert to arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator


def choose_item[Item](rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def choose_weighted[Key](rng: Generator, weights: Mapping[Key, float]) -> Key:
    cumulative = np.cumsum(list(weights.values()))
    return list(weights)[int(np.searchsorted(cumulative, rng.uniform(0, cumulative[-1])))]
