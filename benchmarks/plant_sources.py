"""Plants for the benchmarks' belts and racks: simulated ones, and real heads cut out of lettuce-scenes."""

import os
from functools import cache
from pathlib import Path

import numpy as np

from leafwatch import read_photo
from leafwatch.geometry import Box
from leafwatch.image_io import list_images
from leafwatch.simulator.plant import Condition, Sprite, draw_plant, paint_symptoms
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES
from leafwatch.simulator.texture import to_uint8_image
from leafwatch_train.synthesis.masking import mask_head
from leafwatch_train.synthesis.sources import HEADS_WITH_BROWN_TISSUE, is_held_out
from leafwatch_train.synthesis.tracing import Cutout, randomize_pose, trace_canvas

HEALTHY_CONDITION = Condition()
# Tipburn is excluded: it is a few specks, which are not visible damage on a whole head.
SYMPTOM_CONDITIONS = [Condition(deficiency=name) for name in DEFICIENCIES]
SYMPTOM_CONDITIONS += [Condition(defects=(name,)) for name in DEFECTS if name != "tipburn"]
SPLIT_SEEDS = {"val": 5, "test": 6}


class SimulatedPlantSource:
    name = "simulated"

    def draw(self, rng, index, radius_px, condition=HEALTHY_CONDITION):
        return draw_plant(rng, radius_px, condition)


class RealPlantSource:
    """Cycles through real heads. Each gets a random pose, and the symptoms of `condition` are painted on it."""

    name = "real"

    def __init__(self, heads):
        self.heads = heads

    def draw(self, rng, index, radius_px, condition=HEALTHY_CONDITION):
        head = randomize_pose(rng, self.heads[index % len(self.heads)], radius_px)
        if condition == HEALTHY_CONDITION:
            return Sprite(condition, head.image, head.mask, ())
        canvas = trace_canvas(rng, head)
        paint_symptoms(canvas, condition)
        return Sprite(condition, to_uint8_image(canvas.color), canvas.mask, tuple(canvas.labeled_boxes))


@cache
def load_head_cutouts(held_out):
    """Return the healthy heads that were held out of the starters' training, or those that were not."""
    cutouts = []
    for path in list_images(Path(os.environ["LEAFWATCH_DATA"]) / "lettuce-scenes/heads"):
        if is_held_out(path) == held_out and path.stem not in HEADS_WITH_BROWN_TISSUE:
            image = read_photo(path)
            mask = mask_head(image).instances > 0
            window = Box.from_mask(mask).pad(2).intersect(Box.from_image(image)).slices
            cutouts.append(Cutout(image[window], mask[window]))
    return cutouts


def list_source_pairs(split="test"):
    """Return pairs of a source for baseline calibration and one for evaluation. `val` uses no held-out head."""
    training_heads = load_head_cutouts(held_out=False)
    if split == "test":
        real_sources = RealPlantSource(training_heads), RealPlantSource(load_head_cutouts(held_out=True))
    else:
        real_sources = RealPlantSource(training_heads[::2]), RealPlantSource(training_heads[1::2])
    return [(SimulatedPlantSource(), SimulatedPlantSource()), real_sources]


def create_rng(split, *seeds):
    return np.random.default_rng([SPLIT_SEEDS[split], *seeds])
