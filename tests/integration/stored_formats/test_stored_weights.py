"""`train --from` accepts model files from commit e9caee9. It finds their weights by `nn.Module` attribute name."""

import numpy as np
import pytest

from leafwatch import read_photo
from leafwatch.inference.model import load_model
from leafwatch.resizing import resize
from leafwatch_train.export.weight_import import load_exported_weights
from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.recipes.registry import RECIPES, choose_recipe
from support.stored_fixtures import FIXTURE_DIRECTORY, load_fixture_json

EXPECTED_TENSOR_SHAPES = load_fixture_json("models/tensor-shapes.json")


@pytest.mark.parametrize("model_name", ["segment", "segment-int8", "classify", "detect"])
def test_stored_weights_load_into_the_network(model_name):
    """`load_exported_weights` raises unless the network then reproduces the file."""
    model = load_model(FIXTURE_DIRECTORY / f"models/{model_name}.onnx")
    recipe = choose_recipe(model.card.task, None, model.card)
    network = recipe.build_network(len(model.card.labels), Backbone(model.card.backbone, pretrained=False))
    images = [resize(read_photo(path), 224, 224) for path in sorted(FIXTURE_DIRECTORY.glob("images/*.png"))]
    load_exported_weights(network, model, np.stack(images))


@pytest.mark.parametrize("task_and_architecture", EXPECTED_TENSOR_SHAPES)
def test_recipe_keeps_its_architecture_name_and_tensor_names(task_and_architecture):
    """Covers the recipes whose files are too large to be fixtures."""
    task, _, architecture = task_and_architecture.partition(" ")
    title, _, options = architecture.partition(":")
    (recipe,) = [recipe for recipe in RECIPES if (recipe.task, recipe.title) == (task, title)]
    network = recipe.with_options(options).build_network(2, Backbone(recipe.backbone, pretrained=False))
    actual_shapes = {f"{name}:{'x'.join(map(str, tensor.shape))}" for name, tensor in network.state_dict().items()}
    assert set(EXPECTED_TENSOR_SHAPES[task_and_architecture].split()) - actual_shapes == set()
