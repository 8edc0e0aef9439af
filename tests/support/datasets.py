"""Writers of small labeled datasets, in each supported annotation format."""

import json

import cv2
import numpy as np

from leafwatch.geometry import Box
from leafwatch.simulator.symptoms import LabeledBox
from support.scenes import save_image

FIRST_COCO_CATEGORY_ID = 7  # not 0 or 1, so that a reader cannot use the ID as an index


def create_texture(seed, width=96, height=64):
    """Return an image that is not a near-duplicate of any other seed's."""
    coarse = np.random.default_rng(seed).integers(40, 200, (12, 12, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def create_spotted_image(seed, side_px=160, label="spot"):
    """Return a green image with two brown spots, and their labeled boxes."""
    rng = np.random.default_rng(seed)
    image = (create_texture(seed, side_px, side_px) * [0.3, 1, 0.3]).astype(np.uint8)
    labeled_boxes = []
    for x in (side_px // 4, 3 * side_px // 4):
        y = int(rng.integers(25, side_px - 25))
        radius = int(rng.integers(9, 16))
        cv2.circle(image, (x, y), radius, (170, 80, 30), -1)
        labeled_boxes.append(LabeledBox(label, Box(x - radius, y - radius, x + radius + 1, y + radius + 1)))
    return image, tuple(labeled_boxes)


def write_text_file(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding=encoding)
    return path


def format_voc(labeled_boxes, width, height):
    """Return Pascal VOC XML with fractional coordinates and a stale path, as labeling tools write it."""
    objects = ""
    for labeled in labeled_boxes:
        x0, y0, x1, y1 = labeled.box
        corners = f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}.0</ymin><xmax>{x1}.2</xmax><ymax>{y1}</ymax>"
        objects += f"<object><name>{labeled.label}</name><bndbox>{corners}</bndbox></object>"
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return f"<annotation><path>C:\\gone\\x.jpg</path>{size}{objects}</annotation>"


def write_detection_dataset(directory, images, annotation_format, encoding="utf-8"):
    """`images` maps a file stem to an image and its labeled boxes. `annotation_format` is voc, yolo or coco."""
    for name, (image, _) in images.items():
        save_image(image, directory / "images" / f"{name}.png")
    labels = sorted({labeled.label for _, labeled_boxes in images.values() for labeled in labeled_boxes})
    format_files = {"voc": _format_voc_files, "yolo": _format_yolo_files, "coco": _format_coco_files}[annotation_format]
    for relative_path, text in format_files(images, labels):
        write_text_file(directory / relative_path, text, encoding)
    return directory


def write_classification_dataset(directory, image_counts, first_seed=0):
    for label_index, (label, image_count) in enumerate(image_counts.items()):
        for index in range(image_count):
            save_image(create_texture(first_seed + 1000 * label_index + index), directory / label / f"{index}.png")
    return directory


def _format_voc_files(images, _labels):
    for name, (image, labeled_boxes) in images.items():
        yield f"annotations/{name}.xml", format_voc(labeled_boxes, image.shape[1], image.shape[0])


def _format_yolo_files(images, labels):
    for name, (image, labeled_boxes) in images.items():
        height, width = image.shape[:2]
        text = ""
        for labeled in labeled_boxes:
            box = labeled.box
            center = f"{(box.x0 + box.x1) / 2 / width} {(box.y0 + box.y1) / 2 / height}"
            text += f"{labels.index(labeled.label)} {center} {box.width / width} {box.height / height}\r\n"
        yield f"labels/{name}.txt", text
    yield "data.yaml", f"train: /home/gone/images\nnames: {json.dumps(labels)}\n"


def _format_coco_files(images, labels):
    category_ids = {label: FIRST_COCO_CATEGORY_ID + index for index, label in enumerate(labels)}
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": category_id, "name": label} for label, category_id in category_ids.items()],
    }
    for image_id, (name, (image, labeled_boxes)) in enumerate(images.items()):
        height, width = image.shape[:2]
        file_name = f"D:\\old\\{name}.png"
        document["images"].append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for labeled in labeled_boxes:
            box_xywh = [labeled.box.x0, labeled.box.y0, labeled.box.width, labeled.box.height]
            annotation = {"image_id": image_id, "category_id": category_ids[labeled.label], "bbox": box_xywh}
            document["annotations"].append(annotation)
    yield "annotations.json", json.dumps(document)
