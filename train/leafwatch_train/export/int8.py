"""Static INT8 quantization of an exported file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx

from leafwatch.geometry import Image
from leafwatch.inference.model import Model
from leafwatch_train.export.onnx_export import rewrite_card

QUANTIZED_OPERATORS = ("Conv", "Relu", "Add")


def write_int8_copy(model: Model[Any], calibration_images: Sequence[Image], output_path: Path) -> None:
    # Imported after leafwatch's inference module, which disables onnxruntime's telemetry first.
    from onnxruntime import quantization

    feeds = ({"image": image[None]} for image in calibration_images)

    class CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> dict[str, Image] | None:
            return next(feeds, None)

    quantization.quantize_static(
        model.path,
        output_path,
        CalibrationReader(),
        nodes_to_quantize=_list_inner_nodes(model.path),
        per_channel=True,
        reduce_range=True,  # processors without VNNI would overflow, so results would depend on the processor
        activation_type=quantization.QuantType.QUInt8,
    )
    rewrite_card(output_path, model.card)


def _list_inner_nodes(path: Path) -> list[str]:
    """Return the nodes between two convolutions. The input layer, output layers and box decoding stay in float."""
    nodes = onnx.load(path).graph.node
    downstream_tensors: set[str] = set()  # computed from a convolution's output
    upstream_tensors: set[str] = set()  # used to compute a convolution's input
    for node in nodes:
        if node.op_type == "Conv" or (node.op_type != "Shape" and downstream_tensors.intersection(node.input)):
            downstream_tensors.update(node.output)
    for node in reversed(nodes):
        if node.op_type == "Conv" or (node.op_type != "Shape" and upstream_tensors.intersection(node.output)):
            upstream_tensors.update(node.input)
    return [
        node.name
        for node in nodes
        if node.op_type in QUANTIZED_OPERATORS
        and downstream_tensors.intersection(node.input)
        and upstream_tensors.intersection(node.output)
    ]
