"""Resolves the models that a station would use with a models directory."""

from pathlib import Path
from typing import Any

from leafwatch.errors import SettingsError
from leafwatch.inference.model import Model, load_model
from leafwatch.inference.model_set import STARTER_MODELS_DIRECTORY, load_model_directory
from leafwatch.model_card import SegmentCard, Task


def load_deployed_model(source: Path, task: Task, option_name: str) -> Model[Any]:
    """Load a file, the word `starter`, or a models directory, in which a missing task falls back to the starter."""
    starter_path = STARTER_MODELS_DIRECTORY / f"{task}.onnx"
    if source.is_dir():
        return load_model_directory(source).get(task) or load_model(starter_path)
    model = load_model(starter_path if source == Path("starter") else source)
    if model.card.task != task:
        raise SettingsError(f"{option_name} {source}: the model's task is {model.card.task}, expected {task}")
    return model


def load_segmenter(models_directory: Path) -> Model[SegmentCard]:
    """Load the directory's `segment.onnx`, or the starter if there is none."""
    path = models_directory / "segment.onnx"
    return load_model(path if path.is_file() else STARTER_MODELS_DIRECTORY / path.name, threads=1)
