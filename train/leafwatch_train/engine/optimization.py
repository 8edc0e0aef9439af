"""AdamW with a warm-up and a cosine decay."""

import math

from timm.optim._param_groups import param_groups_weight_decay
from timm.scheduler.cosine_lr import CosineLRScheduler
from torch.optim import AdamW

from leafwatch_train.engine.spec import TrainingSpec

WEIGHT_DECAY = 0.05
WARMUP_FRACTION = 0.04  # of the steps
FINAL_RATE_FRACTION = 0.005  # of the peak learning rate
MAX_DISTRIBUTED_RATE_FACTOR = 2
BACKBONE_PATTERNS = ("backbone.*", "*.backbone.*")


def create_optimizer(spec: TrainingSpec, step_count: int, process_count: int) -> tuple[AdamW, CosineLRScheduler]:
    """Return the optimizer and its scheduler, whose `step_update` takes a step number from 1 to `step_count`."""
    # timm puts the parameters that match `fallback_list` into groups of their own, and marks those groups.
    groups = param_groups_weight_decay(spec.network, WEIGHT_DECAY, fallback_list=BACKBONE_PATTERNS)
    for group in groups:
        if group.pop("use_fallback", False):
            group["lr_scale"] = spec.backbone_learning_rate / spec.learning_rate
    peak_rate = spec.learning_rate * min(MAX_DISTRIBUTED_RATE_FACTOR, math.sqrt(process_count))
    optimizer = AdamW(groups, lr=peak_rate, fused=True)
    scheduler = CosineLRScheduler(
        optimizer,
        t_initial=step_count,
        lr_min=FINAL_RATE_FRACTION * peak_rate,
        warmup_t=round(WARMUP_FRACTION * step_count),
        t_in_epochs=False,
    )
    return optimizer, scheduler
