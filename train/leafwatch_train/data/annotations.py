"""Detects the annotation format of a data directory, and reads its samples."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Mask
from leafwatch.image_io import read_image_bounds
from leafwatch_train.data.directory import DataDirectory, ImageIndex
from leafwatch_train.data.formats.class_directories import read_class_directories
from leafwatch_train.data.formats.coco import CocoImage, read_coco
from leafwatch_train.data.formats.masks import create_instance_map, fill_polygons, read_mask
from leafwatch_train.data.formats.validation import validate_declared_size
from leafwatch_train.data.formats.voc import read_voc
from leafwatch_train.data.formats.yolo import read_class_names, read_yolo_boxes, read_yolo_polygons
from leafwatch_train.data.input_errors import ErrorCollector, attribute_errors
from leafwatch_train.data.sample import Sample

SampleReader = Callable[[Path, Path, Box], Sample]  # label file, image path, image bounds
CocoSampleFactory = Callable[[CocoImage, Path, Path, Box], Sample]  # the COCO entry, and then the same

log = logging.getLogger(__name__)


class Annotations(NamedTuple):
    samples: list[Sample]
    label_files: Mapping[Path, Path]  # by image path; a label file's name may denote the split


def read_classification_annotations(directory: DataDirectory) -> Annotations:
    return Annotations(read_class_directories(directory), {})


def read_detection_annotations(directory: DataDirectory) -> Annotations:
    """Try Pascal VOC, COCO and YOLO, in this order."""
    index = ImageIndex(directory.images)
    voc_files = _pair_label_files(index, directory.list_files([".xml"]))
    if voc_files:
        return _read_label_files(directory, voc_files, _read_voc_sample, include_negatives=True)
    coco_annotations = _read_coco_files(directory, index, _create_coco_box_sample)
    if coco_annotations:
        return coco_annotations
    yolo_files, _ = index.pair_label_files(directory.list_files([".txt"]))
    if yolo_files:
        read_sample = partial(_read_yolo_box_sample, read_class_names(directory))
        return _read_label_files(directory, yolo_files, read_sample, include_negatives=True)
    raise InputError(
        f"{directory.root}: no labels to detect with; "
        "expected Pascal VOC or YOLO files named like their images, or a COCO file"
    )


def read_segmentation_annotations(directory: DataDirectory) -> Annotations:
    """Try mask images, COCO and YOLO, in this order."""
    index = ImageIndex(directory.images)
    if directory.masks:
        mask_files = _pair_label_files(index, directory.masks)
        return _read_label_files(directory, mask_files, _read_mask_sample, include_negatives=False)
    coco_annotations = _read_coco_files(directory, index, _create_coco_mask_sample)
    if coco_annotations:
        return coco_annotations
    yolo_files, _ = index.pair_label_files(directory.list_files([".txt"]))
    if yolo_files:
        return _read_label_files(directory, yolo_files, _read_yolo_polygon_sample, include_negatives=True)
    raise InputError(
        f"{directory.root}: no labels to segment with; "
        "expected a masks/ directory with masks named like their images, or COCO or YOLO polygons"
    )


def _pair_label_files(index: ImageIndex, label_files: Sequence[Path]) -> dict[Path, Path]:
    files_by_image, unmatched_files = index.pair_label_files(label_files)
    if files_by_image and unmatched_files:
        log.warning(
            "skipping %d label files that have no image of the same name, such as %s",
            len(unmatched_files),
            unmatched_files[0],
        )
    return files_by_image


def _read_label_files(
    directory: DataDirectory, label_files: Mapping[Path, Path], read_sample: SampleReader, include_negatives: bool
) -> Annotations:
    samples = {}
    errors = ErrorCollector()
    for image_path, label_file in label_files.items():
        with errors.collect_errors():
            with attribute_errors(image_path):
                bounds = read_image_bounds(image_path)
            with attribute_errors(label_file):
                samples[image_path] = read_sample(label_file, image_path, bounds)
    errors.raise_collected()
    return Annotations(_list_samples(directory, samples, include_negatives), label_files)


def _read_coco_files(
    directory: DataDirectory, index: ImageIndex, create_sample: CocoSampleFactory
) -> Annotations | None:
    """Return None if no JSON file in `directory` lists images in COCO format."""
    entries = [(path, entry) for path in directory.list_files([".json"]) for entry in read_coco(path)]
    if not entries:
        return None
    samples = {}
    label_files: dict[Path, Path] = {}
    errors = ErrorCollector()
    for label_file, entry in entries:
        with errors.collect_errors(), attribute_errors(f"{label_file}: {entry.file_name}"):
            image_path = index.find_image(entry.file_name, label_file)
            if not image_path:
                raise InputError(f"no such image in {directory.root}")
            if label_files.setdefault(image_path, label_file) != label_file or image_path in samples:
                raise InputError(f"the image is also listed in {label_files[image_path]}; keep one entry")
            bounds = read_image_bounds(image_path)
            validate_declared_size(entry.declared_size, bounds, image_path)
            samples[image_path] = create_sample(entry, label_file, image_path, bounds)
    errors.raise_collected()
    return Annotations(_list_samples(directory, samples, include_negatives=False), label_files)


def _list_samples(directory: DataDirectory, annotated: Mapping[Path, Sample], include_negatives: bool) -> list[Sample]:
    """Return the samples in the order of `directory.images`.

    VOC and YOLO tools write no file for an image without objects. With `include_negatives`, such an image is a
    negative sample, unless its directory has no annotated image at all.
    """
    annotated_directories = {image_path.parent for image_path in annotated} if include_negatives else set()
    samples = []
    negatives = []
    skipped = []
    for image_path in directory.images:
        if image_path in annotated:
            samples.append(annotated[image_path])
        elif image_path.parent in annotated_directories:
            samples.append(Sample(image_path))
            negatives.append(image_path)
        else:
            skipped.append(image_path)
    if negatives:
        log.warning("%d images have no label file and count as empty, such as %s", len(negatives), negatives[0])
    if skipped:
        log.warning("skipping %d images that have no labels, such as %s", len(skipped), skipped[0])
    return samples


def _read_voc_sample(label_file: Path, image_path: Path, bounds: Box) -> Sample:
    return Sample(image_path, labeled_boxes=read_voc(label_file, image_path, bounds))


def _read_yolo_box_sample(class_names: Mapping[int, str], label_file: Path, image_path: Path, bounds: Box) -> Sample:
    return Sample(image_path, labeled_boxes=read_yolo_boxes(label_file, class_names, bounds))


def _read_yolo_polygon_sample(label_file: Path, image_path: Path, bounds: Box) -> Sample:
    polygons = read_yolo_polygons(label_file, bounds)

    def draw_instances() -> Mask:
        return create_instance_map((fill_polygons([polygon], bounds) for polygon in polygons), bounds)

    return Sample(image_path, draw_instances=draw_instances)


def _read_mask_sample(mask_file: Path, image_path: Path, bounds: Box) -> Sample:
    mask_bounds = read_image_bounds(mask_file)
    validate_declared_size((mask_bounds.width, mask_bounds.height), bounds, image_path)

    def draw_instances() -> Mask:
        with attribute_errors(mask_file):
            return read_mask(mask_file)

    return Sample(image_path, draw_instances=draw_instances)


def _create_coco_box_sample(entry: CocoImage, _label_file: Path, image_path: Path, bounds: Box) -> Sample:
    return Sample(image_path, labeled_boxes=entry.parse_boxes(bounds))


def _create_coco_mask_sample(entry: CocoImage, label_file: Path, image_path: Path, bounds: Box) -> Sample:
    if not entry.has_segmentation:
        raise InputError("an annotation has only a box; a segmenter requires polygons or masks")

    def draw_instances() -> Mask:
        with attribute_errors(label_file):
            return entry.draw_instances(bounds)

    return Sample(image_path, draw_instances=draw_instances)
