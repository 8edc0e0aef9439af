"""Mines the regions that the trained segmenter takes for plants in scenes that have none."""

import numpy as np

from leafwatch.geometry import Box
from leafwatch.inference.model import Model
from leafwatch.model_card import SegmentCard
from leafwatch.progress import track_progress
from leafwatch.vision.segment import create_segmenter_input, find_plants, paint_instances
from leafwatch_train.synthesis import distractors
from leafwatch_train.synthesis.catalog import UNCLEAR, AnnotatedImage
from leafwatch_train.synthesis.specimen import Specimen, create_non_lettuce_specimen, cut_specimens
from leafwatch_train.transforms.clutter import draw_clutter

SCENE_COUNT = 1500
MIN_SCENE_COUNT = 8
SCENE_SIDES_PX = (384, 720)
FIRST_SEED = 4_000_000  # the benchmarks' empty scenes have other seeds
ALGAE_FRACTION = 0.1
MIN_SIDE_PX = 30  # a narrower region is too small for a verdict
MAX_REGIONS_PER_SCENE = 4


def mine_false_plants(segmenter: Model[SegmentCard], effort: float) -> list[Specimen]:
    scene_count = max(MIN_SCENE_COUNT, round(SCENE_COUNT * min(1, effort)))
    specimens = []
    for index in track_progress(range(scene_count), "mining false plants", scene_count):
        rng = np.random.default_rng([FIRST_SEED, index])
        image = draw_clutter(rng, int(rng.integers(*SCENE_SIDES_PX)))
        if rng.random() < ALGAE_FRACTION:
            image = distractors.add_algae(rng, image)
        frame = Box.from_image(image)
        plants = find_plants(segmenter, create_segmenter_input(image, segmenter.card.long_side_px), frame)
        candidates = [plant for plant in plants if min(plant.box.width, plant.box.height) >= MIN_SIDE_PX]
        selected = [candidates[index] for index in rng.permutation(len(candidates))[:MAX_REGIONS_PER_SCENE]]
        annotated = AnnotatedImage(image, paint_instances(selected, frame), [UNCLEAR] * len(selected))
        for region in cut_specimens(annotated, is_lettuce=False):
            specimens.append(create_non_lettuce_specimen(region.image, region.mask, has_background=True))
    return specimens
