"""`leafwatch train`: from a directory of labeled images to a verified ONNX file and its report."""

import hashlib
import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leafwatch.errors import SettingsError
from leafwatch.inference.model import Model, load_model
from leafwatch.inference.model_set import load_model_directory
from leafwatch.model_card import Card, ClassifyCard, Score, SegmentCard, TrainingSet
from leafwatch_train.classical.pipeline import fit_classical_model
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.examples import Example, cache_examples, subsample_evenly
from leafwatch_train.data.sample import SPLITS, Split
from leafwatch_train.data.split import SplitDataset, split_dataset
from leafwatch_train.engine.hardware import create_accelerator
from leafwatch_train.engine.spec import RunOptions
from leafwatch_train.export.onnx_export import export_network, rewrite_card
from leafwatch_train.metrics.evaluation import Evaluation
from leafwatch_train.networks.backbone import get_architecture
from leafwatch_train.networks.classifiers import FusedResNet
from leafwatch_train.networks.layers import Network
from leafwatch_train.recipes.registry import Recipe, choose_recipe
from leafwatch_train.reporting.page import ReportData, render_report
from leafwatch_train.tasks.registry import TASKS
from leafwatch_train.workflows.evaluate import list_lost_labels
from leafwatch_train.workflows.fitting import FittedNetwork, RecipeFitter
from leafwatch_train.workflows.model_lookup import load_deployed_model, load_segmenter
from leafwatch_train.workflows.quantization import quantize_if_faster
from leafwatch_train.workflows.split_file import write_split_file

MAX_PROBE_COUNT = 40
MIN_FITTING_TIME_FRACTION = 0.25  # of the time limit, however long data loading took
FEATURE_SELECTION_TIME_FRACTION = 0.25  # of the time limit, and in addition to it
HELD_OUT_DESCRIPTIONS: dict[Split, str] = {
    "val": "photos in val, which also chose the epoch and thresholds",
    "test": "photos in test",
}

ExamplesBySplit = Mapping[Split, Sequence[Example]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingResult:
    model_path: Path
    report_path: Path
    card: Card
    lost_labels: Sequence[str]  # labels of the `--from` model that the new model lacks
    elapsed_minutes: float


def train_model(config: TrainingConfig, dataset: SplitDataset | None = None) -> TrainingResult | None:
    """Under torchrun every process trains, but only the main one writes the files. The others return None."""
    started_s = time.monotonic()
    is_main_process = create_accelerator().is_main_process
    task = TASKS[config.task]
    model_path = config.output_directory / f"{config.task}.onnx"
    _reject_conflicting_model(config, model_path)
    initial_model = _load_initial_model(config)
    recipe = _select_recipe(config, initial_model)
    dataset = dataset or load_dataset(config)
    split_sizes = ", ".join(f"{len(dataset.samples_by_split[split])} {split}" for split in SPLITS)
    log.info("%s images (%s); labels: %s", split_sizes, dataset.split_note, ", ".join(dataset.labels))
    lost_labels = list_lost_labels(initial_model.card.labels, dataset.labels) if initial_model else []
    if lost_labels:
        log.warning("these labels of the --from model will be lost, as no image has them: %s", ", ".join(lost_labels))
    segmenter = load_segmenter(config.output_directory)
    card = task.create_card(recipe, config, dataset, segmenter)

    # The directory is hidden, so that a station that watches output_directory never loads an incomplete model.
    work_directory = config.output_directory / f".{config.task}-training"
    work_directory.mkdir(parents=True, exist_ok=True)
    examples = {split: _prepare_split(card, dataset, split, segmenter, work_directory) for split in SPLITS}
    time_limit_s = _compute_time_limit_s(config, recipe, dataset)
    fitted = None
    if recipe.network_factory:
        checkpoint_path = work_directory / f"{_compute_run_key(config, dataset, examples['train'], initial_model)}.pt"
        remaining_s = max(MIN_FITTING_TIME_FRACTION * time_limit_s, time_limit_s - (time.monotonic() - started_s))
        run_options = RunOptions(checkpoint_path, config.seed, remaining_s)
        fitted = RecipeFitter(config, recipe, card, examples, run_options).fit_recipe(initial_model)
    if not is_main_process:
        return None
    network = fitted.network if fitted else None
    history = fitted.history if fitted else None
    if history and history.hit_time_limit:
        log.warning("training stopped at the time limit of %.1f minutes; raise it with --minutes", time_limit_s / 60)

    card = _add_provenance(card, config, fitted)
    draft_path = work_directory / "model.onnx"
    card, export_note = _write_model(config, recipe, card, network, examples, time_limit_s, draft_path)
    log.info("the exported file %s", export_note)
    evaluations = _evaluate_held_out_splits(load_model(draft_path), examples)
    card = _add_scores(card, dataset, evaluations)
    rewrite_card(draft_path, card)

    elapsed_minutes = (time.monotonic() - started_s) / 60
    model = load_model(draft_path, threads=1)
    report = render_report(
        ReportData(model, network, dataset, examples, evaluations, history, export_note, lost_labels, elapsed_minutes)
    )
    if model_path.exists():  # it may be the only copy of the deployed model
        shutil.copyfile(model_path, model_path.with_suffix(".previous"))
    draft_path.replace(model_path)
    report_path = model_path.with_suffix(".html")
    report_path.write_text(report, encoding="utf-8")
    write_split_file(model_path, dataset)
    shutil.rmtree(work_directory)
    return TrainingResult(model_path, report_path, card, lost_labels, elapsed_minutes)


def load_dataset(config: TrainingConfig) -> SplitDataset:
    return split_dataset(AnnotatedDataset.from_directory(config.task, config.data_directory), config.seed)


def _reject_conflicting_model(config: TrainingConfig, model_path: Path) -> None:
    if not config.output_directory.is_dir():
        return
    existing_model = load_model_directory(config.output_directory).get(config.task)
    if existing_model and existing_model.path != model_path:
        raise SettingsError(
            f"{existing_model.path} also has the task '{config.task}', and a directory holds one model per task; "
            "move it out of --out"
        )


def _load_initial_model(config: TrainingConfig) -> Model[Any] | None:
    if not config.start_from:
        return None
    if config.backbone:
        raise SettingsError("--backbone cannot be combined with --from, whose model determines the backbone")
    return load_deployed_model(config.start_from, config.task, "--from")


def _select_recipe(config: TrainingConfig, initial_model: Model[Card] | None) -> Recipe:
    recipe = choose_recipe(config.task, config.recipe, initial_model.card if initial_model else None)
    if config.backbone and not recipe.backbone:
        raise SettingsError(f"--backbone does not apply to recipe {recipe.name}, which uses no pretrained weights")
    return recipe


def _prepare_split(
    card: Card, dataset: SplitDataset, split: Split, segmenter: Model[SegmentCard], cache_directory: Path
) -> list[Example]:
    task = TASKS[card.task]
    if split == "train":
        card = task.adapt_card_for_augmentation(card)
    examples = task.prepare_examples(card, dataset.samples_by_split[split], segmenter, f"reading {split}")
    return cache_examples(examples, cache_directory, keep_foliage=split != "train")


def _compute_time_limit_s(config: TrainingConfig, recipe: Recipe, dataset: SplitDataset) -> float:
    if config.time_limit_minutes:
        return 60 * config.time_limit_minutes
    return TASKS[config.task].compute_time_limit_s(recipe, len(dataset.samples_by_split["train"])) * max(
        1, config.effort
    )


def _compute_run_key(
    config: TrainingConfig, dataset: SplitDataset, train_examples: Sequence[Example], initial_model: Model[Card] | None
) -> str:
    """Return the checkpoint's name, so that only a run with the same images, labels and options resumes from it."""
    initial_digest = initial_model.sha256 if initial_model else None
    digest = hashlib.sha256(repr((config.recipe, config.backbone, config.effort, config.seed, initial_digest)).encode())
    for example in train_examples:
        digest.update(repr((dataset.digests[example.image_path], example.label, example.labeled_boxes)).encode())
        if example.maps is not None:
            digest.update(example.maps.tobytes())
    return digest.hexdigest()[:16]


def _add_provenance(card: Card, config: TrainingConfig, fitted: FittedNetwork | None) -> Card:
    dataset_name = config.data_directory.resolve().name
    training_data = [TrainingSet(name=dataset_name, credit="as supplied", licence="not recorded", use="all labels")]
    backbone_name = None
    if fitted:
        training_data += fitted.pretraining_data
        backbone = getattr(fitted.network, "backbone", None)
        backbone_name = get_architecture(backbone) if backbone else None
    return card.model_copy(update={"backbone": backbone_name, "training_data": tuple(dict.fromkeys(training_data))})


def _write_model(
    config: TrainingConfig,
    recipe: Recipe,
    card: Card,
    network: Network | None,
    examples: ExamplesBySplit,
    time_limit_s: float,
    path: Path,
) -> tuple[Card, str]:
    """Calibrate and export the model. Return its card, and a note that continues "the exported file"."""
    if recipe.is_classical:
        assert isinstance(card, ClassifyCard)
        assert network is None or isinstance(network, FusedResNet)
        selection_limit_s = FEATURE_SELECTION_TIME_FRACTION * time_limit_s
        card, agreement_note = fit_classical_model(config, recipe, card, network, examples, selection_limit_s, path)
        rewrite_card(path, card)
        return card, agreement_note
    assert network is not None
    card = TASKS[config.task].calibrate_network(network, card, examples["train"], examples["val"])
    probes = (example.image for example in subsample_evenly(examples["val"], MAX_PROBE_COUNT))
    export_network(network, card, probes, path)
    int8_note = quantize_if_faster(path, examples["train"], examples["val"]) if config.allow_int8 else "not tried"
    return card, f"in INT8 was {int8_note}"


def _evaluate_held_out_splits(model: Model[Any], examples: ExamplesBySplit) -> dict[Split, Evaluation]:
    task = TASKS[model.card.task]
    return {
        split: task.evaluate_model(model, examples[split])
        for split in HELD_OUT_DESCRIPTIONS
        if task.can_evaluate(examples[split])
    }


def _add_scores(card: Card, dataset: SplitDataset, evaluations: Mapping[Split, Evaluation]) -> Card:
    scores = []
    for split, evaluation in evaluations.items():
        description = f"{len(dataset.samples_by_split[split])} {HELD_OUT_DESCRIPTIONS[split]}"
        for metric, value in evaluation.compute_metrics().items():
            scores.append(Score(measure=metric, value=round(value, 3), data=description, symptoms="real"))
    tested_labels = card.labels
    if TASKS[card.task].has_named_labels:
        held_out = {
            label for split in evaluations for sample in dataset.samples_by_split[split] for label in sample.labels
        }
        tested_labels = tuple(label for label in card.labels if label in held_out)
    return card.model_copy(update={"scores": tuple(scores), "tested_on_real": tested_labels})
