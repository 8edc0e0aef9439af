"""Loads one ONNX file into onnxruntime, and validates the graph against its card."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from pydantic import TypeAdapter, ValidationError

from leafwatch.errors import SettingsError, format_validation_error
from leafwatch.features.extractor import FeatureExtractor
from leafwatch.geometry import Floats, Image
from leafwatch.inference.session import count_usable_cores, onnxruntime, open_session
from leafwatch.model_card import METADATA_KEY, Card, ClassifyCard, Provider

INPUT_LAYOUTS = {
    "image": "uint8 RGB, batch x height x width x 3",
    "plants": "uint8 RGB and mask, plants x side x side x 4",
    "features": "batch x features",
}
NO_PLANT_VIEWS = np.zeros((0, 32, 32, 4), np.uint8)
LABELED_OUTPUTS = ("scores", "plant_scores", "plant_maps")

_CARD_ADAPTER: TypeAdapter[Card] = TypeAdapter(Card)
# Keyed by hash, thread count and provider, so that a reload creates sessions only for the files that changed.
_SESSION_CACHE: WeakValueDictionary[tuple[str, int, Provider], Any] = WeakValueDictionary()


class IncompleteModelError(SettingsError):
    """The file is unreadable or has no card, which is also the case while it is being copied."""


class Session(Protocol):
    """An onnxruntime session, or training's adapter for a torch network, so that both run the device's code."""

    def run(self, output_names: None, input_feed: dict[str, Image], /) -> list[Floats]: ...


@dataclass(frozen=True)
class Model[CardT]:
    path: Path
    sha256: str
    card: CardT
    session: Session

    def run(self, batch: Image, plants: Image = NO_PLANT_VIEWS) -> list[Floats]:
        """`plants` is passed only to a detector with plant views."""
        input_feed = {"image": batch}
        if getattr(self.card, "plant_views", None):
            input_feed["plants"] = plants
        return self.session.run(None, input_feed)


class _FeatureSession:
    """Adapts a graph that takes hand-crafted features to the interface of one that takes images."""

    def __init__(self, session: Session, card: ClassifyCard) -> None:
        self._session = session
        self._extract_features = FeatureExtractor(card)

    def run(self, _: None, input_feed: dict[str, Image]) -> list[Floats]:
        features = np.stack([self._extract_features(image) for image in input_feed["image"]])
        return self._session.run(None, {"features": features})


def load_model(path: Path, threads: int | None = None, provider: Provider = "cpu") -> Model[Any]:
    try:
        content = path.read_bytes()
        sha256 = hashlib.sha256(content).hexdigest()
        cache_key = (sha256, threads or count_usable_cores(), provider)
        session = _SESSION_CACHE.get(cache_key) or open_session(content, threads, provider)
    except SettingsError:
        raise
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        raise IncompleteModelError(f"{path}: not a readable ONNX file: {error}") from error
    _SESSION_CACHE[cache_key] = session
    metadata = session.get_modelmeta().custom_metadata_map
    if METADATA_KEY not in metadata:
        raise IncompleteModelError(f"{path}: no leafwatch card in its metadata, so its task and labels are unknown")
    try:
        card = _CARD_ADAPTER.validate_json(metadata[METADATA_KEY])
    except ValidationError as error:
        raise SettingsError(f"{path}: bad card: {format_validation_error(error)}") from error
    try:
        _validate_graph(card, session)
    except ValueError as error:
        raise SettingsError(f"{path}: the network does not match its card: {error}") from error
    if isinstance(card, ClassifyCard) and card.features:
        return Model(path, sha256, card, _FeatureSession(session, card))
    return Model(path, sha256, card, session)


def _validate_graph(card: Card, session: onnxruntime.InferenceSession) -> None:
    """Raise `ValueError` on a mismatch. A card with the wrong labels would otherwise silently name wrong findings."""
    inputs = {node.name: node for node in session.get_inputs()}
    output_shapes = {node.name: node.shape for node in session.get_outputs()}
    expected_types = {name: "tensor(float)" if name == "features" else "tensor(uint8)" for name in card.inputs}
    if {name: node.type for name, node in inputs.items()} != expected_types:
        descriptions = [f"the input '{name}', {INPUT_LAYOUTS[name]}" for name in card.inputs]
        raise ValueError(f"expected {' and '.join(descriptions)}")
    if list(output_shapes) != card.outputs:
        raise ValueError(f"expected the outputs {card.outputs}, got {list(output_shapes)}")
    for name in LABELED_OUTPUTS:
        if name in output_shapes:
            _validate_dimension(output_shapes[name][1], len(card.labels), "labels")
    if isinstance(card, ClassifyCard) and card.features:
        _validate_dimension(inputs["features"].shape[1], _count_features(card), "features")
    elif isinstance(card, ClassifyCard):
        _validate_dimension(inputs["image"].shape[1], card.side_px, "pixels per side")


def _validate_dimension(actual: int | str | None, expected: int, unit: str) -> None:
    if isinstance(actual, int) and actual != expected:  # a dynamic dimension is a name or None
        raise ValueError(f"expected {expected} {unit}, got {actual}")


def _count_features(card: ClassifyCard) -> int:
    try:
        return len(FeatureExtractor(card)(np.zeros((card.side_px, card.side_px, 3), np.uint8)))
    except ValueError as error:
        raise ValueError("expected sift_words to be rows of 128 bytes in base64") from error
