"""Training views of single plants, cropped as the device crops them, with masks as inexact as a segmenter's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Floats, Image, Mask
from leafwatch.resizing import resize
from leafwatch_train.synthesis.asset_pool import AssetPool
from leafwatch_train.synthesis.specimen import MAX_PLANT_PX, SYMPTOM_BITS, UNKNOWN, Specimen
from leafwatch_train.transforms.geometric import warp_image
from leafwatch_train.transforms.lighting import randomize_lighting
from leafwatch_train.transforms.photometric import jitter_exposure
from leafwatch_train.transforms.sampling import choose_item, choose_weighted

# Relative frequencies. The rafts have nearly all the real symptoms on whole lettuce.
POOL_WEIGHTS = {
    "rafts": 18,
    "unlabeled rafts": 8,
    "greenhouse": 6,
    "cups": 5,
    "leaf-spots": 5,
    "tipburn": 3.5,
    "timelapse": 2,
    "harvested": 1.5,
    "heads": 1.5,
    "drive": 1.5,
    "trays": 0.4,
    "crates": 0.1,
    "synthetic lettuce": 46,
    "synthetic leaves": 12,
    "other-plants": 10,
    "synthetic other crops": 7,
    "banana": 2.5,
    "coffee": 2,
    "komatsuna": 1,
    "basil": 0.7,
    "no plant": 4,
    "false plants": 16,
}
CLOSE_UP_FRACTION = 0.25
NEW_BACKGROUND_FRACTION = 0.35
LOW_RESOLUTION_FRACTION = 0.3
MIN_CLOSE_UP_PLANT_PX = 130
MIN_RESOLUTION_PX = 56
MIN_VISIBLE_SYMPTOM_FRACTION = 0.0015  # of the view


@dataclass(frozen=True)
class PlantView:
    image: Image
    mask: Mask  # 0 to 255
    symptom_map: Mask
    targets: Floats
    specimen: Specimen


@dataclass(frozen=True)
class PlantViewSampler:
    assets: AssetPool
    pools: Mapping[str, Sequence[Specimen]]
    pool_weights: Mapping[str, float]

    @classmethod
    def from_assets(cls, assets: AssetPool) -> PlantViewSampler:
        assets.load_pools()
        pools = {
            **assets.real_plants,
            "synthetic lettuce": [plant.limit_size(MAX_PLANT_PX) for plant in assets.synthetic_lettuce],
            "synthetic leaves": assets.synthetic_leaves,
            "synthetic other crops": assets.synthetic_other_crops,
            "no plant": assets.non_plants,
        }
        return cls(assets, pools, POOL_WEIGHTS)

    def with_pools(self, pools: Mapping[str, Sequence[Specimen]]) -> PlantViewSampler:
        return replace(self, pools={**self.pools, **pools})

    def with_weights(self, pool_weights: Mapping[str, float]) -> PlantViewSampler:
        return replace(self, pool_weights={**self.pool_weights, **pool_weights})

    def sample_view(self, rng: Generator, side_px: int, margin: float) -> PlantView:
        """`margin` is the context on each side, as a fraction of the plant's longer side."""
        weights = {name: weight for name, weight in self.pool_weights.items() if self.pools.get(name)}
        specimen = choose_item(rng, self.pools[choose_weighted(rng, weights)])
        is_large = np.ptp(specimen.hull_xy, axis=0).max() >= MIN_CLOSE_UP_PLANT_PX
        is_close_up = is_large and rng.random() < CLOSE_UP_FRACTION
        matrix = _sample_transform(rng, specimen, side_px, margin, is_close_up)
        size = (side_px, side_px)
        mask = warp_image(specimen.mask * np.uint8(255), matrix, size, cv2.BORDER_CONSTANT)
        if cv2.mean(mask)[0] < 20 and is_close_up:
            return self.sample_view(rng, side_px, margin)
        symptom_map = cv2.warpAffine(specimen.symptom_map, matrix, size, flags=cv2.INTER_NEAREST)
        if specimen.has_background and rng.random() >= NEW_BACKGROUND_FRACTION:
            image = warp_image(specimen.image, matrix, size, cv2.BORDER_REFLECT)
        else:
            image = self._replace_background(rng, warp_image(specimen.image, matrix, size, cv2.BORDER_CONSTANT), mask)
        if rng.random() < LOW_RESOLUTION_FRACTION:
            low_px = int(rng.integers(MIN_RESOLUTION_PX, side_px))
            image = resize(resize(image, low_px, low_px), side_px, side_px)
        image = randomize_lighting(rng, image, min_gain=0.65) if rng.random() < 0.7 else jitter_exposure(rng, image)
        targets = _restrict_targets(specimen, symptom_map) if is_close_up else specimen.targets
        return PlantView(image, _degrade_mask(rng, mask), symptom_map, targets, specimen)

    def _replace_background(self, rng: Generator, image: Image, alpha: Mask) -> Image:
        if alpha.min() == 255:
            return image
        side_px = len(image)
        background = self.assets.sample_background(rng, side_px, side_px, (0.5, 2))
        if rng.random() < 0.3:  # a neighbor's symptoms are not this plant's
            neighbor = choose_item(rng, self.pools["synthetic lettuce"])
            direction = rng.uniform(0, 2 * np.pi)
            scale = side_px / len(neighbor.mask)
            offset_xy = 0.72 * side_px * np.array([[np.cos(direction)], [np.sin(direction)]])
            matrix = np.hstack([scale * np.eye(2), offset_xy])
            neighbor_mask = warp_image(neighbor.mask.view(np.uint8), matrix, (side_px, side_px), cv2.BORDER_CONSTANT)
            neighbor_image = warp_image(neighbor.image, matrix, (side_px, side_px), cv2.BORDER_CONSTANT)
            cv2.copyTo(neighbor_image, neighbor_mask, background)
        weight = alpha * np.float32(1 / 255)
        lighting = 1 - np.float32(rng.uniform(0, 0.8)) * cv2.blur(weight, (side_px // 14, side_px // 14))
        background = cv2.multiply(background, cv2.merge([lighting] * 3), dtype=cv2.CV_8U)
        return cv2.blendLinear(image, background, weight, 1 - weight)


def _sample_transform(rng: Generator, specimen: Specimen, side_px: int, margin: float, is_close_up: bool) -> Floats:
    """Return the affine map from the specimen to a square view of its rotated box."""
    is_frame_filling = specimen.has_background and specimen.mask.mean() > 0.45
    is_axis_aligned = rng.random() < (0.8 if is_frame_filling else 0.3)
    angle = np.pi / 2 * rng.integers(4) if is_axis_aligned else rng.uniform(0, 7)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    rotation[0] *= rng.choice([-1, 1])  # mirrors half of the views
    hull_xy = specimen.hull_xy @ rotation.T
    low_xy = hull_xy.min(0)
    high_xy = hull_xy.max(0) + 1
    extent_xy = high_xy - low_xy
    if is_close_up:
        crop_size_xy = extent_xy * np.clip(rng.uniform(0.35, 0.85) * rng.uniform(0.8, 1.25, 2), 0.3, 1)
        low_xy = low_xy + (extent_xy - crop_size_xy) * rng.beta(1.5, 1.5, 2)
        high_xy = low_xy + crop_size_xy
    else:
        # At the frame's edge the device has no margin.
        has_margin = rng.random((2, 2)) > (0.8 if is_frame_filling else 0.1)
        margins = np.where(has_margin, margin * extent_xy.max(), 0)
        jitter = rng.normal(0, 0.025, (2, 2)) * extent_xy
        low_xy = low_xy - margins[0] + jitter[0]
        high_xy = high_xy + margins[1] + jitter[1]
    scale_xy = side_px / np.maximum(high_xy - low_xy, 4)
    return np.asarray(np.hstack([rotation, -low_xy[:, None]]) * scale_xy[:, None])


def _restrict_targets(specimen: Specimen, symptom_map: Mask) -> Floats:
    """Return the targets of a partial view. A symptom outside it is absent only if the map is exact."""
    targets = specimen.targets.copy()
    min_area_px = MIN_VISIBLE_SYMPTOM_FRACTION * symptom_map.size * (1 if specimen.has_exact_map else 5)
    for index, bit in enumerate(SYMPTOM_BITS.values(), start=1):
        if targets[index] <= 0.5:
            continue
        area_px = np.count_nonzero(symptom_map & bit)
        if area_px < min_area_px:
            targets[index] = 0 if specimen.has_exact_map and not area_px else UNKNOWN
    if targets[0] > 0.5 and targets[1:].max() <= 0.5:
        targets[0] = 0 if specimen.has_exact_map and not symptom_map.any() else UNKNOWN
    return targets


def _degrade_mask(rng: Generator, mask: Mask) -> Mask:
    side_px = len(mask)
    kernel_px = choose_item(rng, [1, 3, 3, 5, 7])
    kernel = np.ones((kernel_px, kernel_px), np.uint8)
    operation = choose_item(rng, [cv2.MORPH_DILATE, cv2.MORPH_ERODE, cv2.MORPH_CLOSE, cv2.MORPH_CLOSE])
    coarse_px = int(rng.integers(side_px // 6, side_px // 2))
    coarse = resize(cv2.morphologyEx(mask, operation, kernel), coarse_px, coarse_px)
    if rng.random() < 0.08:  # the segmenter adds a pot, a shadow or a gap
        points_xy = np.argwhere(coarse.max() <= coarse.T).astype(np.int32)
        cv2.fillConvexPoly(coarse, cv2.convexHull(points_xy), (255,))
    _, degraded = cv2.threshold(resize(coarse, side_px, side_px), 127, 255, cv2.THRESH_BINARY)
    return np.asarray(degraded)
