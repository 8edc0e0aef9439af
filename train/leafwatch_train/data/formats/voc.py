"""Pascal VOC: one XML file of boxes for each image."""

from pathlib import Path
from xml.etree import ElementTree

from leafwatch.errors import InputError
from leafwatch.geometry import Box
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.formats.validation import create_labeled_box, validate_declared_size


def read_voc(path: Path, image_path: Path, bounds: Box) -> tuple[LabeledBox, ...]:
    root = ElementTree.parse(path).getroot()
    if root.tag != "annotation":
        raise InputError(f"not Pascal VOC: the root element is <{root.tag}>; expected <annotation>")
    if root.findtext("size/width"):
        declared_size = (_parse_number(root, "size/width"), _parse_number(root, "size/height"))
        validate_declared_size(declared_size, bounds, image_path)
    labeled_boxes = []
    for element in root.iterfind("object"):
        x0, y0, x1, y1 = (_parse_number(element, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax"))
        corners_xyxy = (x0 - 1, y0 - 1, x1, y1)  # VOC coordinates are 1-based and inclusive
        labeled_boxes.append(create_labeled_box(element.findtext("name", ""), corners_xyxy, bounds))
    return tuple(labeled_boxes)


def _parse_number(element: ElementTree.Element, key: str) -> float:
    text = element.findtext(key, "")
    try:
        return float(text)
    except ValueError:
        raise InputError(f"<{key}> must be a number such as 12.5, not '{text}'") from None
