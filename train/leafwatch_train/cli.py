"""`leafwatch train` and `leafwatch eval`. The training libraries are imported only when a command runs."""

import json
import logging
import os
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leafwatch.errors import SettingsError, require_extra
from leafwatch_train.config import TrainingConfig

if TYPE_CHECKING:
    from leafwatch.model_card import Task

app = typer.Typer(no_args_is_help=True, add_completion=False, help="Train models on labelled images.")

DataArgument = Annotated[
    Path, typer.Argument(metavar="DATA", exists=True, file_okay=False, help="A directory of labelled images.")
]
OutputOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", file_okay=False, help="Directory for the model and its report.")
]
EffortOption = Annotated[float, typer.Option(min=0.0001, max=1000, help="Multiplies the number of training steps.")]
HealthyOption = Annotated[
    str | None, typer.Option("--healthy", metavar="LABEL", help="The label that means healthy. Default: by name.")
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Random seed of the split and of training.")]

COMPARISON_DESCRIPTIONS = {
    "better": "clearly better than the model in use",
    "worse": "clearly worse",
    "lost": "no longer reported after a swap",
}


class TaskName(StrEnum):
    SEGMENT = "segment"
    CLASSIFY = "classify"
    DETECT = "detect"


class FindingKindName(StrEnum):
    DEFICIENCY = "deficiency"
    DISEASE = "disease"


TASKS_BY_OPTION = {"--kind": {TaskName.CLASSIFY}, "--healthy": {TaskName.CLASSIFY, TaskName.DETECT}}


@app.command("segment", help="Train a plant segmenter on masks or polygons.")
@app.command("detect", help="Train a defect detector on Pascal VOC, YOLO or COCO boxes.")
@app.command("classify", help="Train a classifier of a plant's condition on one directory of images for each label.")
def train_task(
    context: typer.Context,
    data_directory: DataArgument,
    output_directory: OutputOption,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as shufflenet, or colour-forest:classifier=svm.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME|DIR", help="Pretrained weights, by timm's name or from a directory.")
    ] = None,
    start_from: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this file, models directory, or 'starter'."),
    ] = None,
    healthy_label: HealthyOption = None,
    finding_kind: Annotated[
        FindingKindName | None,
        typer.Option("--kind", help="For classify: the kind of all other labels. Default: by name."),
    ] = None,
    effort: EffortOption = 1.0,
    time_limit_minutes: Annotated[
        float | None, typer.Option("--minutes", min=0.01, help="Time limit. Default: at most 25.")
    ] = None,
    seed: SeedOption = 0,
    allow_int8: Annotated[
        bool, typer.Option("--int8/--no-int8", help="Keep an INT8 file if it is faster and as accurate.")
    ] = True,
) -> None:
    task = TaskName(str(context.info_name))
    for option_name, value in (("--kind", finding_kind), ("--healthy", healthy_label)):
        if value and task not in TASKS_BY_OPTION[option_name]:
            raise SettingsError(f"{option_name} does not apply to `train {task}`")
    if os.environ.get("RANK", "0") != "0":  # under torchrun, only the main process logs progress
        logging.disable(logging.WARNING)
    with require_extra("train"):
        from leafwatch_train.tasks.registry import TASKS
        from leafwatch_train.workflows.train import train_model

    config = TrainingConfig(
        task.value,
        data_directory,
        output_directory,
        recipe=recipe,
        backbone=backbone,
        start_from=start_from,
        healthy_label=healthy_label,
        finding_kind=finding_kind.value if finding_kind else None,
        effort=effort,
        time_limit_minutes=time_limit_minutes,
        seed=seed,
        allow_int8=allow_int8,
    )
    result = train_model(config)
    if result is None:
        return
    for score in result.card.scores:
        typer.echo(f"{score.measure} {score.value:.3f} ({score.data})")
    for label, description in TASKS[config.task].describe_labels(result.card).items():
        typer.echo(f"{label}: {description}")
    if result.lost_labels:
        typer.echo(f"lost labels: {', '.join(result.lost_labels)}")
    typer.echo(f"model: {result.model_path}\nreport: {result.report_path}")


@app.command("compare")
def run_comparison(
    data_directory: DataArgument,
    output_directory: OutputOption,
    recipe_specs: Annotated[
        list[str] | None,
        typer.Option("--recipe", metavar="NAME", help="May be repeated. Default: all recipes of the task."),
    ] = None,
    task: Annotated[TaskName | None, typer.Option(help="Default: by the labels in DATA.")] = None,
    backbone: Annotated[str | None, typer.Option(metavar="NAME|DIR", help="For genetic-svm.")] = None,
    healthy_label: HealthyOption = None,
    effort: EffortOption = 1.0,
    time_limit_minutes: Annotated[
        float | None, typer.Option("--minutes", min=0.01, help="Time limit of each recipe.")
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Train several recipes on one split, and compare their scores, latency and file size."""
    with require_extra("train"):
        from leafwatch_train.tasks.registry import TASKS
        from leafwatch_train.workflows.compare import compare_recipes, infer_task

    config = TrainingConfig(
        task.value if task else infer_task(data_directory),
        data_directory,
        output_directory,
        backbone=backbone,
        healthy_label=healthy_label,
        effort=effort,
        time_limit_minutes=time_limit_minutes,
        seed=seed,
    )
    rows = compare_recipes(config, recipe_specs or [])
    typer.echo(f"| Recipe | {TASKS[config.task].primary_metric} on val | on test | ms | MB | Minutes |")
    typer.echo("|---|--:|--:|--:|--:|--:|")
    for row in rows:
        values = [row.val_score, row.test_score, row.latency_ms, row.size_mb, row.training_minutes]
        cells = [row.error] if row.error else ["" if value is None else str(value) for value in values]
        typer.echo(f"| {row.recipe} | {' | '.join(cells)} |")
    typer.echo(f"table: {output_directory / 'compare.csv'}\nplot: {output_directory / 'compare.png'}")
    raise typer.Exit(1 if any(row.error for row in rows) else 0)


@app.command("starters")
def train_starters(
    data_directory: Annotated[
        Path, typer.Argument(metavar="DATA", exists=True, file_okay=False, help="The directory of public datasets.")
    ],
    output_directory: OutputOption,
    tasks: Annotated[list[TaskName] | None, typer.Option("--task", help="Only this model. May be repeated.")] = None,
    recipe: Annotated[str | None, typer.Option(metavar="NAME", help="For the detector, such as ebg-yolov5s.")] = None,
    excluded_sources: Annotated[
        list[str] | None,
        typer.Option("--without", metavar="SOURCE", help="Exclude this source, such as cups. May be repeated."),
    ] = None,
    effort: EffortOption = 1.0,
) -> None:
    """Train the starter models on the public datasets. A rerun resumes from the last checkpoint."""
    with require_extra("train"):
        from leafwatch_train.starters.build import build_starters

    task_names: list[Task] = [task.value for task in tasks or TaskName]
    for card in build_starters(task_names, data_directory, output_directory, effort, recipe, excluded_sources or []):
        for score in card.scores:
            typer.echo(f"{card.task}: {score.measure} {score.value:.3f} ({score.data})")


def evaluate(
    model_source: Annotated[
        Path, typer.Argument(metavar="MODEL", exists=True, help="An ONNX file, or an output directory of `train`.")
    ],
    data_directory: DataArgument,
    baseline_source: Annotated[
        Path | None,
        typer.Option("--against", metavar="MODEL", help="Compare with this file, models directory, or 'starter'."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score a model on DATA's test split, or on all of DATA if it is not split."""
    with require_extra("train"):
        from leafwatch_train.workflows.evaluate import evaluate_model

    results = evaluate_model(model_source, data_directory, baseline_source)
    if as_json:
        typer.echo(json.dumps(results))
        return
    _print_scores(results)
    if baseline_source:
        _print_scores(results["against"])
        for key, description in COMPARISON_DESCRIPTIONS.items():
            typer.echo(f"{description}: {', '.join(results['comparison'][key]) or 'no label'}")


def _print_scores(results: dict[str, Any]) -> None:
    typer.echo(f"{results['model']} on {results['photos']} images ({results['part']})")
    typer.echo(", ".join(f"{metric} {value:.3f}" for metric, value in results.items() if isinstance(value, float)))
    for label, row in results["labels"].items():
        interval = f"95% interval {row['low']:.2f} to {row['high']:.2f}"
        typer.echo(f"  {label}: {row['score']:.3f}, {interval}, of {row['count']}")
