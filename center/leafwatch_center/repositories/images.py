"""Evidence images (tables `pictures` and `jpegs`): pairing with plant events, and retention.

An image and its plant event may arrive in either order. Each fills its own columns of the same row.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import IntEnum

from sqlalchemy import Connection, delete, false, func, insert, null, select

from leafwatch.messages.events import PlantEvent
from leafwatch_center.database.tables import jpegs, pictures
from leafwatch_center.database.upsert import build_insert
from leafwatch_center.errors import ImageNotFoundError
from leafwatch_center.messages.parsing import ImageMessage
from leafwatch_center.repositories.records import EventRecord
from leafwatch_center.settings import ImageRetentionSettings

ARRIVAL_TIMEOUT = timedelta(seconds=20)  # from a plant event until its missing image is requested
DELETE_BATCH_SIZE = 500
UNIQUE_KEY = pictures.c.name, pictures.c.station_id


class ReviewPriority(IntEnum):
    """Lower values are more useful for training, and are reviewed first. The values are stored in the database."""

    NOVEL = 0
    UNSURE = 1
    AFFECTED = 2
    POOR_QUALITY = 3
    HEALTHY = 4

    @classmethod
    def from_event(cls, plant: PlantEvent) -> ReviewPriority:
        if plant.verdict != "unsure":
            return cls[plant.verdict.upper()]
        if plant.reason in ("unfamiliar", "unlike_baseline", "abnormal_tissue"):
            return cls.NOVEL
        return cls.UNSURE if plant.reason == "ambiguous" else cls.POOR_QUALITY


def record_image_references(connection: Connection, records: Sequence[EventRecord], now: datetime) -> None:
    """Link each plant event to the image that it names, unless the image already has an event."""
    rows = {
        (station_id, event.evidence): {
            "station_id": station_id,
            "name": event.evidence,
            "received": now,
            "event_id": event.id,
            "stream_id": stream_id,
            "seq": event.seq,
            "plant_id": event.plant_id,
            "rank": int(ReviewPriority.from_event(event)),
            "ask_after": now + ARRIVAL_TIMEOUT,
        }
        for station_id, stream_id, event in records
        if isinstance(event, PlantEvent) and event.evidence
    }
    if not rows:
        return
    statement = build_insert(connection, pictures)
    updates = {name: statement.excluded[name] for name in ("event_id", "stream_id", "seq", "plant_id", "rank")}
    updates["queued"] = updates["rank"]
    upsert = statement.on_conflict_do_update(
        index_elements=UNIQUE_KEY, set_=updates, where=pictures.c.event_id.is_(None)
    )
    connection.execute(upsert, list(rows.values()))


def store_images(connection: Connection, messages: Sequence[tuple[int, ImageMessage]], now: datetime) -> None:
    """Store the images that are not yet stored. `messages` pairs a station id with its message."""
    if not messages:
        return
    images = {(image.name, station_id): image for station_id, image in messages}
    rows = [
        {
            "name": name,
            "station_id": station_id,
            "received": now,
            "size": len(image.jpeg),
            "width": image.width,
            "height": image.height,
        }
        for (name, station_id), image in images.items()
    ]
    statement = build_insert(connection, pictures)
    image_columns = {name: statement.excluded[name] for name in ("size", "width", "height")}
    updates = image_columns | {"ask_after": null(), "queued": pictures.c.rank}
    upsert = statement.on_conflict_do_update(index_elements=UNIQUE_KEY, set_=updates, where=pictures.c.size.is_(None))
    jpeg_rows = [
        {"picture_id": image_id, "content": images[name, station_id].jpeg}
        for image_id, name, station_id in connection.execute(upsert.returning(pictures.c.id, *UNIQUE_KEY), rows).all()
    ]
    if jpeg_rows:
        connection.execute(insert(jpegs), jpeg_rows)


def find_image_ids(connection: Connection, names: Iterable[str | None]) -> dict[tuple[int, str | None], int]:
    """Return the ids of the stored images, by station id and name."""
    query = select(*UNIQUE_KEY, pictures.c.id).where(
        pictures.c.name.in_({name for name in names if name}), pictures.c.size.is_not(None)
    )
    return {(station_id, name): image_id for name, station_id, image_id in connection.execute(query)}


def load_jpeg(connection: Connection, image_id: int) -> bytes:
    content = connection.scalar(select(jpegs.c.content).where(jpegs.c.picture_id == image_id))
    if content is None:
        raise ImageNotFoundError(image_id)
    return bytes(content)


def count_unreviewed_bytes(connection: Connection) -> int:
    return int(connection.scalar(select(func.sum(pictures.c.size)).where(pictures.c.is_reviewed == false())) or 0)


def delete_expired_images(connection: Connection, retention: ImageRetentionSettings, now: datetime) -> bool:
    """Delete unreviewed images, oldest first, that exceed `keep_days` or `quota_mb`.

    Returns:
        True if the batch was full, so that more images may be due.
    """
    excess_bytes = count_unreviewed_bytes(connection) - retention.quota_mb * 1e6
    cutoff_time = now - timedelta(days=retention.keep_days)
    query = (
        select(pictures.c.id, pictures.c.received, pictures.c.size)
        .where(pictures.c.is_reviewed == false())
        .order_by(pictures.c.received)
        .limit(DELETE_BATCH_SIZE)
    )
    expired_ids = []
    for image_id, received, size_bytes in connection.execute(query).all():
        if excess_bytes > 0 or received < cutoff_time:
            expired_ids.append(image_id)
            excess_bytes -= size_bytes or 0
    if expired_ids:
        connection.execute(delete(pictures).where(pictures.c.id.in_(expired_ids)))
    return len(expired_ids) == DELETE_BATCH_SIZE
