"""For each starter model: its task, how it is trained and calibrated, and how it is scored."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import nn

from leafwatch.model_card import Card, Score, Task, TrainingSet
from leafwatch_train.networks.backbone import MOBILENET_V4_SMALL
from leafwatch_train.recipes.registry import EBG_DUAL, Recipe
from leafwatch_train.starters import calibration
from leafwatch_train.starters.box_detector import to_boxed_image
from leafwatch_train.starters.card_scores import CardScorer
from leafwatch_train.starters.cards import CLASSIFY_CARD, DETECT_CARD, SEGMENT_CARD, create_frame_detector_card
from leafwatch_train.starters.stages import TrainingStages
from leafwatch_train.synthesis import sources
from leafwatch_train.tasks.registry import TASKS, AnyTask

TIMM_PUBLISHER = "timm, on ImageNet-1k"


@dataclass(frozen=True)
class TrainedStarter:
    network: nn.Module
    card: Card  # calibrated, but without credits and scores
    pretrained_weights: tuple[TrainingSet, ...] = ()


@dataclass(frozen=True)
class Starter:
    task: AnyTask
    source_use: str  # what it learns from the lettuce datasets, for the card's credits
    train_network: Callable[[TrainingStages], TrainedStarter]
    compute_scores: Callable[[CardScorer], Iterator[Score]]


def define_starters(detector_recipe: Recipe) -> dict[Task, Starter]:
    starters = (
        Starter(
            TASKS["segment"],
            "plants, with masks that are partly model-labelled",
            lambda stages: TrainedStarter(stages.train_segmenter(), SEGMENT_CARD),
            CardScorer.score_segmenter,
        ),
        Starter(
            TASKS["classify"],
            "plants with and without symptoms, and painted nutrient patterns",
            _train_classifier,
            CardScorer.score_classifier,
        ),
        Starter(
            TASKS["detect"],
            "symptoms, with model-labelled regions, and transplanted and painted ones",
            lambda stages: _train_detector(stages, detector_recipe),
            CardScorer.score_detector,
        ),
    )
    return {starter.task.name: starter for starter in starters}


def _train_classifier(stages: TrainingStages) -> TrainedStarter:
    teacher_credit = sources.credit_weights(MOBILENET_V4_SMALL, TIMM_PUBLISHER, "the teacher")
    return TrainedStarter(stages.train_classifier(), CLASSIFY_CARD, (teacher_credit,))


def _train_detector(stages: TrainingStages, recipe: Recipe) -> TrainedStarter:
    credits = (sources.credit_weights(recipe.backbone, TIMM_PUBLISHER, "the backbone"),) if recipe.backbone else ()
    if recipe.name == EBG_DUAL.name:
        detector = stages.train_dual_detector()
        calibration.calibrate_specks(detector.specks, DETECT_CARD, stages.tipburn_val_images)
        return TrainedStarter(detector, DETECT_CARD, credits)
    trainer = stages.train_frame_detector(recipe)
    card = create_frame_detector_card(recipe, trainer.input_scale)
    scenes = [to_boxed_image(scene) for scene in sources.draw_val_scenes(stages.effort)]
    thresholds = calibration.calibrate_frame_detector(trainer.network, card, stages.tipburn_val_images, scenes)
    return TrainedStarter(trainer.network, card.model_copy(update={"thresholds": thresholds}), credits)
