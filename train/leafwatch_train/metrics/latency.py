"""Inference time of exported models."""

import math
import time
from collections.abc import Sequence
from typing import Any

from leafwatch.geometry import Image
from leafwatch.inference.model import Model

RUN_COUNT = 15


def measure_latencies_ms(models: Sequence[Model[Any]], image: Image) -> list[float]:
    """Return each model's shortest time. The runs are interleaved, so that system load affects all models equally."""
    latencies_ms = [math.inf] * len(models)
    for _ in range(RUN_COUNT):
        for index, model in enumerate(models):
            started_s = time.perf_counter()
            model.run(image[None])
            latencies_ms[index] = min(latencies_ms[index], 1000 * (time.perf_counter() - started_s))
    return latencies_ms
