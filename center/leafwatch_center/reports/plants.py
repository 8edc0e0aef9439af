"""Plant events with their images and reviews: one plant's history, and the latest plants that were not healthy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, select

from leafwatch.messages.events import PlantEvent, SlotEvent
from leafwatch_center.database.tables import reviews
from leafwatch_center.errors import NotFoundError
from leafwatch_center.messages.findings import describe_plant
from leafwatch_center.repositories.events import StoredEvent, list_latest_events, list_plant_events, list_plant_history
from leafwatch_center.repositories.images import find_image_ids

MAX_VIEWS = 300
UNUSABLE_LABEL = "of no use"  # the API's `reviewed_as` for an image that the reviewer discarded


@dataclass(frozen=True)
class PlantView:
    station_id: int
    event: PlantEvent
    words: str  # the findings as display text
    picture_id: int | None
    reviewed_as: str | None


@dataclass(frozen=True)
class PlantTimeline:
    plant_id: str
    views: list[PlantView]  # newest first
    gone: SlotEvent | None  # the event that reported the plant's removal


def build_plant_timeline(connection: Connection, plant_id: str) -> PlantTimeline:
    history = list_plant_history(connection, plant_id, MAX_VIEWS)
    views = _build_views(connection, history)
    if not views:
        raise NotFoundError(f"no event is stored for plant '{plant_id}'")
    removal_event = next((event for _, event in history if isinstance(event, SlotEvent)), None)
    return PlantTimeline(plant_id, views, removal_event)


def list_flagged_plants(
    connection: Connection, station_ids: Iterable[int], limit: int, before: datetime | None = None
) -> list[PlantView]:
    """Return affected and unsure plants, newest first."""
    return _build_views(connection, list_latest_events(connection, "flagged", station_ids, limit, before))


def load_plant_views(connection: Connection, plant_ids: Iterable[str]) -> dict[str, PlantView]:
    """Return one view by plant id. This suits plants that have a single event, as on a sorting line."""
    views = _build_views(connection, list_plant_events(connection, plant_ids, MAX_VIEWS))
    return {view.event.plant_id: view for view in views}


def _build_views(connection: Connection, stored_events: Sequence[StoredEvent]) -> list[PlantView]:
    plants = [(station_id, event) for station_id, event in stored_events if isinstance(event, PlantEvent)]
    image_ids = find_image_ids(connection, (event.evidence for _, event in plants))
    query = select(reviews.c.picture_id, reviews.c.label).where(reviews.c.picture_id.in_(image_ids.values()))
    review_labels = {image_id: label or UNUSABLE_LABEL for image_id, label in connection.execute(query)}
    views = []
    for station_id, event in plants:
        image_id = image_ids.get((station_id, event.evidence))
        views.append(PlantView(station_id, event, describe_plant(event), image_id, review_labels.get(image_id)))
    return views
