"""The pools of real and synthetic plants and backgrounds that training images are composed from."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Image
from leafwatch.inference.session import count_usable_cores
from leafwatch.progress import track_progress
from leafwatch.resizing import rescale
from leafwatch.simulator.scene import draw_background
from leafwatch_train.data.examples import subsample_evenly
from leafwatch_train.synthesis import distractors
from leafwatch_train.synthesis.catalog import AnnotatedImage, Catalog
from leafwatch_train.synthesis.masking import fill_from_background
from leafwatch_train.synthesis.non_plants import create_non_plant
from leafwatch_train.synthesis.sources import SOURCES
from leafwatch_train.synthesis.specimen import Specimen, cut_specimens
from leafwatch_train.synthesis.synthesizer import PlantSynthesizer
from leafwatch_train.transforms.clutter import draw_clutter
from leafwatch_train.transforms.geometric import compute_view_matrix, warp_image
from leafwatch_train.transforms.sampling import choose_item, choose_weighted

LETTUCE_COUNT = 4500
OTHER_CROP_COUNT = 1500
BACKGROUND_COUNT = 2000
MIN_POOL_SIZE = 16
LEAF_COUNT = 1200
NON_PLANT_COUNT = 1000
BACKGROUND_PX = 400
BACKGROUND_MIX = {"real": 0.32, "belt": 0.16, "clutter": 0.4, "plain": 0.12}
BACKGROUND_SOURCE_WEIGHTS = {
    "rafts": 3,
    "drive": 3,
    "greenhouse": 2,
    "heads": 2,
    "cups": 1,
    "crates": 1,
    "harvested": 0.5,
    "leaf-spots": 1,
    "timelapse": 0.5,
    "komatsuna": 1,
    "basil": 1,
}
MAX_BACKGROUNDS_PER_SOURCE = 14
MAX_FOLIAGE_FRACTION = 0.5


@dataclass(frozen=True)
class AssetPool:
    catalog: Catalog
    effort: float

    @cached_property
    def real_plants(self) -> Mapping[str, Sequence[Specimen]]:
        """By source name."""
        return {
            name: [plant for annotated in images for plant in cut_specimens(annotated, SOURCES[name].is_lettuce)]
            for name, images in self.catalog.items()
        }

    @cached_property
    def synthetic_lettuce(self) -> Sequence[Specimen]:
        return self._create_pool(self.synthesizer.create_lettuce, LETTUCE_COUNT, "synthesizing lettuce")

    @cached_property
    def synthetic_leaves(self) -> Sequence[Specimen]:
        return self._create_pool(self.synthesizer.create_lettuce_leaf, LEAF_COUNT, "synthesizing lettuce leaves")

    @cached_property
    def empty_holes(self) -> Sequence[Image]:
        return [patch for annotated in self.catalog["rafts"] for patch in distractors.cut_empty_holes(annotated)]

    @cached_property
    def non_plants(self) -> Sequence[Specimen]:
        """Weeds, stains, holes and pieces of background, like a segmenter's false positives."""
        backgrounds = self.backgrounds
        holes = self.empty_holes
        return self._create_pool(
            lambda rng: create_non_plant(rng, backgrounds, holes), NON_PLANT_COUNT, "cutting non-plants"
        )

    @cached_property
    def synthetic_other_crops(self) -> Sequence[Specimen]:
        pool = self._create_pool(self.synthesizer.create_other_crop, OTHER_CROP_COUNT, "synthesizing other crops")
        return [plant for plant in pool if plant.mask.any()]

    @cached_property
    def backgrounds(self) -> Sequence[Image]:
        candidates = {name: _remove_plants(self.catalog.get(name, [])) for name in BACKGROUND_SOURCE_WEIGHTS}
        weights = {name: BACKGROUND_SOURCE_WEIGHTS[name] for name, images in candidates.items() if images}
        size = (BACKGROUND_PX, BACKGROUND_PX)

        def create_background(rng: Generator) -> Image:
            kind = choose_weighted(rng, BACKGROUND_MIX)
            if kind == "belt":
                return draw_background(rng, "belt", size)
            if kind == "clutter":
                return draw_clutter(rng, BACKGROUND_PX)
            if kind == "plain":
                return distractors.draw_plain_surface(rng, BACKGROUND_PX)
            images = candidates[choose_weighted(rng, weights)]
            source = rescale(choose_item(rng, images), rng.uniform(0.4, 1))
            center_xy = rng.uniform(0.2, 0.8, 2) * source.shape[1::-1]
            return warp_image(source, compute_view_matrix(source, 1, 0, size, center_xy), size)

        return self._create_pool(create_background, BACKGROUND_COUNT, "composing backgrounds")

    def sample_background(
        self, rng: Generator, width: int, height: int, zoom_range: tuple[float, float] = (0.6, 1.5)
    ) -> Image:
        source = choose_item(rng, self.backgrounds)
        angle_deg = choose_item(rng, [0, 90, 180, 270, rng.uniform(0, 360)])
        matrix = compute_view_matrix(source, rng.uniform(*zoom_range), angle_deg, (width, height))
        return warp_image(source, matrix, (width, height))

    def load_pools(self) -> None:
        """Fill the caches, so that forked data loaders share them."""
        _ = self.synthetic_lettuce, self.synthetic_leaves, self.synthetic_other_crops, self.non_plants

    @cached_property
    def synthesizer(self) -> PlantSynthesizer:
        return PlantSynthesizer.from_catalog(self.catalog, self.real_plants)

    def _create_pool[Item](self, factory: Callable[[Generator], Item], full_size: int, description: str) -> list[Item]:
        item_count = max(MIN_POOL_SIZE, round(full_size * min(1, self.effort)))
        seeds = [(full_size, index) for index in range(item_count)]
        with multiprocessing.get_context("fork").Pool(count_usable_cores(), _set_factory, (factory,)) as pool:
            return list(track_progress(pool.imap(_create_item, seeds, 8), description, len(seeds)))


def _remove_plants(images: Sequence[AnnotatedImage]) -> list[Image]:
    """Return the images that have little foliage, with the foliage replaced by their own background."""
    candidates = []
    for annotated in images:
        is_background = ~annotated.mask_possible_foliage()
        if is_background.mean() >= 1 - MAX_FOLIAGE_FRACTION:
            candidates.append((annotated.image, is_background))
    return [
        fill_from_background(image, is_background)
        for image, is_background in subsample_evenly(candidates, MAX_BACKGROUNDS_PER_SOURCE)
    ]


# A forked worker inherits the factory with its images, which would be slow to pickle with each job.
_factories: list[Callable[[Generator], Any]] = []


def _set_factory(factory: Callable[[Generator], Any]) -> None:
    _factories.append(factory)


def _create_item(seed: tuple[int, ...]) -> Any:
    return _factories[-1](np.random.default_rng(seed))
