"""Renders a training run's HTML report. Each task has a template that extends `report.html`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import nn

from leafwatch.inference.model import Model
from leafwatch_train.data.examples import Example, subsample_evenly
from leafwatch_train.data.sample import Split
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.engine.loop import TrainingHistory
from leafwatch_train.metrics.classification import ClassificationEvaluation
from leafwatch_train.metrics.detection import DetectionEvaluation
from leafwatch_train.metrics.evaluation import Evaluation
from leafwatch_train.metrics.latency import measure_latencies_ms
from leafwatch_train.reporting.charts import render_line_chart
from leafwatch_train.reporting.heatmaps import compute_heatmap
from leafwatch_train.reporting.images import draw_boxes, draw_heatmap, draw_outlines, encode_data_url
from leafwatch_train.tasks.registry import TASKS

MAX_ERROR_IMAGE_COUNT = 12
MAX_SAMPLE_IMAGE_COUNT = 6
MAX_LISTED_LEAK_COUNT = 50


@dataclass(frozen=True)
class ReportData:
    model: Model[Any]  # loaded with one thread, for the latency measurement
    network: nn.Module | None  # None for hand-crafted features
    dataset: SplitDataset
    examples: Mapping[Split, Sequence[Example]]
    evaluations: Mapping[Split, Evaluation]
    history: TrainingHistory | None
    export_note: str
    lost_labels: Sequence[str]  # of the `--from` model, which the new model does not have
    elapsed_minutes: float


@dataclass(frozen=True)
class _GalleryItem:
    file_name: str
    caption: str
    overlay_url: str
    heatmap_url: str


def render_report(data: ReportData) -> str:
    card = data.model.card
    task = TASKS[card.task]
    split: Split = "test" if "test" in data.evaluations else "val"
    evaluation = data.evaluations[split]
    error_gallery, sample_gallery = _create_galleries(data, split)
    label_counts = {
        name: Counter(label for sample in samples for label in sample.labels)
        for name, samples in data.dataset.samples_by_split.items()
    }
    leaks = [
        (_format_path(first, data.dataset), _format_path(second, data.dataset))
        for first, second in data.dataset.leaks[:MAX_LISTED_LEAK_COUNT]
    ]
    (latency_ms,) = measure_latencies_ms([data.model], task.create_camera_input(card, data.examples[split][0].image))

    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    return environment.get_template(f"{task.name}.html").render(
        data=data,
        card=card,
        dataset=data.dataset,
        split=split,
        evaluation=evaluation,
        label_descriptions=task.describe_labels(card),
        label_counts=label_counts,
        training_curves=_render_training_curves(data.history, task.primary_metric) if data.history else None,
        error_gallery=error_gallery,
        sample_gallery=sample_gallery,
        leaks=leaks,
        size_mb=data.model.path.stat().st_size / 1e6,
        latency_ms=latency_ms,
        count_confusions=_count_confusions,
        render_precision_recall_curves=_render_precision_recall_curves,
    )


def _create_galleries(data: ReportData, split: Split) -> tuple[list[_GalleryItem], list[_GalleryItem]]:
    """Return the images with the largest errors, and an even sample of the other images."""
    evaluation = data.evaluations[split]
    examples = data.examples[split]
    errors = evaluation.list_errors()

    def create_item(index: int) -> _GalleryItem:
        example = examples[index]
        overlay = example.image
        if isinstance(evaluation, DetectionEvaluation):
            overlay = draw_boxes(example, evaluation.list_reported_defects(index))
        elif example.maps is not None:
            overlay = draw_outlines(example, data.model)
        heatmap = compute_heatmap(example.image, data.model, data.network)
        return _GalleryItem(
            file_name=_format_path(example.image_path, data.dataset),
            caption=errors[index].description,
            overlay_url=encode_data_url(overlay),
            heatmap_url=encode_data_url(draw_heatmap(example.image, heatmap)),
        )

    by_severity = sorted(range(len(examples)), key=lambda index: -errors[index].severity)
    error_indices = [index for index in by_severity[:MAX_ERROR_IMAGE_COUNT] if errors[index].severity]
    other_indices = [index for index in range(len(examples)) if index not in error_indices]
    sample_indices = subsample_evenly(other_indices, MAX_SAMPLE_IMAGE_COUNT)
    return [create_item(index) for index in error_indices], [create_item(index) for index in sample_indices]


def _format_path(image_path: Path, dataset: SplitDataset) -> str:
    """Replaces the bytes of a file name that are not valid UTF-8."""
    return str(image_path.relative_to(dataset.root)).encode(errors="replace").decode()


def _count_confusions(evaluation: ClassificationEvaluation) -> Mapping[tuple[str, str], int]:
    return Counter(zip(evaluation.expected, evaluation.predicted, strict=True))


def _render_training_curves(history: TrainingHistory, metric_name: str) -> tuple[str, str]:
    epochs = range(1, len(history.epochs) + 1)
    _, losses, val_scores = zip(*history.epochs, strict=True)
    best_index = history.best_epoch - 1
    return (
        render_line_chart(epochs, losses, "epoch", "training loss", best_index),
        render_line_chart(epochs, val_scores, "epoch", f"{metric_name} on val", best_index),
    )


def _render_precision_recall_curves(evaluation: DetectionEvaluation) -> dict[str, str]:
    """Return one chart for each label, at IoU 0.5."""
    recalls = np.linspace(0, 1, evaluation.precision_curves.shape[1]).tolist()
    return {
        label: render_line_chart(recalls, precisions.tolist(), "recall", "precision", has_unit_range=True)
        for label, precisions in zip(evaluation.box_counts, evaluation.precision_curves[0].T, strict=True)
    }
