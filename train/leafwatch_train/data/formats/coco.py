"""COCO: one JSON file that lists the images with their boxes or segmentations."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Mask
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.formats.masks import create_instance_map, fill_polygons
from leafwatch_train.data.formats.validation import create_labeled_box, read_text
from leafwatch_train.data.input_errors import attribute_errors


@dataclass(frozen=True)
class CocoImage:
    file_name: str
    declared_size: tuple[float, float]
    annotations: Sequence[tuple[str, dict[str, Any]]]  # each with its category's name

    @property
    def has_segmentation(self) -> bool:
        return all(annotation.get("segmentation") for _, annotation in self.annotations)

    def parse_boxes(self, bounds: Box) -> tuple[LabeledBox, ...]:
        labeled_boxes = []
        for label, annotation in self.annotations:
            x, y, width, height = map(float, annotation["bbox"])
            labeled_boxes.append(create_labeled_box(label, (x, y, x + width, y + height), bounds))
        return tuple(labeled_boxes)

    def draw_instances(self, bounds: Box) -> Mask:
        masks = (_decode_segmentation(annotation["segmentation"], bounds) for _, annotation in self.annotations)
        return create_instance_map(masks, bounds)


def read_coco(path: Path) -> list[CocoImage]:
    """Return an empty list for a JSON file that is not in COCO format."""
    with attribute_errors(path):
        text = read_text(path)
        if '"images"' not in text:
            return []
        document = json.loads(text)
        if not isinstance(document, dict) or "annotations" not in document:
            return []
        return _parse_document(document)


def _parse_document(document: dict[str, Any]) -> list[CocoImage]:
    category_names = {
        str(category["id"]): "" if category["name"] is None else str(category["name"])
        for category in document["categories"]
    }
    annotations_by_image = defaultdict(list)
    for annotation in document["annotations"]:
        category_id = str(annotation["category_id"])
        if category_id not in category_names:
            raise InputError(f"category_id {category_id} is not among the categories")
        annotations_by_image[str(annotation["image_id"])].append((category_names[category_id], annotation))

    images_by_id = {str(image["id"]): image for image in document["images"]}
    if len(images_by_id) < len(document["images"]):
        raise InputError("two images have the same id")
    unknown_ids = annotations_by_image.keys() - images_by_id.keys()
    if unknown_ids:
        raise InputError(f"image_id {min(unknown_ids)} is not among the images")

    coco_images = []
    for image_id, image in images_by_id.items():
        file_name = str(image["file_name"])
        declared_size = (float(image.get("width") or 0), float(image.get("height") or 0))
        coco_images.append(CocoImage(file_name, declared_size, annotations_by_image[image_id]))
    return coco_images


def _decode_segmentation(segmentation: Any, bounds: Box) -> Mask:
    """`segmentation` is a list of polygons, or a run-length encoding that may be compressed."""
    if isinstance(segmentation, list):
        return fill_polygons([np.array(points, float).reshape(-1, 2) for points in segmentation], bounds)
    expected_size = [bounds.height, bounds.width]
    if list(segmentation["size"]) != expected_size:
        raise InputError(f"a run-length mask has the size {segmentation['size']}, but its image has {expected_size}")
    if isinstance(segmentation["counts"], list):
        segmentation = coco_mask.frPyObjects(segmentation, bounds.height, bounds.width)
    return np.asarray(coco_mask.decode(segmentation)) > 0
