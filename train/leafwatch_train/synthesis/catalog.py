"""Reads the public datasets of the starter models into one annotated form."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Image, Mask
from leafwatch.image_io import list_images, read_photo
from leafwatch.inference.session import count_usable_cores
from leafwatch.progress import track_progress
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.examples import subsample_evenly
from leafwatch_train.data.sample import Split
from leafwatch_train.synthesis import masking
from leafwatch_train.synthesis.sam import CachedSam
from leafwatch_train.synthesis.sources import SOURCES, is_held_out

Health = Literal["healthy", "symptomatic", "unclear"]

MIN_IMAGES_PER_SOURCE = 4
MAX_IMAGES_PER_SOURCE = 400
CLOSED_CANOPY_FRACTION = 0.8
RAFT_LABEL_NAMES = {"dead": "necrosis"}
NECROTIC_DISEASES = ("spot", "blight", "rust", "rot", "scab")
YELLOWING_DISEASES = ("virus", "mold")


@dataclass(frozen=True)
class PlantLabel:
    health: Health
    symptoms: frozenset[str] = frozenset()
    lists_all_symptoms: bool = True


HEALTHY = PlantLabel("healthy")
UNCLEAR = PlantLabel("unclear", lists_all_symptoms=False)
NECROTIC = PlantLabel("symptomatic", frozenset({"necrosis"}), lists_all_symptoms=False)


@dataclass(frozen=True)
class AnnotatedImage:
    image: Image
    instances: Mask  # 0 is background, n is plants[n - 1]
    plants: Sequence[PlantLabel]
    unknown_foliage: Mask | None = None  # pixels that may be plant or background
    unseparated: Mask | None = None  # foliage whose division into plants is unknown
    labeled_boxes: tuple[LabeledBox, ...] = ()
    lesions: Mask | None = None
    empty_holes_xy: Sequence[Sequence[int]] = ()

    def mask_possible_foliage(self) -> Mask:
        """Return the union of `instances`, `unknown_foliage` and `unseparated`."""
        mask = self.instances > 0
        for region in (self.unknown_foliage, self.unseparated):
            if region is not None:
                mask |= region
        return mask


Catalog = dict[str, list[AnnotatedImage]]  # by source name


class CatalogReader:
    def __init__(self, data_directory: Path, cache_directory: Path, effort: float) -> None:
        self._data_directory = data_directory
        self._sam = CachedSam(cache_directory / "masks")
        self._max_image_count = max(MIN_IMAGES_PER_SOURCE, math.ceil(MAX_IMAGES_PER_SOURCE * min(1, 4 * effort)))

    def require_sources(self, source_names: Sequence[str]) -> None:
        required = dict.fromkeys(SOURCES[name].directory.partition("/")[0] for name in source_names)
        missing = [name for name in required if not (self._data_directory / name).is_dir()]
        if missing:
            raise InputError(
                f"{self._data_directory}: expected the datasets of the starter models; missing {', '.join(missing)}"
            )

    def read_catalog(self, names: Sequence[str], split: Split) -> Catalog:
        with ThreadPoolExecutor(count_usable_cores()) as executor:
            images = executor.map(lambda name: list(self._read_source(name, split)), names)
            return dict(zip(names, track_progress(images, f"reading {split}", len(names)), strict=True))

    def read_unlabeled_rafts(self) -> list[Image]:
        directory = self._data_directory / SOURCES["rafts"].directory / "train"
        labeled = {directory / name for name in json.loads((directory / "plants.json").read_bytes())}
        paths = [path for path in list_images(directory / "images") if path not in labeled]
        return [read_photo(path) for path in subsample_evenly(paths, self._max_image_count)]

    def _read_source(self, name: str, split: Split) -> Iterator[AnnotatedImage]:
        root = self._data_directory / SOURCES[name].directory
        if name == "rafts":
            return self._read_rafts(root / split)
        if name == "tipburn":
            samples = AnnotatedDataset.from_directory("detect", root).list_samples(split)
            samples = list(subsample_evenly(samples, self._max_image_count))
            return (annotate_canopy(sample.load_image(), sample.labeled_boxes) for sample in samples)
        if (root / split).is_dir():
            paths = [path for path in list_images(root / split) if path.parent.name != "masks"]
        else:
            paths = [path for path in list_images(root) if not is_held_out(path)]
        if not paths:
            raise InputError(f"{root}: expected images for the split '{split}'")
        annotate = self._annotate_spotted_leaf if name == "leaf-spots" else ANNOTATORS[name]
        return (annotate(read_photo(path), path) for path in subsample_evenly(paths, self._max_image_count))

    def _read_rafts(self, directory: Path) -> Iterator[AnnotatedImage]:
        entries = subsample_evenly(
            list(json.loads((directory / "plants.json").read_bytes()).items()), self._max_image_count
        )
        for name, entry in entries:
            image = read_photo(directory / name)
            ignore_boxes = [Box(*box) for box in entry["ignore"]]
            boxes = [Box(*plant["box"]) for plant in entry["plants"]]
            instances = self._sam.get_instances(self._get_cache_key(directory / name), image, boxes + ignore_boxes)
            instances, unseparated, unknown = masking.complete_raft_masks(image, instances, boxes, ignore_boxes)
            labels = []
            for plant in entry["plants"]:
                symptoms = frozenset(RAFT_LABEL_NAMES.get(symptom, symptom) for symptom in plant["symptoms"])
                labels.append(PlantLabel(plant["condition"], symptoms))
            yield AnnotatedImage(image, instances, labels, unknown, unseparated, empty_holes_xy=entry["empty_holes"])

    def _annotate_spotted_leaf(self, image: Image, path: Path) -> AnnotatedImage:
        leaf = masking.mask_green_leaf(image)
        sam_mask = self._sam.get_instances(self._get_cache_key(path), image, [Box.from_mask(leaf)]) > 0
        return AnnotatedImage(image, masking.add_lesions_to_leaf(leaf, sam_mask).view(np.uint8), [NECROTIC])

    def _get_cache_key(self, path: Path) -> str:
        return str(path.relative_to(self._data_directory))


def annotate_canopy(image: Image, labeled_boxes: tuple[LabeledBox, ...]) -> AnnotatedImage:
    """A closed canopy counts as one plant. In an open one, a patch of foliage may hold several."""
    instances = masking.label_patches(masking.mask_foliage_by_color(image))
    unseparated = None if (instances > 0).mean() >= CLOSED_CANOPY_FRACTION else instances > 0
    labels = [UNCLEAR if labeled_boxes else HEALTHY] * int(instances.max())
    return AnnotatedImage(image, instances, labels, unseparated=unseparated, labeled_boxes=labeled_boxes)


def read_paired_mask(image_path: Path) -> Mask:
    """Read the mask of `image_path` from the `masks` directory beside its own."""
    return read_photo(image_path.parent.parent / "masks" / f"{image_path.stem}.png")[..., 0]


def _annotate_masked_plant(image: Image, path: Path) -> AnnotatedImage:
    return AnnotatedImage(image, (read_paired_mask(path) > 127).view(np.uint8), [HEALTHY])


def _annotate_drive(image: Image, path: Path) -> AnnotatedImage:
    instances = np.ascontiguousarray(read_paired_mask(path))
    return AnnotatedImage(image, instances, [HEALTHY] * int(instances.max()))


def _annotate_coffee(image: Image, path: Path) -> AnnotatedImage:
    mask = read_paired_mask(path)
    lesions = mask == 255
    return AnnotatedImage(image, (mask > 0).view(np.uint8), [NECROTIC if lesions.any() else HEALTHY], lesions=lesions)


def _annotate_cup(image: Image, path: Path) -> AnnotatedImage:
    label = HEALTHY if path.parent.name == "healthy" else NECROTIC
    return AnnotatedImage(image, masking.mask_cup_plant(image).view(np.uint8), [label])


def _annotate_harvested(image: Image, _: Path) -> AnnotatedImage:
    return AnnotatedImage(image, masking.mask_green_leaf(image, fill_holes=False).view(np.uint8), [HEALTHY])


def _annotate_timelapse(image: Image, _: Path) -> AnnotatedImage:
    instances = masking.label_patches(masking.mask_saturated_green(image))
    return AnnotatedImage(image, instances, [HEALTHY] * int(instances.max()))


def _annotate_other_plant(image: Image, path: Path) -> AnnotatedImage:
    directory_name = path.parent.name
    if any(word in directory_name for word in NECROTIC_DISEASES):
        label = NECROTIC
    elif any(word in directory_name for word in YELLOWING_DISEASES):
        label = replace(NECROTIC, symptoms=frozenset({"yellow"}))
    else:
        label = replace(NECROTIC, symptoms=frozenset()) if "mildew" in directory_name else HEALTHY
    foliage, unknown = masking.mask_field_foliage(image)
    return AnnotatedImage(image, foliage.view(np.uint8), [label], unknown)


def _create_annotator(
    mask_image: Callable[[Image], masking.MaskedImage], label: PlantLabel
) -> Callable[[Image, Path], AnnotatedImage]:
    def annotate_image(image: Image, _: Path) -> AnnotatedImage:
        masked = mask_image(image)
        return AnnotatedImage(image, masked.instances, [label] * int(masked.instances.max()), masked.unknown_foliage)

    return annotate_image


ANNOTATORS: dict[str, Callable[[Image, Path], AnnotatedImage]] = {
    "greenhouse": _annotate_masked_plant,
    "cups": _annotate_cup,
    "harvested": _annotate_harvested,
    "timelapse": _annotate_timelapse,
    "drive": _annotate_drive,
    "heads": _create_annotator(masking.mask_head, HEALTHY),
    "crates": _create_annotator(masking.mask_crate, HEALTHY),
    "trays": _create_annotator(masking.mask_raft, UNCLEAR),
    "other-plants": _annotate_other_plant,
    "komatsuna": _annotate_masked_plant,
    "coffee": _annotate_coffee,
    "banana": _create_annotator(masking.mask_leaf_on_black, UNCLEAR),
    "basil": _create_annotator(masking.mask_green_foliage, HEALTHY),
}
