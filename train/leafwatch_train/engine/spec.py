"""The inputs of the training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn

EPOCH_COUNT = 12
MIN_BATCH_SIZE = 2

Batch = tuple[NDArray[Any], ...]


@dataclass(frozen=True)
class TrainingSpec:
    network: nn.Module
    create_batch: Callable[[Generator], Batch]
    compute_loss: Callable[..., Tensor]  # takes the network, and then the batch's arrays as tensors
    step_count: int
    learning_rate: float
    backbone_learning_rate: float = 0.0  # for the parameters of submodules named `backbone`


@dataclass(frozen=True)
class RunOptions:
    checkpoint_path: Path
    seed: int = 0
    time_limit_s: float = math.inf  # epochs end early on a machine that is too slow for this limit

    def create_stage(self, name: str, time_fraction: float = 1.0) -> RunOptions:
        """Return options with their own checkpoint file and with `time_fraction` of the time limit."""
        checkpoint_path = self.checkpoint_path.with_stem(f"{self.checkpoint_path.stem}-{name}")
        return RunOptions(checkpoint_path, self.seed, time_fraction * self.time_limit_s)


class MethodCall(nn.Module):
    """Makes another method the network's `forward`, to which mixed precision and gradient averaging attach."""

    def __init__(self, network: nn.Module, method_name: str) -> None:
        super().__init__()
        self.network = network
        self._method_name = method_name

    def forward(self, *inputs: Tensor) -> Any:
        return getattr(self.network, self._method_name)(*inputs)


def scale_training(step_count: int, batch_size: int, effort: float) -> tuple[int, int]:
    """Return the step count and batch size at `effort`. Below one step per epoch, the batch shrinks instead."""
    scaled_step_count = step_count * effort
    scaled_batch_size = round(batch_size * min(1, scaled_step_count / EPOCH_COUNT))
    return round(scaled_step_count) + 1, max(MIN_BATCH_SIZE, scaled_batch_size)
