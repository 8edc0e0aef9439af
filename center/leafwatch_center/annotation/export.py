"""Exports the reviewed images as one dataset, which both `train classify` and `train detect` read."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zipfile import ZipFile

from sqlalchemy import Connection, select

from leafwatch.errors import InputError
from leafwatch_center.annotation.progress import MIN_PLANTS_PER_LABEL
from leafwatch_center.csv_format import format_csv
from leafwatch_center.database.connection import Database
from leafwatch_center.database.tables import boxes, pictures, reviews
from leafwatch_center.repositories.images import load_jpeg

TEST_FRACTION = 0.2


@dataclass(frozen=True)
class ReviewedImage:
    id: int
    plant_id: str
    width: int
    height: int
    label: str
    labeled_boxes: list[tuple[str, Sequence[int]]] = field(default_factory=list)  # label and x0, y0, x1, y1

    @property
    def split(self) -> str:
        """Depends only on the plant id, so a model from an earlier export never trained on a later `test` split."""
        hash_byte = hashlib.sha256(self.plant_id.encode()).digest()[0]
        return "test" if hash_byte < 256 * TEST_FRACTION else "train"

    @property
    def box_labels(self) -> set[str]:
        return {label for label, _ in self.labeled_boxes}


class DatasetExporter:
    def __init__(self, database: Database) -> None:
        self._database = database
        with database.connect() as connection:
            self._images = _load_reviewed_images(connection)
        if not self._images:
            raise InputError("nothing to export: no image has been reviewed yet")
        self._class_labels = _select_frequent_labels((image.label, image.plant_id) for image in self._images)
        self._detection_images = _drop_images_with_rare_boxes(self._images)

    def format_summary(self) -> str:
        plant_ids = {image.plant_id for image in self._images}
        lines = [f"{len(self._images)} images of {len(plant_ids)} plants"]
        for task, exported_labels, reviewed_labels in (
            ("classify", self._class_labels, {image.label for image in self._images}),
            ("detect", _collect_box_labels(self._detection_images), _collect_box_labels(self._images)),
        ):
            lines.append(f"ready for `leafwatch train {task}`: {', '.join(sorted(exported_labels)) or 'no label'}")
            rare_labels = sorted(reviewed_labels - exported_labels)
            if rare_labels:
                lines.append(f"  excluded, with fewer than {MIN_PLANTS_PER_LABEL} plants: {', '.join(rare_labels)}")
        return "\n".join(lines)

    def write_zip(self, file: IO[bytes]) -> None:
        with ZipFile(file, "w") as archive:
            for relative_path, content in self._iter_files():
                archive.writestr(relative_path, content)

    def write_directory(self, output_directory: Path) -> None:
        """Write atomically. The directory must be empty, or an image whose label was corrected would appear twice."""
        if output_directory.exists() and any(output_directory.iterdir()):
            raise InputError(f"the output directory {output_directory} is not empty")
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=output_directory.parent, prefix=".") as temporary_directory:
            staging_directory = Path(temporary_directory, "export")
            for relative_path, content in self._iter_files():
                path = staging_directory / relative_path
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            staging_directory.replace(output_directory)

    def _iter_files(self) -> Iterator[tuple[str, bytes]]:
        for image in self._images:
            with self._database.connect() as connection:
                jpeg = load_jpeg(connection, image.id)
            yield self._get_relative_path(image), jpeg
        group_rows = [(self._get_relative_path(image), image.plant_id) for image in self._images]
        yield "groups.csv", format_csv([("file", "group"), *group_rows]).encode()
        yield "boxes.json", json.dumps(self._build_coco_dataset()).encode()
        yield "README.md", f"{self.format_summary()}\n".encode()

    def _get_relative_path(self, image: ReviewedImage) -> str:
        """An image of a rare class is outside the label directories, where only the detector uses it."""
        file_name = f"{image.id:07}.jpg"
        if image.label in self._class_labels:
            return f"{image.split}/{image.label}/{file_name}"
        return f"{image.split}/{file_name}"

    def _build_coco_dataset(self) -> dict[str, list[dict[str, object]]]:
        labels = sorted(_collect_box_labels(self._detection_images))
        category_ids = {label: category_id for category_id, label in enumerate(labels, start=1)}
        annotations: list[dict[str, object]] = []
        for image in self._detection_images:
            for label, (x0, y0, x1, y1) in image.labeled_boxes:
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image.id,
                        "category_id": category_ids[label],
                        "iscrowd": 0,
                        "bbox": [x0, y0, x1 - x0, y1 - y0],
                        "area": (x1 - x0) * (y1 - y0),
                    }
                )
        return {
            "categories": [{"id": category_id, "name": label} for label, category_id in category_ids.items()],
            "images": [
                {
                    "id": image.id,
                    "file_name": self._get_relative_path(image),
                    "width": image.width,
                    "height": image.height,
                }
                for image in self._detection_images
            ],
            "annotations": annotations,
        }


def _load_reviewed_images(connection: Connection) -> list[ReviewedImage]:
    image_columns = pictures.c.id, reviews.c.plant_id, pictures.c.width, pictures.c.height, reviews.c.label
    query = (
        select(*image_columns, boxes.c.label.label("box_label"), boxes.c.corners)
        .select_from(reviews.join(pictures).outerjoin(boxes))
        .where(reviews.c.label.is_not(None))
        .order_by(pictures.c.id, boxes.c.id)
    )
    images: dict[int, ReviewedImage] = {}
    for row in connection.execute(query):
        if row.id not in images:
            images[row.id] = ReviewedImage(row.id, row.plant_id, row.width, row.height, row.label)
        if row.box_label:
            images[row.id].labeled_boxes.append((row.box_label, row.corners))
    return list(images.values())


def _collect_box_labels(images: Iterable[ReviewedImage]) -> set[str]:
    return {label for image in images for label in image.box_labels}


def _select_frequent_labels(label_plant_pairs: Iterable[tuple[str, str]]) -> set[str]:
    """Return the labels that occur on at least MIN_PLANTS_PER_LABEL distinct plants."""
    plant_ids_by_label = defaultdict(set)
    for label, plant_id in label_plant_pairs:
        plant_ids_by_label[label].add(plant_id)
    return {label for label, plant_ids in plant_ids_by_label.items() if len(plant_ids) >= MIN_PLANTS_PER_LABEL}


def _drop_images_with_rare_boxes(images: Collection[ReviewedImage]) -> Collection[ReviewedImage]:
    """Drop the whole image, because without its box the defect would be learned as healthy tissue.

    Dropping images can make further labels rare, so this repeats until nothing changes.
    """
    while True:
        frequent = _select_frequent_labels((label, image.plant_id) for image in images for label in image.box_labels)
        remaining = [image for image in images if image.box_labels <= frequent]
        if len(remaining) == len(images):
            return images
        images = remaining
