"""`leafwatch train starters`: trains, exports and scores the starter models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from leafwatch.errors import SettingsError, format_suggestion
from leafwatch.inference.model import Model, load_model
from leafwatch.inference.model_set import load_models
from leafwatch.inspector import Inspector
from leafwatch.model_card import Card, Task
from leafwatch.settings.schema import Settings
from leafwatch_train.engine.hardware import create_accelerator
from leafwatch_train.export.onnx_export import export_network, rewrite_card
from leafwatch_train.recipes.registry import EBG_DUAL, choose_recipe
from leafwatch_train.reporting.card_page import render_card_page
from leafwatch_train.starters.calibration import measure_min_widths
from leafwatch_train.starters.card_scores import CardScorer
from leafwatch_train.starters.definitions import Starter, TrainedStarter, define_starters
from leafwatch_train.starters.stages import TrainingStages
from leafwatch_train.synthesis import sources
from leafwatch_train.synthesis.catalog import CatalogReader
from leafwatch_train.synthesis.sam import SAM_MODEL


def build_starters(
    tasks: Sequence[Task],
    data_directory: Path,
    output_directory: Path,
    effort: float,
    recipe_spec: str | None = None,
    excluded_sources: Sequence[str] = (),
) -> Iterator[Card]:
    """Yield each model's card. Unfinished files stay in the `checkpoints` subdirectory of `output_directory`.

    Under torchrun every process trains, but only the main one writes the models and yields their cards.
    """
    starters = define_starters(choose_recipe("detect", recipe_spec or EBG_DUAL.name, None))
    if recipe_spec and "detect" not in tasks:
        raise SettingsError("--recipe applies only to the detector; add --task detect")
    stages = create_stages(data_directory, output_directory / "checkpoints", effort, excluded_sources)
    for task in tasks:
        starter = starters[task]
        trained = starter.train_network(stages)
        if not create_accelerator().is_main_process:
            continue
        draft_path = export_starter(starter, trained, stages)
        card = _score_starter(starter, load_model(draft_path), output_directory, data_directory, effort)
        rewrite_card(draft_path, card)
        draft_path.replace(output_directory / draft_path.name)
        (output_directory / f"{task}.md").write_text(render_card_page(card), encoding="utf-8")
        yield card


def create_stages(
    data_directory: Path, cache_directory: Path, effort: float, excluded_sources: Sequence[str]
) -> TrainingStages:
    for name in excluded_sources:
        if name not in sources.OPTIONAL_SOURCES:
            suggestion = format_suggestion(name, sources.OPTIONAL_SOURCES)
            raise SettingsError(f"--without {name} is not an optional source; {suggestion}")
    source_names = [name for name in sources.SOURCES if name not in excluded_sources]
    reader = CatalogReader(data_directory, cache_directory, effort)
    reader.require_sources(source_names)
    run_name = "-without-".join([f"effort-{effort:g}", *sorted(set(excluded_sources))])
    checkpoint_directory = cache_directory / run_name
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    return TrainingStages(reader, source_names, effort, checkpoint_directory)


def export_starter(starter: Starter, trained: TrainedStarter, stages: TrainingStages) -> Path:
    """Return the path of the verified file in the checkpoint directory. Its card has credits, but no scores yet."""
    sam_credit = sources.credit_weights(SAM_MODEL, "Meta", "masks from boxes")
    credits = sources.list_credits(stages.source_names, starter.source_use, sam_credit, *trained.pretrained_weights)
    card = trained.card.model_copy(update={"training_data": credits})
    probes = [starter.task.create_network_input(card, boxed.image) for boxed in stages.tipburn_val_images]
    draft_path = stages.checkpoint_directory / f"{starter.task.name}.onnx"
    export_network(trained.network, card, probes, draft_path)
    return draft_path


def _score_starter(
    starter: Starter, model: Model[Any], models_directory: Path, data_directory: Path, effort: float
) -> Card:
    """Return the card with the results of a full inspection, which takes the other models from `models_directory`."""
    models = replace(load_models(models_directory), **{starter.task.name: model})
    inspector = Inspector(Settings(), models, baselines={})
    results: dict[str, Any] = {"scores": tuple(starter.compute_scores(CardScorer(inspector, data_directory, effort)))}
    if starter.task.has_named_labels:
        min_widths_px = measure_min_widths(inspector.analyzer, model.card.finding_labels, effort)
        results["least_px"] = min_widths_px | model.card.least_px
    card: Card = model.card.model_copy(update=results)
    return card
