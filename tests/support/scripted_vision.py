"""Model cards and an analyzer for unit tests, which must not load the shipped models."""

from pathlib import Path

import numpy as np

from leafwatch.geometry import Box
from leafwatch.inference.model import Model
from leafwatch.inference.model_set import ModelSet
from leafwatch.model_card import ClassifyCard, DetectCard, SegmentCard
from leafwatch.vision.components import find_connected_components
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Defect, Plant, SegmentationResult, Traits

SEGMENT_CARD = SegmentCard(architecture="scripted", labels=("plant",), long_side_px=160)
CLASSIFY_CARD = ClassifyCard(
    architecture="scripted",
    labels=("healthy", "potassium", "calcium", "magnesium"),
    side_px=160,
    healthy_label="healthy",
    finding_kind="deficiency",
    threshold=0.8,
    least_plant_px=48,
    novelty_threshold=0.5,
    most_stretch=3,
    abnormal_threshold=0.6,
)
DETECT_CARD = DetectCard(
    architecture="scripted",
    labels=("tipburn", "decayed", "broken", "yellow", "necrosis"),
    thresholds=(0.4,) * 5,
    max_pixels=1_320_000,
    doubt_share=0.9,
    faint_share=0.35,
    needs_familiar_plant=True,
)


def make_model_set(**detect_card_fields):
    """Return models that have cards but cannot be run."""
    cards = (SEGMENT_CARD, CLASSIFY_CARD, DETECT_CARD.model_copy(update=detect_card_fields))
    return ModelSet(*(Model(Path(f"{card.task}.onnx"), card.task, card, None) for card in cards))


class ScriptedAnalyzer:
    """Replaces `PlantAnalyzer`. Pixels without blue are foliage; a plant with more red than green is affected."""

    def __init__(self):
        self.segmented_images = []

    def get_region(self, image):
        return Box.from_image(image)

    def segment_plants(self, image):
        self.segmented_images.append(image)
        region = Box.from_image(image)
        if image.max() < 40:
            return SegmentationResult(region, "dark", ())
        plants = tuple(
            Plant(box, area_px, box.pad(1).intersect(region) != box.pad(1), mask * np.uint8(255))
            for box, mask, area_px in find_connected_components(image[..., 2] == 0, 12)
        )
        return SegmentationResult(region, None, plants)

    def analyze_plants(self, image, plants):
        results = []
        for plant in plants:
            red, green, _ = image[plant.box.slices][plant.render_mask()].mean(0)
            defects = (Defect("decayed", 0.9, plant.box, False),) if red > green else ()
            results.append(PlantResult(plant, Traits(plant.box.long_side, None, None, 0, 0, 0), defects=defects))
        return results
