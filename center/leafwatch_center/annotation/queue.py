"""Selects the images to review next, and proposes their labels from the model's prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, and_, select

from leafwatch.geometry import Box
from leafwatch.messages.events import PlantEvent
from leafwatch_center.annotation.reviews import HEALTHY_LABEL, LabeledBox, Review, load_review
from leafwatch_center.database.connection import AnyRow
from leafwatch_center.database.tables import events, pictures, reviews
from leafwatch_center.errors import ImageNotFoundError
from leafwatch_center.messages.findings import describe_plant
from leafwatch_center.messages.parsing import parse_event
from leafwatch_center.repositories.images import ReviewPriority

HEALTHY_INTERVAL = 4  # every fourth item is a healthy plant
OVERFETCH_FACTOR = 5  # candidates per requested item, in order to find enough distinct plants


@dataclass(frozen=True)
class ReviewItem:
    picture_id: int
    width: int
    height: int
    plant_id: str
    location: str
    verdict: str
    words: str  # the findings as display text
    is_reviewed: bool
    proposal: Review  # the saved review, or else the model's prediction, which has no label for an unsure plant


def list_review_items(connection: Connection, limit: int, skipped_ids: Sequence[int] = ()) -> list[ReviewItem]:
    """Return items by ReviewPriority, newest first within a priority, with healthy plants interleaved."""
    flagged_ids: list[int] = []
    healthy_ids: list[int] = []
    for priority in ReviewPriority:
        query = (
            select(pictures.c.id, pictures.c.plant_id)
            .where(pictures.c.id.not_in(skipped_ids), pictures.c.queued == int(priority))
            .order_by(pictures.c.id.desc())
            .limit(OVERFETCH_FACTOR * limit)
        )
        image_ids = _prioritize_new_plants(connection, connection.execute(query).all())
        if priority == ReviewPriority.HEALTHY:
            healthy_ids += image_ids
        else:
            flagged_ids += image_ids

    selected_ids: list[int] = []
    while len(selected_ids) < limit and (flagged_ids or healthy_ids):
        is_healthy_due = (len(selected_ids) + 1) % HEALTHY_INTERVAL == 0
        if healthy_ids and (is_healthy_due or not flagged_ids):
            selected_ids.append(healthy_ids.pop(0))
        else:
            selected_ids.append(flagged_ids.pop(0))
    return [get_review_item(connection, image_id) for image_id in selected_ids]


def _prioritize_new_plants(connection: Connection, candidates: Sequence[AnyRow]) -> list[int]:
    """Return the image ids, with the first image of each unreviewed plant ahead of the rest.

    A patrol images the same plant every day, and a different plant is more useful for training.
    """
    plant_ids = {plant_id for _, plant_id in candidates}
    seen_plant_ids = set(connection.scalars(select(reviews.c.plant_id).where(reviews.c.plant_id.in_(plant_ids))))
    new_plant_image_ids = []
    other_image_ids = []
    for image_id, plant_id in candidates:
        if plant_id in seen_plant_ids:
            other_image_ids.append(image_id)
        else:
            new_plant_image_ids.append(image_id)
            seen_plant_ids.add(plant_id)
    return new_plant_image_ids + other_image_ids


def get_review_item(connection: Connection, image_id: int) -> ReviewItem:
    query = (
        select(pictures.c.width, pictures.c.height, events.c.payload)
        .join(events, and_(events.c.id == pictures.c.event_id, events.c.stream_id == pictures.c.stream_id))
        .where(pictures.c.id == image_id, pictures.c.size.is_not(None))
    )
    row = connection.execute(query).first()
    if not row:
        raise ImageNotFoundError(image_id)
    plant = parse_event(row.payload)
    assert isinstance(plant, PlantEvent)
    saved_review = load_review(connection, image_id)
    return ReviewItem(
        picture_id=image_id,
        width=row.width,
        height=row.height,
        plant_id=plant.plant_id,
        location=plant.location or plant.source,
        verdict=plant.verdict,
        words=describe_plant(plant),
        is_reviewed=saved_review is not None,
        proposal=saved_review or _propose_review(plant, Box(0, 0, row.width, row.height)),
    )


def _propose_review(plant: PlantEvent, image_bounds: Box) -> Review:
    """The result is not validated, so that a model's invalid label can still be displayed and replaced."""
    left, top, *_ = plant.evidence_box or plant.box
    labeled_boxes = []
    for defect in plant.defects:
        box = Box(*defect.box).translate(-left, -top).intersect(image_bounds)
        if box.area:
            labeled_boxes.append(LabeledBox.model_construct(label=defect.label.lower(), box=box))
    label = None
    if plant.diagnosis:
        label = plant.diagnosis.label.lower()
    elif plant.verdict != "unsure":
        label = HEALTHY_LABEL
    return Review.model_construct(label=label, boxes=labeled_boxes)
