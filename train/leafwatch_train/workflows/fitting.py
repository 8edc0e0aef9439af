"""Builds a recipe's network, from pretrained weights or from an exported model, and trains it on a user's examples."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from leafwatch.inference.model import Model
from leafwatch.model_card import Card, ClassifyCard, TrainingSet
from leafwatch.resizing import resize
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.examples import Example, subsample_evenly
from leafwatch_train.data.sample import Split
from leafwatch_train.engine.loop import TrainingHistory, fit_network
from leafwatch_train.engine.spec import RunOptions, TrainingSpec
from leafwatch_train.export.onnx_export import wrap_network
from leafwatch_train.export.weight_import import load_exported_weights, transfer_weights
from leafwatch_train.networks.backbone import Backbone, credit_backbone
from leafwatch_train.networks.classifiers import Classifier, MobileClassifier
from leafwatch_train.networks.layers import Network
from leafwatch_train.recipes.registry import Recipe
from leafwatch_train.tasks.classification import create_student_spec
from leafwatch_train.tasks.registry import TASKS

MAX_VAL_IMAGES_PER_EPOCH = 400  # the exported file is scored on all of `val`
TEACHER_TIME_FRACTION = 0.25
BATCH_NORM_IMAGE_COUNT = 16
BATCH_NORM_SIDE_PX = 384  # for networks that take any input size

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FittedNetwork:
    network: Network
    history: TrainingHistory
    pretraining_data: Sequence[TrainingSet]  # what the initial weights or the teacher were trained on


@dataclass(frozen=True)
class RecipeFitter:
    config: TrainingConfig
    recipe: Recipe
    card: Card
    examples: Mapping[Split, Sequence[Example]]
    run_options: RunOptions

    def fit_recipe(self, initial_model: Model[Any] | None) -> FittedNetwork:
        """`initial_model` is the model of `--from`."""
        torch.manual_seed(self.config.seed)
        if initial_model:
            return self._fine_tune(self._import_network(initial_model), initial_model.card.training_data)
        backbone = Backbone(self.config.backbone or self.recipe.backbone)
        network = self.recipe.build_network(len(self.card.labels), backbone)
        if self.recipe.is_distilled:
            assert isinstance(network, Classifier)
            return self._distill_into(network, MobileClassifier(len(self.card.labels), backbone))
        return self._fine_tune(network, [credit_backbone(network.backbone)] if self.recipe.backbone else [])

    def _fine_tune(self, network: Network, pretraining_data: Sequence[TrainingSet]) -> FittedNetwork:
        history = fit_network(self._create_spec(network), self.run_options, self._validate_network)
        return FittedNetwork(network, history, pretraining_data)

    def _distill_into(self, student: Classifier, teacher: MobileClassifier) -> FittedNetwork:
        teacher_spec = self._create_spec(teacher)
        log.info("training the teacher")
        teacher_options = self.run_options.create_stage("teacher", TEACHER_TIME_FRACTION)
        fit_network(teacher_spec, teacher_options, self._validate_network)
        log.info("training the student")
        history = fit_network(
            create_student_spec(student, teacher, teacher_spec),
            self.run_options.create_stage("student", 1 - TEACHER_TIME_FRACTION),
            lambda wrapper: self._validate_network(wrapper.get_submodule("classifier")),
        )
        return FittedNetwork(student, history, [credit_backbone(teacher.backbone)])

    def _create_spec(self, network: Network) -> TrainingSpec:
        task = TASKS[self.config.task]
        return task.create_training_spec(network, self.card, self.examples["train"], self.recipe, self.config.effort)

    def _validate_network(self, network: nn.Module) -> float:
        val_examples = subsample_evenly(self.examples["val"], MAX_VAL_IMAGES_PER_EPOCH)
        return TASKS[self.config.task].evaluate_model(wrap_network(network, self.card), val_examples).primary_score

    def _import_network(self, initial_model: Model[Any]) -> Network:
        initial_card = initial_model.card
        backbone = Backbone(initial_card.backbone or self.recipe.backbone, pretrained=False)
        initial_network = self.recipe.build_network(len(initial_card.labels), backbone)
        network = self.recipe.build_network(len(self.card.labels), backbone)
        side_px = initial_card.side_px if isinstance(initial_card, ClassifyCard) else BATCH_NORM_SIDE_PX
        examples = subsample_evenly(self.examples["train"], BATCH_NORM_IMAGE_COUNT)
        images = np.stack([resize(example.image, side_px, side_px) for example in examples])
        load_exported_weights(initial_network, initial_model, images)
        transfer_weights(initial_network, initial_card.labels, network, self.card.labels)
        return network
