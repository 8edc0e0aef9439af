"""Synthetic training plants: real lettuce with transplanted or painted symptoms, simulated lettuce, and other crops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Image, Mask
from leafwatch.resizing import rescale
from leafwatch.simulator.plant import Condition, Cultivar, apply_lens_blur, draw_healthy_plant
from leafwatch.simulator.rosette import GrowthHabit, generate_rosette
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES, Canvas
from leafwatch.simulator.texture import generate_noise, to_uint8_image
from leafwatch.vision.components import find_connected_components
from leafwatch_train.synthesis import detached_leaves, painting
from leafwatch_train.synthesis.catalog import CLOSED_CANOPY_FRACTION, Catalog
from leafwatch_train.synthesis.lesions import LesionPainter, extract_lesions
from leafwatch_train.synthesis.masking import fill_from_background
from leafwatch_train.synthesis.specimen import (
    FOREIGN_BIT,
    HEALTHY_LABEL,
    NUTRIENT_LABELS,
    SYMPTOM_BITS,
    UNKNOWN,
    Specimen,
    create_non_lettuce_specimen,
    create_targets,
)
from leafwatch_train.synthesis.tracing import Cutout, create_offset_grid, randomize_pose, trace_canvas
from leafwatch_train.transforms.geometric import compute_view_matrix, warp_image
from leafwatch_train.transforms.sampling import choose_item, choose_weighted

RADII_PX = (60, 150)
LARGE_RADII_PX = (150, 440)
LARGE_FRACTION = 0.16
# Of 255, in any channel.
MIN_COLOR_CHANGE = 22
DISTINCT_COLOR_CHANGE = 38
MIN_SYMPTOM_FRACTION = 0.0012  # of the plant's area
SIMULATED_FRACTION = 0.46
CANOPY_FRACTION = 0.1
RED_FRACTION = 0.32
HARD_NEGATIVE_FRACTION = 0.5
LARGE_SIMULATED_FRACTION = 0.55
LARGE_CANOPY_FRACTION = 0.7
MIN_SPECK_PLANT_RADIUS_PX = 150
LEAF_RADII_PX = (80, 150)
LEAF_MIX = {"healthy": 0.42, "transplanted": 0.44, "chewed": 0.14}
LETTUCE_SHAPE_FRACTION = 0.15  # of other crops' leaves
# The relative frequency with which each source provides the healthy base plant.
BASE_WEIGHTS = {"rafts": 5, "greenhouse": 4, "cups": 1, "harvested": 1, "timelapse": 0.7, "heads": 1.5, "drive": 0.4}
REAL_PLANT_MIX = {"healthy": 0.32, "deficiency": 0.1, "painted": 0.09, "transplanted": 0.44, "foreign": 0.05}
SIMULATED_PLANT_MIX = {"healthy": 0.36, "deficiency": 0.19, "painted": 0.36, "transplanted": 0.02, "foreign": 0.07}
VISIBLE_SYMPTOMS = {"potassium": "necrosis", "calcium": "tipburn", "magnesium": "yellow"}
OTHER_CROP_PROBABILITIES = {"coffee": 0.5, "banana": 0.32, "komatsuna": 0.07, "basil": 0.11}
SINGLE_LEAF_SOURCES = ("coffee", "banana")
LESION_SOURCES = ("rafts", "leaf-spots", "cups", "other-plants", "coffee")


@dataclass(frozen=True)
class PlantSynthesizer:
    healthy_by_source: Mapping[str, Sequence[Specimen]]
    canopies: Sequence[Image]
    specks: Sequence[painting.Speck]
    lesion_painter: LesionPainter
    other_crops: Sequence[Sequence[Specimen]]

    @classmethod
    def from_catalog(cls, catalog: Catalog, specimens: Mapping[str, Sequence[Specimen]]) -> PlantSynthesizer:
        healthy = {name: [plant for plant in specimens.get(name, ()) if plant.targets[0] == 0] for name in BASE_WEIGHTS}
        canopies = []
        for annotated in catalog["tipburn"]:
            is_healthy = annotated.instances > 0
            if is_healthy.mean() >= CLOSED_CANOPY_FRACTION:
                for labeled in annotated.labeled_boxes:
                    is_healthy[labeled.box.intersect(Box.from_image(is_healthy)).slices] = False
                canopies.append(fill_from_background(annotated.image, is_healthy))
        lesions = [extract_lesions(specimens.get(name, ())) for name in LESION_SOURCES]
        return cls(
            {name: plants for name, plants in healthy.items() if plants},
            canopies,
            painting.extract_specks(catalog["tipburn"]),
            LesionPainter([source for source in lesions if source]),
            [specimens[name] for name in OTHER_CROP_PROBABILITIES],
        )

    def create_lettuce(self, rng: Generator) -> Specimen:
        is_large = rng.random() < LARGE_FRACTION
        radii_px = LARGE_RADII_PX if is_large else RADII_PX
        radius_px = round(np.exp(rng.uniform(*np.log(radii_px))))
        cultivar: Cultivar = "red" if rng.random() < RED_FRACTION else "green"
        if rng.random() < (LARGE_SIMULATED_FRACTION if is_large else SIMULATED_FRACTION):
            canvas = draw_healthy_plant(rng, radius_px, cultivar)
            return self._add_symptoms(canvas, choose_weighted(rng, SIMULATED_PLANT_MIX), apply_lens_blur)
        if self.canopies and rng.random() < (LARGE_CANOPY_FRACTION if is_large else CANOPY_FRACTION):
            plant = self._cut_from_canopy(rng, radius_px)
            enlargement = 1.0
        else:
            cutout = _create_cutout(choose_item(rng, self._choose_healthy_source(rng)))
            radius_px = max(RADII_PX[0], min(radius_px, round(1.4 * cutout.radius_px)))
            plant = randomize_pose(rng, cutout, radius_px)
            enlargement = radius_px / cutout.radius_px
        image = painting.recolor_green(rng, plant.image, plant.mask) if rng.random() < 0.6 else plant.image
        red, green, _ = image[plant.mask][::7].mean(0)
        if cultivar == "red" and green > red and rng.random() < 0.35:
            image = painting.recolor_red(rng, image)
        canvas = trace_canvas(rng, Cutout(image, plant.mask))
        if rng.random() < HARD_NEGATIVE_FRACTION:
            painting.paint_hard_negative(canvas)
        # A painted symptom must be no sharper than the image under it.
        sigma = 0.4 * max(1, enlargement)
        return self._add_symptoms(
            canvas, choose_weighted(rng, REAL_PLANT_MIX), lambda image: cv2.GaussianBlur(image, (0, 0), sigma)
        )

    def create_lettuce_leaf(self, rng: Generator) -> Specimen:
        radius_px = int(rng.integers(*LEAF_RADII_PX))
        if self.canopies and rng.random() < 0.6:
            canopy = choose_item(rng, self.canopies)
            source = Cutout(canopy, np.ones(canopy.shape[:2], bool))
        else:
            plants = self._choose_healthy_source(rng)
            candidates = [_create_cutout(choose_item(rng, plants)) for _ in range(4)]
            source = max(candidates, key=lambda cutout: cutout.radius_px)
        leaf = detached_leaves.create_leaf(rng, source, radius_px)
        image = painting.recolor_green(rng, leaf.image, leaf.mask) if rng.random() < 0.7 else leaf.image
        if rng.random() < 0.4:
            image = _sharpen_image(rng, image)
        canvas = trace_canvas(rng, Cutout(image, leaf.mask))
        if rng.random() < HARD_NEGATIVE_FRACTION:
            painting.paint_hard_negative(canvas)
        return self._add_symptoms(canvas, choose_weighted(rng, LEAF_MIX), lambda image: image)

    def _choose_healthy_source(self, rng: Generator) -> Sequence[Specimen]:
        name = choose_weighted(rng, {name: BASE_WEIGHTS[name] for name in self.healthy_by_source})
        return self.healthy_by_source[name]

    def _add_symptoms(self, canvas: Canvas, kind: str, blur: Callable[[Image], Image]) -> Specimen:
        rng = canvas.rng
        symptom_map = np.zeros(canvas.mask.shape, np.uint8)
        deficiency = choose_item(rng, list(DEFICIENCIES)) if kind == "deficiency" else None
        by_label: dict[str, float] = {}
        for label, paint in self._choose_painters(canvas, kind, deficiency):
            colors_before = canvas.color.copy()
            mask_before = canvas.mask.copy()
            box_count = len(canvas.labeled_boxes)
            paint(canvas)
            change = cv2.absdiff(canvas.color, colors_before).max(axis=2)
            change[~canvas.mask] = 255  # the painter removed this tissue
            change[~mask_before] = 0
            is_changed = change > MIN_COLOR_CHANGE
            if label in SYMPTOM_BITS:
                is_distinct = (
                    np.count_nonzero(change > DISTINCT_COLOR_CHANGE) >= MIN_SYMPTOM_FRACTION * mask_before.sum()
                )
                is_distinct &= (kind, label) != ("painted", "tipburn")  # specks are too small for a plant's view
                by_label[label] = 1 if is_distinct else by_label.get(label, UNKNOWN)
            symptom_map[is_changed] |= SYMPTOM_BITS.get(label, FOREIGN_BIT)
            if label in SYMPTOM_BITS and len(canvas.labeled_boxes) == box_count:
                _add_region_boxes(canvas, label, is_changed)
        any_symptom = 0 if kind == "healthy" else UNKNOWN
        if 1 in by_label.values():
            any_symptom = 1
        if kind == "transplanted" and "tipburn" in by_label:
            nutrient_index = UNKNOWN  # it has the calcium pattern, though its plant had no calcium deficiency
        else:
            nutrient_index = NUTRIENT_LABELS.index(deficiency or HEALTHY_LABEL)
        return Specimen(
            Condition(deficiency=deficiency, defects=tuple(by_label) if kind == "painted" else ()),
            blur(to_uint8_image(canvas.color)),
            canvas.mask,
            tuple(canvas.labeled_boxes),
            symptom_map,
            create_targets(any_symptom, by_label, UNKNOWN if kind == "foreign" else 0),
            nutrient_index,
        )

    def _choose_painters(
        self, canvas: Canvas, kind: str, deficiency: str | None
    ) -> list[tuple[str, Callable[[Canvas], None]]]:
        rng = canvas.rng
        if deficiency:
            return [(VISIBLE_SYMPTOMS[deficiency], DEFICIENCIES[deficiency])]
        if kind == "foreign":
            return [("foreign", painting.paint_unlabeled_anomaly)]
        if kind == "chewed":
            return [("broken", detached_leaves.cut_insect_holes)]
        if kind == "transplanted":
            painters = self.lesion_painter.get_painters()
            weights = {index: painter.weight for index, painter in enumerate(painters)}
            selected = [painters[choose_weighted(rng, weights)] for _ in range(rng.choice([1, 1, 1, 2]))]
            return [(painter.label, painter.paint) for painter in selected]
        if kind == "painted":
            defects = dict(DEFECTS)
            if self.specks and canvas.rosette.radius_px >= MIN_SPECK_PLANT_RADIUS_PX and rng.random() < 0.5:
                defects["tipburn"] = lambda canvas: painting.paste_specks(canvas, self.specks)
            labels = rng.choice(list(defects), rng.choice([1, 1, 2, 3]), replace=False).tolist()
            return [(label, defects[label]) for label in labels]
        return []

    def create_other_crop(self, rng: Generator) -> Specimen:
        """Color and outline are randomized, so that only structure and texture distinguish it from lettuce."""
        image, mask = self._compose_other_crop(rng)
        if mask.any() and rng.random() < 0.6:
            image = painting.recolor_green(rng, image, mask)
            if rng.random() < RED_FRACTION:
                image = painting.recolor_red(rng, image)
        if mask.mean() > 0.05 and rng.random() < 0.8:  # otherwise a symptom would be evidence for lettuce
            canvas = trace_canvas(rng, Cutout(image, mask))
            painters = [painter.paint for painter in self.lesion_painter.get_painters()]
            painters += [self.lesion_painter.paste_spots, self.lesion_painter.paint_speckles] * 3
            painters += [painting.paint_random_symptoms] * 5
            paint = choose_item(rng, painters)
            paint(canvas)
            image = to_uint8_image(canvas.color)
            mask = canvas.mask
        if rng.random() < 0.4:
            image = _sharpen_image(rng, image)
        return create_non_lettuce_specimen(image, mask, has_background=False)

    def _compose_other_crop(self, rng: Generator) -> tuple[Image, Mask]:
        """Return one plant, or overlapping leaves that may have a lobed or a lettuce-shaped outline."""
        radius_px = int(rng.integers(60, 140))
        crop_index = rng.choice(len(self.other_crops), p=list(OTHER_CROP_PROBABILITIES.values()))
        specimens = self.other_crops[crop_index]
        has_single_leaves = list(OTHER_CROP_PROBABILITIES)[crop_index] in SINGLE_LEAF_SOURCES
        is_lobed = has_single_leaves and rng.random() < 0.2
        # Only single leaves are combined, since overlapping whole plants would resemble a rosette.
        layer_count = int(rng.choice([1, 1, 1, 1, 1, 2, 4])) if has_single_leaves else 1
        if is_lobed:
            layer_count += 1
        mask: Mask = np.zeros((2 * radius_px, 2 * radius_px), bool)
        image: Image = np.zeros((*mask.shape, 3), np.uint8)
        for _ in range(layer_count):
            layer = randomize_pose(rng, _create_cutout(choose_item(rng, specimens)), radius_px)
            random_shift = rng.integers(-radius_px // 2, radius_px // 2, 2).tolist()
            shift = random_shift if layer_count > 1 else [0, 0]
            layer_mask = np.roll(layer.mask, shift, (0, 1))
            image[layer_mask] = np.roll(layer.image, shift, (0, 1))[layer_mask]
            mask |= layer_mask
        if is_lobed:
            lobed_mask = mask & _create_lobes(rng, radius_px)
            if lobed_mask.mean() > 0.1:
                return image, lobed_mask
        if has_single_leaves and mask.any() and rng.random() < LETTUCE_SHAPE_FRACTION:
            image = fill_from_background(image, mask)
            mask, _, _ = detached_leaves.draw_leaf_shape(rng, radius_px)
        return image, mask

    def _cut_from_canopy(self, rng: Generator, radius_px: int) -> Cutout:
        """Fill a generated outline with a canopy image. At a small scale, its texture resembles a lollo's frills."""
        canopy = choose_item(rng, self.canopies)
        size = (2 * radius_px, 2 * radius_px)
        scale = 2 * radius_px / min(canopy.shape[:2]) / np.exp(rng.uniform(-0.3, 0.7))
        scaled = rescale(canopy, min(1.1, scale))
        matrix = compute_view_matrix(scaled, 1, rng.uniform(0, 360), size)
        outline = generate_rosette(rng, 100, GrowthHabit.sample(rng, 100)).leaf_index > 0
        mask = cv2.resize(outline * np.uint8(255), size, interpolation=cv2.INTER_CUBIC) > 127
        return Cutout(warp_image(scaled, matrix, size), mask)


def _sharpen_image(rng: Generator, image: Image) -> Image:
    return cv2.addWeighted(image, 2.5, cv2.GaussianBlur(image, (0, 0), rng.uniform(1, 4)), -1.5, 0)


def _create_cutout(specimen: Specimen) -> Cutout:
    cropped = specimen.crop_to_plant()
    return Cutout(cropped.image, cropped.mask)


def _add_region_boxes(canvas: Canvas, label: str, is_changed: Mask) -> None:
    """Add a box around each group of changed pixels, for the detectors that train on boxes."""
    gap_px = canvas.rosette.radius_px // 8
    dilated = cv2.dilate(is_changed.view(np.uint8), np.ones((gap_px, gap_px), np.uint8))
    for region in find_connected_components(dilated, 2 * gap_px**2):
        in_region = np.zeros_like(is_changed)
        in_region[region.box.slices] = region.mask
        canvas.add_labeled_box(label, in_region & is_changed)


def _create_lobes(rng: Generator, radius_px: int) -> Mask:
    x, y = create_offset_grid(radius_px)
    distance, angle = cv2.cartToPolar(x, y)
    notch_depth = np.abs(np.sin(rng.integers(2, 8) / 2 * angle + rng.uniform(0, 3)))
    relative_radius = 1 - rng.uniform(0.1, 0.5) * notch_depth + 0.04 * generate_noise(rng, x.shape, radius_px / 2)
    return np.asarray(distance < radius_px * relative_radius)
