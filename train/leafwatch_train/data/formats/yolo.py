"""YOLO: one text file for each image, with a box or a polygon on each line, in fractions of the image's size."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Floats
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.directory import DataDirectory
from leafwatch_train.data.formats.validation import create_labeled_box, read_text
from leafwatch_train.data.input_errors import attribute_errors

CLASS_LIST_FILE_NAMES = ("classes.txt", "obj.names", "classes.names", "labels.txt")
COORDINATE_TOLERANCE = 0.5  # how far a normalized coordinate may lie outside 0 to 1


class _Row(NamedTuple):
    line_number: int
    class_index: int
    pairs: Floats  # a box's center and size, or a polygon's points

    @property
    def is_box(self) -> bool:
        return len(self.pairs) == 2


def read_class_names(directory: DataDirectory) -> dict[int, str]:
    """The paths in a `data.yaml` are ignored, since they refer to the machine that exported it."""
    for path in directory.list_files([".yaml", ".yml"]):
        with attribute_errors(path):
            class_names = _read_yaml_class_names(path)
        if class_names is not None:
            return class_names
    paths_by_content = {}
    for path in directory.files:
        if path.name.lower() in CLASS_LIST_FILE_NAMES:
            with attribute_errors(path):
                lines = [line.strip() for line in read_text(path).splitlines()]
            paths_by_content[tuple(filter(None, lines))] = path
    if len(paths_by_content) > 1:
        paths = " and ".join(map(str, paths_by_content.values()))
        raise InputError(f"{paths} list different class names, so the class indices are ambiguous")
    if not paths_by_content:
        raise InputError(f"{directory.root}: YOLO labels are class indices; add data.yaml with 'names', or classes.txt")
    (names,) = paths_by_content
    return dict(enumerate(names))


def read_yolo_boxes(path: Path, class_names: Mapping[int, str], bounds: Box) -> tuple[LabeledBox, ...]:
    """A polygon gives its bounding box."""
    labeled_boxes = []
    for row in _parse_rows(path):
        with attribute_errors(f"line {row.line_number}"):
            if row.class_index not in class_names:
                raise InputError(
                    f"class {row.class_index} has no name; expected {min(class_names)} to {max(class_names)}"
                )
            points = row.pairs
            if row.is_box:
                center, size = row.pairs
                points = np.array([center - size / 2, center + size / 2])
            points_px = points * (bounds.width, bounds.height)
            corners_xyxy = (*points_px.min(0), *points_px.max(0))
            labeled_boxes.append(create_labeled_box(class_names[row.class_index], corners_xyxy, bounds))
    return tuple(labeled_boxes)


def read_yolo_polygons(path: Path, bounds: Box) -> list[Floats]:
    rows = _parse_rows(path)
    for row in rows:
        if row.is_box:
            raise InputError(f"line {row.line_number} is a box; a segmenter requires polygons or masks")
    return [row.pairs * (bounds.width, bounds.height) for row in rows]


def _read_yaml_class_names(path: Path) -> dict[int, str] | None:
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)  # keeps a label such as `no` a string
    except yaml.YAMLError as error:
        raise InputError(f"not YAML: {error}") from error
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, dict):
        return {int(index): str(name) for index, name in names.items()}
    if isinstance(names, list):
        return {index: str(name) for index, name in enumerate(names)}
    return None


def _parse_rows(path: Path) -> list[_Row]:
    rows = []
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        tokens = line.partition("#")[0].split()
        if not tokens:
            continue
        with attribute_errors(f"line {line_number}"):
            class_index, *values = map(float, tokens)
            if len(values) < 4 or len(values) % 2 or not class_index.is_integer():
                raise InputError("expected a class index, and then 'x y width height' or a polygon's points")
            if not all(-COORDINATE_TOLERANCE <= value <= 1 + COORDINATE_TOLERANCE for value in values):
                raise InputError("expected fractions of the image's size, from 0 to 1, not pixels")
        rows.append(_Row(line_number, int(class_index), np.reshape(values, (-1, 2))))
    return rows
