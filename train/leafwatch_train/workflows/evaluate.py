"""`leafwatch eval`: scores an exported model on labeled images."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from leafwatch.errors import InputError, SettingsError
from leafwatch.inference.model import Model, load_model
from leafwatch.inference.model_set import load_model_directory
from leafwatch.model_card import Card
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.sample import Sample
from leafwatch_train.data.split import compute_file_digest
from leafwatch_train.tasks.registry import TASKS
from leafwatch_train.workflows.model_lookup import load_deployed_model, load_segmenter
from leafwatch_train.workflows.split_file import read_train_digests

log = logging.getLogger(__name__)


def evaluate_model(model_source: Path, data_directory: Path, baseline_source: Path | None = None) -> dict[str, Any]:
    """Return the object that `--json` prints. `baseline_source` is a file, a models directory or the word `starter`."""
    model, dataset = _load_model_and_dataset(model_source, data_directory)
    split, samples = _select_samples(dataset)
    if TASKS[model.card.task].has_named_labels:
        _require_common_labels(samples, model.card, data_directory)
    results = _score_model(model, samples, split, model.path.parent)
    if baseline_source:
        baseline = load_deployed_model(baseline_source, model.card.task, "--against")
        models_directory = baseline_source if baseline_source.is_dir() else baseline.path.parent
        results["against"] = _score_model(baseline, samples, split, models_directory)
        results["comparison"] = _compare_label_scores(results["labels"], results["against"]["labels"])
        results["comparison"]["lost"] = list_lost_labels(baseline.card.labels, model.card.labels)
    return results


def list_lost_labels(old_labels: Sequence[str], new_labels: Sequence[str]) -> list[str]:
    """Return the old labels that are not among the new ones, ignoring case."""
    kept_labels = {label.casefold() for label in new_labels}
    return [label for label in old_labels if label.casefold() not in kept_labels]


def _load_model_and_dataset(model_source: Path, data_directory: Path) -> tuple[Model[Any], AnnotatedDataset]:
    """If `model_source` is a directory, select the model for whose task the dataset has labels."""
    models = list(load_model_directory(model_source).values()) if model_source.is_dir() else [load_model(model_source)]
    if not models:
        raise SettingsError(f"{model_source}: no .onnx file in this directory")
    matches = []
    error_messages = []
    for model in models:
        try:
            matches.append((model, AnnotatedDataset.from_directory(model.card.task, data_directory)))
        except InputError as error:
            error_messages.append(str(error))
    if len(matches) > 1:
        paths = " and ".join(str(model.path) for model, _ in matches)
        raise SettingsError(f"{data_directory} has labels for {paths}; pass one of these files as MODEL")
    if not matches:
        raise InputError("\n".join(dict.fromkeys(error_messages)))
    return matches[0]


def _select_samples(dataset: AnnotatedDataset) -> tuple[str, Sequence[Sample]]:
    """Return the name and the samples of the first split that exists: `test`, `val` or `all`."""
    test_samples = dataset.list_samples("test")
    if test_samples:
        return "test", test_samples
    val_samples = dataset.list_samples("val")
    if val_samples:
        log.warning("%s has no `test` split; scoring `val`, which training may have used for selection", dataset.root)
        return "val", val_samples
    return "all", dataset.samples


def _require_common_labels(samples: Sequence[Sample], card: Card, data_directory: Path) -> None:
    dataset_labels = sorted({label for sample in samples for label in sample.labels})
    if not dataset_labels:
        raise InputError(f"{data_directory}: none of the images to score has a box, so precision is undefined")
    unknown_labels = list_lost_labels(dataset_labels, card.labels)
    if unknown_labels == dataset_labels:
        raise InputError(
            f"{data_directory}: its labels are {', '.join(dataset_labels)}, "
            f"but the model's are {', '.join(card.labels)}"
        )
    if unknown_labels:
        log.warning("the model does not have the labels %s, which lowers its score", ", ".join(unknown_labels))


def _score_model(model: Model[Any], samples: Sequence[Sample], split: str, models_directory: Path) -> dict[str, Any]:
    task = TASKS[model.card.task]
    spelling = {label.casefold(): label for label in model.card.labels}
    samples = [sample.with_label_spelling(spelling) for sample in samples]
    training_image_count = _count_training_images(model.path, samples)
    segmenter = load_segmenter(models_directory)
    examples = task.prepare_examples(model.card, samples, segmenter, "scoring")
    evaluation = task.evaluate_model(model, examples, segmenter)
    label_scores = {}
    for label_score in evaluation.compute_label_scores():
        fields = asdict(label_score)
        label_scores[fields.pop("label")] = fields
    return {
        "model": str(model.path),
        "task": model.card.task,
        "part": split,
        "photos": len(samples),
        **evaluation.compute_metrics(),
        "seen_in_training": training_image_count,
        "labels": label_scores,
    }


def _count_training_images(model_path: Path, samples: Sequence[Sample]) -> int | None:
    """Return how many of `samples` the model was trained on, or None if it has no split file."""
    train_digests = read_train_digests(model_path)
    if train_digests is None:
        return None
    count = sum(compute_file_digest(sample.image_path) in train_digests for sample in samples)
    if count:
        log.warning("%s was trained on %d of these %d images; its score is optimistic", model_path, count, len(samples))
    return count


def _compare_label_scores(scores: Mapping[str, Any], baseline_scores: Mapping[str, Any]) -> dict[str, list[str]]:
    """A label is better or worse only if the two 95% intervals do not overlap."""
    baseline_by_label = {label.casefold(): score for label, score in baseline_scores.items()}
    comparison: dict[str, list[str]] = {"better": [], "worse": []}
    for label, score in scores.items():
        baseline_score = baseline_by_label.get(label.casefold())
        if baseline_score is None:
            continue
        if score["low"] > baseline_score["high"]:
            comparison["better"].append(label)
        elif score["high"] < baseline_score["low"]:
            comparison["worse"].append(label)
    return comparison
