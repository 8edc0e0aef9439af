"""One model per task: from a user's directory where it has one, and otherwise the starter model."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from leafwatch.errors import SettingsError, format_suggestion
from leafwatch.features.foliage import ThresholdSession
from leafwatch.inference.model import Model, load_model
from leafwatch.model_card import ClassifyCard, DetectCard, Provider, SegmentCard, Task

STARTER_MODELS_DIRECTORY = Path(str(files("leafwatch.starter_models")))


@dataclass(frozen=True)
class ModelSet:
    segment: Model[SegmentCard]
    classify: Model[ClassifyCard] | None
    detect: Model[DetectCard] | None

    @property
    def loaded(self) -> list[Model[Any]]:
        return [model for model in (self.segment, self.classify, self.detect) if model]

    @property
    def finding_labels(self) -> list[str]:
        return [label for labels in self.get_finding_labels_by_task().values() for label in labels]

    def get_finding_labels_by_task(self) -> dict[str, list[str]]:
        return {model.card.task: model.card.finding_labels for model in (self.classify, self.detect) if model}

    def get_hashes(self) -> dict[str, str]:
        return {model.card.task: model.sha256 for model in self.loaded}

    def validate_labels(self, labels: Collection[str], message_prefix: str, extra_labels: Collection[str] = ()) -> None:
        """Raise `SettingsError` unless each of `labels` is a finding label or in `extra_labels`."""
        valid_labels = [*self.finding_labels, *extra_labels]
        for label in labels:
            if label not in valid_labels:
                suggestion = format_suggestion(label, valid_labels)
                raise SettingsError(f"{message_prefix} '{label}', which no model knows; {suggestion}")


def create_threshold_segmenter() -> Model[SegmentCard]:
    """Return the built-in segmenter that needs no network. Its `path` is nominal, and marks it as a starter."""
    card = SegmentCard(architecture="blue-channel threshold", labels=("plant",), long_side_px=320)
    sha256 = hashlib.sha256(card.architecture.encode()).hexdigest()
    return Model(STARTER_MODELS_DIRECTORY / "threshold", sha256, card, ThresholdSession())


def load_models(
    directory: Path | None = None,
    disabled_tasks: Collection[Task] = (),
    threads: int | None = None,
    provider: Provider = "cpu",
) -> ModelSet:
    """Disabling `segment` selects the threshold segmenter."""
    user_models = load_model_directory(directory, threads, provider) if directory else {}

    def select_model(task: Task) -> Model[Any]:
        return user_models.get(task) or load_model(STARTER_MODELS_DIRECTORY / f"{task}.onnx", threads, provider)

    return ModelSet(
        segment=create_threshold_segmenter() if "segment" in disabled_tasks else select_model("segment"),
        classify=None if "classify" in disabled_tasks else select_model("classify"),
        detect=None if "detect" in disabled_tasks else select_model("detect"),
    )


def load_model_directory(
    directory: Path, threads: int | None = None, provider: Provider = "cpu"
) -> dict[Task, Model[Any]]:
    if not directory.is_dir():
        raise SettingsError(f"{directory}: expected a directory of .onnx files, but there is no such directory")
    models_by_task: dict[Task, Model[Any]] = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() != ".onnx" or path.name.startswith("."):
            continue
        model = load_model(path, threads, provider)
        task = model.card.task
        if task in models_by_task:
            first_name = models_by_task[task].path.name
            raise SettingsError(f"{directory}: {first_name} and {path.name} both have the task '{task}'; keep one")
        models_by_task[task] = model
    return models_by_task
