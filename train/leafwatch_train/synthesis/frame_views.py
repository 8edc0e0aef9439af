"""Training frames for the segmenter: views of real images, and real and synthetic plants pasted onto backgrounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Image, Mask
from leafwatch.resizing import rescale, resize
from leafwatch.simulator.scene import Scene
from leafwatch_train.synthesis import distractors
from leafwatch_train.synthesis.asset_pool import AssetPool
from leafwatch_train.synthesis.catalog import AnnotatedImage
from leafwatch_train.synthesis.specimen import Specimen
from leafwatch_train.transforms.geometric import compute_view_matrix, mirror_randomly, warp_image
from leafwatch_train.transforms.lighting import randomize_lighting
from leafwatch_train.transforms.photometric import jitter_exposure
from leafwatch_train.transforms.sampling import choose_item, choose_weighted

LONG_SIDE_PX = 384  # of a frame on the device
STORED_LONG_SIDE_PX = 576
SOURCE_WEIGHTS = {
    "rafts": 27,
    "greenhouse": 9,
    "drive": 4,
    "tipburn": 4,
    "cups": 2,
    "leaf-spots": 3,
    "timelapse": 1.5,
    "heads": 3,
    "harvested": 1,
    "trays": 1.5,
    "crates": 0.5,
    "other-plants": 5,
    "komatsuna": 2,
    "coffee": 1.2,
    "banana": 1,
}
COMPOSED_FRACTION = 0.46
LAYOUT_WEIGHTS = {"empty": 0.08, "scattered": 0.2, "large": 0.3, "close-up": 0.12, "grid": 0.3}
SMALL_RADII_PX = (10, 85)
FIRST_RADII_PX = {"scattered": SMALL_RADII_PX, "large": (80, 190), "close-up": (170, 280)}
PLANT_POOL_WEIGHTS = {
    "synthetic": 14,
    "rafts": 4,
    "greenhouse": 2,
    "cups": 0.7,
    "drive": 0.7,
    "other crops": 1.2,
}
POOL_SIDES_PX = (72, 144, 330)  # several sizes, since shrinking a large plant for each slot would be slow
MAX_POOL_SIZE = 2500
MAX_PLANTS_PER_FRAME = 250
# Channels of a frame's `regions`.
FOLIAGE, UNKNOWN_FOLIAGE, UNSEPARATED = range(3)


class Placement(NamedTuple):
    x: float
    y: float
    radius_px: float


@dataclass(frozen=True)
class FrameView:
    image: Image
    regions: Image  # three channels, 0 to 255
    instances: Mask


class FrameViewSampler:
    def __init__(self, assets: AssetPool) -> None:
        assets.load_pools()
        self._assets = assets
        self._weights = {name: weight for name, weight in SOURCE_WEIGHTS.items() if name in assets.catalog}
        self._frames = {name: [_shrink_frame(image) for image in assets.catalog[name]] for name in self._weights}
        pools = {
            **assets.real_plants,
            "synthetic": assets.synthetic_lettuce[:MAX_POOL_SIZE],
            "other crops": assets.synthetic_other_crops[: MAX_POOL_SIZE // 5],
        }
        self._pool_weights = {name: weight for name, weight in PLANT_POOL_WEIGHTS.items() if pools.get(name)}
        self._pools = {name: [_create_size_pyramid(plant) for plant in pools[name]] for name in self._pool_weights}

    def sample_view(self, rng: Generator, size: tuple[int, int]) -> FrameView:
        if rng.random() < COMPOSED_FRACTION:
            view = self._compose_frame(rng, size)
        else:
            frames = self._frames[choose_weighted(rng, self._weights)]
            view = self._warp_frame(rng, choose_item(rng, frames), size)
        if rng.random() < 0.04:
            is_hand = distractors.draw_hand(rng, view.image)
            view.regions[is_hand] = 0
            view.instances[is_hand] = 0
        # Harsh light removes the faint color that tells a dark leaf from its shadow, so some frames omit it.
        if rng.random() < 0.7:
            image = randomize_lighting(rng, view.image, min_gain=0.5, min_saturation=0.5)
        else:
            image = jitter_exposure(rng, view.image)
        return FrameView(image, view.regions, view.instances)

    def _warp_frame(self, rng: Generator, frame: FrameView, size: tuple[int, int]) -> FrameView:
        rows, columns = frame.instances.shape
        is_close_up = frame.instances.max() <= 3 and cv2.mean(frame.regions)[FOLIAGE] > 50
        zoom = LONG_SIDE_PX / max(rows, columns) * np.exp(rng.uniform(-0.4, 0.15 if is_close_up else 0.55))
        angle_deg = rng.uniform(0, 360) if rng.random() < 0.4 else 90 * int(rng.integers(4))
        max_offset_xy = np.maximum(np.array([columns, rows]) - min(size) / zoom, 0.1 * rows) / 2
        center_xy = np.array([columns, rows]) / 2 + rng.uniform(-1, 1, 2) * max_offset_xy
        matrix = compute_view_matrix(frame.image, zoom, angle_deg, size, center_xy)
        stretch = np.exp(rng.normal(0, 0.1))
        matrix[0] = stretch * matrix[0] + [0, 0, (1 - stretch) * size[0] / 2]
        matrix = mirror_randomly(rng, matrix, size[0])
        background = self._assets.sample_background(rng, *size)
        return FrameView(
            cv2.warpAffine(frame.image, matrix, size, background, borderMode=cv2.BORDER_TRANSPARENT),
            warp_image(frame.regions, matrix, size, cv2.BORDER_CONSTANT),
            cv2.warpAffine(frame.instances, matrix, size, flags=cv2.INTER_NEAREST),
        )

    def _compose_frame(self, rng: Generator, size: tuple[int, int]) -> FrameView:
        background = self._assets.sample_background(rng, *size)
        if rng.random() < 0.12:
            background = distractors.add_algae(rng, background)
        scene = Scene.from_background(background)
        layout = choose_weighted(rng, LAYOUT_WEIGHTS)
        placements = _plan_grid(rng, size) if layout in ("grid", "empty") else _plan_scattered(rng, size, layout)
        if placements and rng.random() < 0.55:
            hole_radius_px = min(placements[0].radius_px * rng.uniform(0.3, 0.9), rng.uniform(12, 45))
            centers_xy = [(x, y) for x, y, _ in placements]
            distractors.draw_holes(rng, scene.image, centers_xy, hole_radius_px)
        occupancy = {"empty": 0, "grid": rng.uniform(0.5, 1.2)}.get(layout, 1)
        pool = self._pools[choose_weighted(rng, self._pool_weights)]
        shared_pyramid = choose_item(rng, pool) if rng.random() < 0.4 else None  # neighbors mostly look alike
        shadow = rng.uniform(0, 0.9)
        plant_count = min(MAX_PLANTS_PER_FRAME, round(occupancy * len(placements)))
        for index in rng.permutation(len(placements))[:plant_count]:
            x, y, radius_px = placements[index]
            pyramid = shared_pyramid or choose_item(rng, pool)
            level = int(np.searchsorted(POOL_SIDES_PX, 1.6 * radius_px))
            plant = pyramid[min(len(pyramid) - 1, level)]
            scene.add_plant(plant.resize_randomly(rng, radius_px), round(x), round(y), shadow)
        regions = np.zeros_like(scene.image)
        regions[..., FOLIAGE] = (scene.instances > 0) * np.uint8(255)
        return FrameView(scene.image, regions, scene.instances)


def _plan_grid(rng: Generator, size: tuple[int, int]) -> list[Placement]:
    pitch_px = np.exp(rng.uniform(np.log(24), np.log(150)))
    radius_px = pitch_px * rng.uniform(0.2, 0.72)
    origin_xy = rng.uniform(-pitch_px, 0, 2)
    stagger = rng.choice([0, 0.5])
    size_variation = rng.uniform(0.1, 0.45)
    placements: list[Placement] = []
    for column, row in np.ndindex(int(size[0] / pitch_px) + 2, int(size[1] / pitch_px) + 2):
        x, y = origin_xy + pitch_px * (np.array([column, row + column % 2 * stagger]) + rng.normal(0, 0.05, 2))
        placements.append(Placement(x, y, radius_px * rng.uniform(1 - size_variation, 1.12)))
    return placements


def _plan_scattered(rng: Generator, size: tuple[int, int], layout: str) -> list[Placement]:
    placements: list[Placement] = []
    for _ in range(rng.integers(1, 6)):
        radius_px = rng.uniform(*(SMALL_RADII_PX if placements else FIRST_RADII_PX[layout]))
        x, y = np.array(size) * (rng.uniform(-0.1, 1.1, 2) if placements else rng.uniform(0.3, 0.7, 2))
        if all(np.hypot(x - other.x, y - other.y) > 0.72 * (radius_px + other.radius_px) for other in placements):
            placements.append(Placement(x, y, radius_px))
    return placements


def _create_size_pyramid(plant: Specimen) -> Sequence[Specimen]:
    cropped = plant.crop_to_plant()
    return [cropped.limit_size(side_px) for side_px in POOL_SIDES_PX]


def _shrink_frame(annotated: AnnotatedImage) -> FrameView:
    image = rescale(annotated.image, min(1, STORED_LONG_SIDE_PX / max(annotated.image.shape)))
    size = image.shape[1], image.shape[0]
    empty_mask = np.zeros(annotated.instances.shape, bool)
    unknown = empty_mask if annotated.unknown_foliage is None else annotated.unknown_foliage
    unseparated = empty_mask if annotated.unseparated is None else annotated.unseparated
    regions = np.dstack([(annotated.instances > 0) | unseparated, unknown, unseparated]) * np.uint8(255)
    separated_instances = np.where(unseparated, 0, annotated.instances)
    instances = cv2.resize(separated_instances, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return FrameView(image, resize(regions, *size), instances)
