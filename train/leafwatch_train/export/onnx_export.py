"""Exports a network to one self-describing ONNX file, and verifies the file against the network."""

import logging
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from leafwatch.errors import LeafwatchError
from leafwatch.geometry import Floats, Image
from leafwatch.inference.model import Model, load_model
from leafwatch.model_card import METADATA_KEY, Card, ClassifyCard, Task
from leafwatch.resizing import resize
from leafwatch_train.networks.classifiers import Classifier
from leafwatch_train.networks.compact_segmenter import CompactSegmenter
from leafwatch_train.networks.ebg_dual import EbgDual

OPSET = 18
SCORE_TOLERANCE = 2e-3
BOX_TOLERANCE_PX = 0.1
PROBE_VIEW_PX = 160

ExampleInput = tuple[Tensor, list[int]]  # a tensor to trace with, and its dynamic axes

# From the result of a network's `forward` to the outputs of its file.
OUTPUT_ACTIVATIONS: dict[Task, Callable[[Any], tuple[Tensor, ...]]] = {
    "segment": lambda logits: (logits.sigmoid(),),
    "classify": lambda logits: (logits.softmax(1),),
    "detect": lambda boxes_and_logits: (boxes_and_logits[0], boxes_and_logits[1].sigmoid()),
}


class _InferenceModule(nn.Module):
    """Computes the outputs that `card` declares, with probabilities in place of logits."""

    def __init__(self, network: nn.Module, card: Card) -> None:
        super().__init__()
        self.network = network
        self.card = card
        self.eval()

    def forward(self, image: Tensor, plants: Tensor | None = None) -> tuple[Tensor, ...]:
        if plants is not None and isinstance(self.network, EbgDual):
            return self.network.inspect_plants(image, plants)
        if "centers" in self.card.outputs and isinstance(self.network, CompactSegmenter):
            map_logits, center_logits, boxes = self.network.predict_with_centers(image)
            return map_logits.sigmoid(), torch.cat([center_logits.sigmoid(), boxes], 1)
        if len(self.card.outputs) > 1 and isinstance(self.network, Classifier):
            return self.network.predict_with_novelty(image)
        return OUTPUT_ACTIVATIONS[self.card.task](self.network(image))

    @torch.no_grad()
    def run(self, _output_names: None, feed: dict[str, Image]) -> list[Floats]:
        """Implement `onnxruntime.InferenceSession.run`."""
        device = next(self.parameters()).device
        inputs = {name: torch.tensor(array, device=device) for name, array in feed.items()}
        return [output.cpu().numpy() for output in self(**inputs)]


def wrap_network(network: nn.Module, card: Card) -> Model[Any]:
    """Return a `Model` that runs `network` in PyTorch, for use with the device's inference code."""
    return Model(Path(), "", card, _InferenceModule(network, card))


def export_network(network: nn.Module, card: Card, probes: Iterable[Image], path: Path) -> None:
    """Write `path`, unless the file's outputs differ from the network's on one of `probes`, which are real inputs."""
    graph = export_graph(_InferenceModule(network, card), _create_example_inputs(card), card.outputs)
    draft_path = path.with_suffix(".draft")
    save_with_card(graph, card, draft_path)
    output_name = find_differing_output(wrap_network(network, card), load_model(draft_path), probes)
    if output_name:
        raise LeafwatchError(
            f"the exported file's output '{output_name}' differs from the trained network's; {path} was not written"
        )
    draft_path.replace(path)


def export_graph(module: nn.Module, inputs: Mapping[str, ExampleInput], output_names: list[str]) -> onnx.ModelProto:
    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(example for example, _ in inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values()),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # The exporter records the source path of every layer, which must not be in a shipped file.
    for element in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        del element.metadata_props[:]
    return model


def create_probe_views(images: Image) -> Image:
    """Return plant views that show these images, each as one plant."""
    return np.stack([cv2.cvtColor(resize(image, PROBE_VIEW_PX, PROBE_VIEW_PX), cv2.COLOR_RGB2RGBA) for image in images])


def find_differing_output(reference: Model[Card], candidate: Model[Card], probes: Iterable[Image]) -> str | None:
    """Return the name of the first output that differs by more than its tolerance.

    Raw outputs are compared, so that a numerical drift is detected before it changes a verdict.
    """
    for probe in probes:
        inputs = probe[None], create_probe_views(probe[None])
        outputs = zip(reference.card.outputs, reference.run(*inputs), candidate.run(*inputs), strict=False)
        for name, expected, actual in outputs:
            tolerance = BOX_TOLERANCE_PX if name in ("boxes", "centers") else SCORE_TOLERANCE
            if actual.shape != expected.shape:
                return name
            if not np.allclose(actual, expected, rtol=SCORE_TOLERANCE, atol=tolerance):
                return name
    return None


def rewrite_card(path: Path, card: Card) -> None:
    save_with_card(onnx.load(path), card, path)


def save_with_card(model: onnx.ModelProto, card: Card, path: Path) -> None:
    onnx.helper.set_model_props(model, {METADATA_KEY: card.model_dump_json()})
    path.write_bytes(model.SerializeToString())


def _create_example_inputs(card: Card) -> dict[str, ExampleInput]:
    """A classifier takes a batch of fixed-size crops. Other models take one frame of any size."""
    if isinstance(card, ClassifyCard):
        return {"image": (torch.zeros(2, card.side_px, card.side_px, 3, dtype=torch.uint8), [0])}
    examples = {
        "image": (torch.zeros(1, 600, 840, 3, dtype=torch.uint8), [1, 2]),
        "plants": (torch.zeros(2, 256, 256, 4, dtype=torch.uint8), [0, 1, 2]),
    }
    return {name: examples[name] for name in card.inputs}
