"""Validation and storage of a user's annotation of an image."""

import re
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from sqlalchemy import Connection, delete, insert, select, update

from leafwatch.dataset_layout import IMAGE_DIRECTORY_NAME, MASK_DIRECTORY_PATTERN, SPLIT_DIRECTORY_PATTERN
from leafwatch.errors import InputError
from leafwatch_center.database.tables import boxes, pictures, reviews
from leafwatch_center.errors import ImageNotFoundError

HEALTHY_LABEL = "healthy"
MAX_BOXES = 1000
PORTABLE_DIRECTORY_NAME = re.compile(r"[^\\/:*?\"<>|.@]([^\\/:*?\"<>|]*[^\\/:*?\"<>|.])?")
WINDOWS_DEVICE_NAME = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


def normalize_label(raw_label: str) -> str:
    """A label becomes a directory name in the export, so it must be valid on every operating system."""
    label = " ".join(raw_label.lower().split())
    if not PORTABLE_DIRECTORY_NAME.fullmatch(label) or not label.isprintable():
        raise ValueError(
            'a label must not be empty, contain any of \\ / : * ? " < > |, start with a dot or @, or end with a dot'
        )
    is_dataset_name = (
        label == IMAGE_DIRECTORY_NAME
        or SPLIT_DIRECTORY_PATTERN.fullmatch(label)
        or MASK_DIRECTORY_PATTERN.fullmatch(label)
    )
    if is_dataset_name or WINDOWS_DEVICE_NAME.fullmatch(label):
        raise ValueError(f"'{label}' is a reserved directory name; choose another label")
    return label


Label = Annotated[str, Field(max_length=60), AfterValidator(normalize_label)]


class LabeledBox(BaseModel):
    label: Label
    box: tuple[int, int, int, int] = Field(description="x0, y0, x1, y1 in image pixels")


class Review(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: Label | None = Field(description="The deficiency or disease, or `healthy`. Null if the image is unusable.")
    boxes: list[LabeledBox] = Field(default=[], max_length=MAX_BOXES)


def save_review(connection: Connection, image_id: int, review: Review, author: str | None, now: datetime) -> None:
    """Replace any earlier review of the image, and remove the image from the review queue."""
    query = select(pictures).where(
        pictures.c.id == image_id, pictures.c.size.is_not(None), pictures.c.plant_id.is_not(None)
    )
    image = connection.execute(query).first()
    if not image:
        raise ImageNotFoundError(image_id)
    for labeled_box in review.boxes:
        x0, y0, x1, y1 = labeled_box.box
        if not (0 <= x0 < x1 <= image.width and 0 <= y0 < y1 <= image.height):
            raise InputError(f"box {[x0, y0, x1, y1]} is empty or not within the {image.width}x{image.height} image")

    connection.execute(delete(reviews).where(reviews.c.picture_id == image_id))
    connection.execute(
        insert(reviews).values(
            picture_id=image_id, plant_id=image.plant_id, time=now, author=author, label=review.label
        )
    )
    if review.label and review.boxes:
        rows = [
            {"picture_id": image_id, "label": labeled_box.label, "corners": labeled_box.box}
            for labeled_box in review.boxes
        ]
        connection.execute(insert(boxes), rows)
    connection.execute(update(pictures).where(pictures.c.id == image_id).values(is_reviewed=True, queued=None))


def load_review(connection: Connection, image_id: int) -> Review | None:
    row = connection.execute(select(reviews.c.label).where(reviews.c.picture_id == image_id)).first()
    if not row:
        return None
    box_query = select(boxes.c.label, boxes.c.corners).where(boxes.c.picture_id == image_id).order_by(boxes.c.id)
    labeled_boxes = [LabeledBox(label=label, box=corners) for label, corners in connection.execute(box_query)]
    return Review(label=row.label, boxes=labeled_boxes)
