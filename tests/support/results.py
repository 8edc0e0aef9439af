"""Scripted plant results, for testing the code downstream of vision without models."""

from datetime import UTC, datetime

import numpy as np

from leafwatch.capture.source import Frame
from leafwatch.geometry import Box
from leafwatch.tracking.track import TrackResult
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Defect, Diagnosis, Plant, Traits

REGION = Box(0, 0, 1000, 1000)
CENTER_BOX = Box(300, 300, 700, 700)
MAGNESIUM = Diagnosis("deficiency", "magnesium", 0.9, tested_on_real=False)


def make_plant(box, overlapping=False):
    is_truncated = box.pad(1).intersect(REGION) != box.pad(1)
    return Plant(box, box.area, is_truncated, np.full((box.height // 4, box.width // 4), 255, np.uint8), overlapping)


def make_defects(label, side_px, count=1, **fields):
    """Return a row of square defects. One with `side_px` = 40 covers 1% of a plant at CENTER_BOX."""
    boxes = (Box(0, 0, side_px, side_px).translate(300 + index * side_px, 300) for index in range(count))
    return tuple(Defect(label, 0.9, box, label == "tipburn", **fields) for box in boxes)


def make_plant_result(box=CENTER_BOX, overlapping=False, **fields):
    traits = Traits(box.width, None, box.width / 2, 0.5, 0, 0)
    return PlantResult(make_plant(box, overlapping), traits, **fields)


def make_track_result(plant_result, time=None):
    image = np.broadcast_to(np.uint8(0), (1000, 1000, 3))
    return TrackResult(plant_result, Frame(image, "made up", is_still=False, time=time or datetime.now(UTC)))
