"""The options of one `leafwatch train` run."""

from dataclasses import dataclass
from pathlib import Path

from leafwatch.model_card import FindingKind, Task


@dataclass(frozen=True)
class TrainingConfig:
    task: Task
    data_directory: Path
    output_directory: Path
    recipe: str | None = None  # `name:option=value,option=value`
    backbone: str | None = None
    start_from: Path | None = None
    healthy_label: str | None = None
    finding_kind: FindingKind | None = None
    effort: float = 1.0  # multiplies the step count
    time_limit_minutes: float | None = None
    seed: int = 0
    allow_int8: bool = True
