"""`leafwatch train compare`: trains several recipes on one split, and tabulates their scores, latency and size."""

import csv
import hashlib
import json
import logging
import re
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path

from leafwatch.errors import InputError, LeafwatchError
from leafwatch.geometry import Image
from leafwatch.inference.model import load_model
from leafwatch.model_card import Task
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.metrics.latency import measure_latencies_ms
from leafwatch_train.recipes.registry import choose_recipe, list_recipes
from leafwatch_train.reporting.charts import plot_trade_off
from leafwatch_train.tasks.registry import TASKS
from leafwatch_train.workflows.train import load_dataset, train_model

CSV_COLUMNS = ("recipe", "val", "test", "ms", "megabytes", "minutes", "folder")
CACHE_FILE_NAME = ".compared.json"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ComparisonRow:
    """The fields before `error` are the `CSV_COLUMNS`, in order."""

    recipe: str
    val_score: float | None = None
    test_score: float | None = None
    latency_ms: float | None = None
    size_mb: float | None = None
    training_minutes: float | None = None
    directory_name: str = ""
    error: str = ""


def infer_task(data_directory: Path) -> Task:
    """Return the first task of `TASKS` for which the directory has labels."""
    error_messages = []
    for task in TASKS:
        try:
            AnnotatedDataset.from_directory(task, data_directory)
        except InputError as error:
            error_messages.append(str(error))
        else:
            return task
    raise InputError("\n".join(dict.fromkeys(error_messages)))


def compare_recipes(config: TrainingConfig, recipe_specs: Sequence[str]) -> list[ComparisonRow]:
    """Write `compare.csv` and `compare.png`. A failed recipe does not stop the others, and results are cached."""
    recipes = [choose_recipe(config.task, spec, None) for spec in recipe_specs] or list_recipes(config.task)
    dataset = load_dataset(config)
    rows = []
    for spec, recipe in {recipe.spec: recipe for recipe in recipes}.items():
        log.info("recipe %s", spec)
        recipe_config = replace(
            config,
            recipe=spec,
            backbone=config.backbone if recipe.name == "genetic-svm" else None,
            output_directory=config.output_directory / re.sub(r"\W+", "-", spec),
        )
        try:
            rows.append(_train_recipe(recipe_config, dataset))
        except LeafwatchError as error:
            log.error("%s: %s", spec, error)
            rows.append(ComparisonRow(spec, error=str(error).partition("\n")[0]))
    image = dataset.samples_by_split["val"][0].load_image()
    rows = [row if row.error else _add_latency(row, config, image) for row in rows]
    config.output_directory.mkdir(parents=True, exist_ok=True)
    _write_table(rows, config.output_directory / "compare.csv")
    _write_plot(rows, config, has_test_split=bool(dataset.samples_by_split["test"]))
    return rows


def _train_recipe(config: TrainingConfig, dataset: SplitDataset) -> ComparisonRow:
    task = TASKS[config.task]
    cache_key = _compute_cache_key(config, dataset)
    cache_path = config.output_directory / CACHE_FILE_NAME
    # The key covers class labels and boxes, but would not reveal a changed mask.
    if task.has_named_labels and cache_path.exists() and (config.output_directory / f"{config.task}.onnx").exists():
        cached = json.loads(cache_path.read_bytes())
        if cached["key"] == cache_key:
            return ComparisonRow(**cached["row"])
    result = train_model(config, dataset)
    assert result
    scores = (score.value for score in result.card.scores if score.measure == task.primary_metric)
    row = ComparisonRow(
        str(config.recipe),
        val_score=next(scores, None),
        test_score=next(scores, None),
        size_mb=round(result.model_path.stat().st_size / 1e6, 2),
        training_minutes=round(result.elapsed_minutes, 1),
        directory_name=config.output_directory.name,
    )
    cache_path.write_text(json.dumps({"key": cache_key, "row": asdict(row)}), encoding="utf-8")
    return row


def _compute_cache_key(config: TrainingConfig, dataset: SplitDataset) -> str:
    annotations = [
        (split, dataset.digests[sample.image_path], sample.label, sample.labeled_boxes)
        for split, samples in dataset.samples_by_split.items()
        for sample in samples
    ]
    return hashlib.sha256(repr((config, annotations)).encode()).hexdigest()


def _add_latency(row: ComparisonRow, config: TrainingConfig, image: Image) -> ComparisonRow:
    model = load_model(config.output_directory / row.directory_name / f"{config.task}.onnx", threads=1)
    (latency_ms,) = measure_latencies_ms([model], TASKS[config.task].create_camera_input(model.card, image))
    return replace(row, latency_ms=round(latency_ms, 1))


def _write_table(rows: Sequence[ComparisonRow], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(CSV_COLUMNS)
        writer.writerows(astuple(row)[: len(CSV_COLUMNS)] for row in rows)


def _write_plot(rows: Sequence[ComparisonRow], config: TrainingConfig, has_test_split: bool) -> None:
    points = []
    for row in rows:
        score = row.test_score if has_test_split else row.val_score
        if score is not None:
            points.append((row.recipe, score, row.latency_ms or 0, row.size_mb or 0))
    axis_label = f"{TASKS[config.task].primary_metric} on {'test' if has_test_split else 'val'}"
    plot_trade_off(points, axis_label).savefig(config.output_directory / "compare.png", dpi=130)
