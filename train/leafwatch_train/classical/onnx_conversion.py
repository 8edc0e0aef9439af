"""Converts a feature preprocessor and a scikit-learn estimator to one ONNX graph."""

import warnings
from typing import Any

import onnx
from onnx import compose
from torch import Tensor

from leafwatch.geometry import Floats
from leafwatch.model_card import ClassifyCard
from leafwatch_train.classical.preprocessor import FeaturePreprocessor
from leafwatch_train.export.onnx_export import OPSET, export_graph

ML_OPSET = 3


def convert_estimator(estimator: Any, sample_rows: Floats) -> onnx.ModelProto:
    """The graph's outputs are the class index and the class probabilities."""
    # skl2onnx's use of scikit-learn causes warnings, also on import.
    with warnings.catch_warnings(action="ignore"):
        from skl2onnx import to_onnx

        opsets = {"": OPSET, "ai.onnx.ml": ML_OPSET}
        options = {id(estimator): {"zipmap": False}}
        model: onnx.ModelProto = to_onnx(estimator, sample_rows, target_opset=opsets, options=options)
    return model


def convert_pipeline(
    preprocessor: FeaturePreprocessor, estimator: Any, sample_input: Tensor, card: ClassifyCard
) -> onnx.ModelProto:
    """Return a model with the inputs and outputs of `card`."""
    inputs = {card.inputs[0]: (sample_input, [0])}
    preprocessor_model = export_graph(preprocessor, inputs, ["vector", *card.outputs[1:]])
    sample_rows = preprocessor(sample_input)[0].numpy()
    estimator_model = compose.add_prefix(convert_estimator(estimator, sample_rows), "last.")
    estimator_model.ir_version = preprocessor_model.ir_version
    probabilities = estimator_model.graph.output[1]
    estimator_model.graph.node.append(onnx.helper.make_node("Identity", [probabilities.name], ["scores"]))
    probabilities.name = "scores"

    io_map = [("vector", estimator_model.graph.input[0].name)]
    graph = compose.merge_graphs(preprocessor_model.graph, estimator_model.graph, io_map, outputs=card.outputs)
    graph.output.sort(key=lambda output: card.outputs.index(output.name))
    opsets = (*estimator_model.opset_import, *preprocessor_model.opset_import)
    versions = {opset.domain: opset.version for opset in opsets}
    opset_imports = [onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return onnx.helper.make_model(graph, opset_imports=opset_imports, ir_version=preprocessor_model.ir_version)
