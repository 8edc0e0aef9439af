"""The training loop. Each step has its own seed, so an interrupted run resumes to the same weights."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from leafwatch.errors import LeafwatchError
from leafwatch.inference.session import count_usable_cores
from leafwatch.progress import track_progress
from leafwatch_train.engine.hardware import create_accelerator
from leafwatch_train.engine.optimization import create_optimizer
from leafwatch_train.engine.spec import EPOCH_COUNT, Batch, RunOptions, TrainingSpec

EMA_WINDOW_FRACTION = 0.05  # of the steps so far
MAX_GRADIENT_NORM = 5.0
MAX_LOADER_WORKERS = 8
CHECKPOINT_FORMAT = 2

Validator = Callable[[nn.Module], float]  # higher is better

log = logging.getLogger(__name__)


class EpochResult(NamedTuple):
    step_count: int  # since the start of training
    mean_loss: float
    val_score: float | None


@dataclass(frozen=True)
class TrainingHistory:
    epochs: list[EpochResult]
    best_epoch: int  # 1-based
    hit_time_limit: bool


def fit_network(spec: TrainingSpec, options: RunOptions, validate: Validator | None = None) -> TrainingHistory:
    """Train `spec.network`, or resume from `options.checkpoint_path`.

    The network ends on the CPU in eval mode. It holds the moving average of its weights, from the epoch of the second
    half with the best `validate` score, or from the last epoch if there is no `validate`.
    """
    return _TrainingLoop(spec, options, validate).run()


class _TrainingLoop:
    def __init__(self, spec: TrainingSpec, options: RunOptions, validate: Validator | None) -> None:
        self._spec = spec
        self._options = options
        self._validate = validate
        self._accelerator = create_accelerator()
        process_count = self._accelerator.num_processes
        self._steps_per_epoch = max(1, math.ceil(spec.step_count / EPOCH_COUNT / process_count))
        self._network = _prepare_network(spec.network, self._accelerator.device)
        self._ema = ModelEmaV3(self._network)
        self._optimizer, self._scheduler = create_optimizer(spec, self._steps_per_epoch * EPOCH_COUNT, process_count)
        self._epochs: list[EpochResult] = []
        self._step_count = 0
        self._best_epoch = 0
        self._best_weights: dict[str, Tensor] = {}
        self._started_s = time.monotonic()

    def run(self) -> TrainingHistory:
        if self._options.checkpoint_path.exists():
            self._resume_training()
        wrapped_network = self._accelerator.prepare_model(self._network)
        progress = _PercentProgress(len(self._epochs) / EPOCH_COUNT, is_visible=self._accelerator.is_main_process)
        for epoch_index in range(len(self._epochs), EPOCH_COUNT):
            mean_loss = self._train_epoch(wrapped_network, epoch_index, progress)
            if not math.isfinite(mean_loss):
                raise LeafwatchError(
                    f"training diverged in epoch {epoch_index + 1} (mean loss {mean_loss}); try another --seed"
                )
            if self._accelerator.is_main_process:
                self._record_epoch(mean_loss)
        progress.close()

        # Only the main process validates, so the others get the result from its checkpoint.
        self._accelerator.wait_for_everyone()
        self._restore_history(self._read_checkpoint())
        self._accelerator.unwrap_model(wrapped_network, keep_fp32_wrapper=False)
        self._network.load_state_dict(self._best_weights)
        self._network.to("cpu", memory_format=torch.contiguous_format).eval()  # type: ignore[call-overload]
        hit_time_limit = self._step_count < self._steps_per_epoch * EPOCH_COUNT
        return TrainingHistory(self._epochs, self._best_epoch, hit_time_limit)

    def _train_epoch(self, wrapped_network: nn.Module, epoch_index: int, progress: _PercentProgress) -> float:
        """Return the mean loss. The epoch ends early if it exceeds its part of the remaining time."""
        epoch_started_s = time.monotonic()
        remaining_s = self._options.time_limit_s - (epoch_started_s - self._started_s)
        epoch_limit_s = max(1e-3, remaining_s / (EPOCH_COUNT - epoch_index))
        seeds = (self._options.seed, epoch_index, self._accelerator.process_index)
        torch.manual_seed(int(np.random.default_rng(seeds).integers(2**63)))
        losses = []
        for step_number, batch in enumerate(self._create_loader(seeds), start=1):
            self._scheduler.step_update(epoch_index * self._steps_per_epoch + step_number)
            losses.append(self._train_step(wrapped_network, batch))
            time_fraction = (time.monotonic() - epoch_started_s) / epoch_limit_s
            epoch_fraction = min(1, max(time_fraction, step_number / self._steps_per_epoch))
            progress.advance_to((epoch_index + epoch_fraction) / EPOCH_COUNT)
            # The flag is summed over the processes, so that they all stop at the same step.
            is_overdue = torch.tensor(float(time_fraction > 1), device=self._accelerator.device)
            if self._accelerator.reduce(is_overdue).item():
                break
        return float(np.mean(losses))

    def _train_step(self, wrapped_network: nn.Module, batch: list[Tensor]) -> float:
        tensors = [tensor.to(self._accelerator.device, non_blocking=True) for tensor in batch]
        loss = self._spec.compute_loss(wrapped_network, *tensors)
        self._optimizer.zero_grad()
        self._accelerator.backward(loss)
        nn.utils.clip_grad_norm_(self._network.parameters(), MAX_GRADIENT_NORM, foreach=True)
        self._optimizer.step()
        self._ema.decay = 1 - 1 / (1 + EMA_WINDOW_FRACTION * self._step_count)
        self._ema.update(self._network)
        self._step_count += 1
        return loss.item()

    def _create_loader(self, seeds: tuple[int, ...]) -> DataLoader[Batch]:
        """Use worker processes only with CUDA. On a CPU, the network already occupies all cores."""
        worker_count = 0
        if self._accelerator.device.type == "cuda":
            spare_core_count = count_usable_cores() // torch.cuda.device_count() - 1
            worker_count = min(MAX_LOADER_WORKERS, max(0, spare_core_count))
        return DataLoader(
            _SeededBatches(self._spec.create_batch, seeds),
            batch_size=None,
            sampler=range(self._steps_per_epoch),
            num_workers=worker_count,
            multiprocessing_context="fork" if worker_count else None,
        )

    def _record_epoch(self, mean_loss: float) -> None:
        val_score = self._validate(self._ema.module) if self._validate else None
        has_candidate = len(self._epochs) > EPOCH_COUNT // 2  # an earlier epoch of the second half
        self._epochs.append(EpochResult(self._step_count, mean_loss, val_score))
        if val_score is None or not has_candidate or val_score >= (self._epochs[self._best_epoch - 1].val_score or 0):
            self._best_epoch = len(self._epochs)
            self._best_weights = {name: tensor.clone() for name, tensor in self._ema.module.state_dict().items()}
        self._write_checkpoint()
        val_text = "" if val_score is None else f", val {val_score:.3f}"
        log.info("epoch %d of %d: loss %.3f%s", len(self._epochs), EPOCH_COUNT, mean_loss, val_text)

    def _write_checkpoint(self) -> None:
        checkpoint = {
            "format": CHECKPOINT_FORMAT,
            "network": self._network.state_dict(),
            "ema": self._ema.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "epochs": [tuple(epoch) for epoch in self._epochs],
            "best_epoch": self._best_epoch,
            "best_weights": self._best_weights,
            "elapsed_s": time.monotonic() - self._started_s,
        }
        draft_path = self._options.checkpoint_path.with_suffix(".draft")
        torch.save(checkpoint, draft_path)
        draft_path.replace(self._options.checkpoint_path)

    def _read_checkpoint(self) -> dict[str, Any]:
        checkpoint: dict[str, Any] = torch.load(self._options.checkpoint_path, map_location="cpu")
        return checkpoint

    def _resume_training(self) -> None:
        checkpoint = self._read_checkpoint()
        if checkpoint.get("format") != CHECKPOINT_FORMAT:
            log.warning("checkpoint %s is from another version; restarting at epoch 1", self._options.checkpoint_path)
            return
        self._network.load_state_dict(checkpoint["network"])
        self._ema.load_state_dict(checkpoint["ema"])
        self._optimizer.load_state_dict(checkpoint["optimizer"])
        self._restore_history(checkpoint)
        self._started_s = time.monotonic() - checkpoint["elapsed_s"]
        log.info("resuming after epoch %d of %d", len(self._epochs), EPOCH_COUNT)

    def _restore_history(self, checkpoint: dict[str, Any]) -> None:
        self._epochs = [EpochResult(*epoch) for epoch in checkpoint["epochs"]]
        self._step_count = self._epochs[-1].step_count
        self._best_epoch = checkpoint["best_epoch"]
        self._best_weights = checkpoint["best_weights"]


def _prepare_network(network: nn.Module, device: torch.device) -> nn.Module:
    """Move `network` to `device` in train mode. Frozen batch norms stay in eval mode, and keep their statistics."""
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
            layer.eval()
    return network


@dataclass
class _SeededBatches(Dataset[Batch]):
    create_batch: Callable[[Generator], Batch]
    seeds: tuple[int, ...]

    def __getitem__(self, step_index: int) -> Batch:
        return self.create_batch(np.random.default_rng((*self.seeds, step_index)))


class _PercentProgress:
    """Reports progress in percent, because either the step count or the time limit may end the run."""

    def __init__(self, initial_fraction: float, is_visible: bool) -> None:
        self._percent = round(100 * initial_fraction)
        remaining = range(self._percent, 100)
        self._ticks: Iterator[int] = iter(remaining)
        if is_visible:
            self._ticks = track_progress(remaining, "training, %", len(remaining))
        next(self._ticks, None)

    def advance_to(self, fraction: float) -> None:
        tick_count = max(0, int(100 * fraction) - self._percent)
        self._percent += len(list(islice(self._ticks, tick_count)))

    def close(self) -> None:
        list(self._ticks)
