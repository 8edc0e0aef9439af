"""Stores a batch of messages in one transaction. Storing a message again changes nothing."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from leafwatch_center.database.connection import Database
from leafwatch_center.messages.parsing import EventMessage, ImageMessage, ParsedMessage, RejectedMessage, StatusMessage
from leafwatch_center.repositories.alerts import record_alert_events
from leafwatch_center.repositories.dead_letters import record_dead_letters
from leafwatch_center.repositories.event_counts import record_event_counts
from leafwatch_center.repositories.events import insert_new_events
from leafwatch_center.repositories.images import record_image_references, store_images
from leafwatch_center.repositories.patrols import record_patrol_events
from leafwatch_center.repositories.records import EventRecord
from leafwatch_center.repositories.slots import record_slot_observations
from leafwatch_center.repositories.stations import get_or_create_station_ids, get_or_create_stream_ids, record_statuses

log = logging.getLogger(__name__)


def store_batch(database: Database, messages: Sequence[ParsedMessage]) -> None:
    """Store the messages, and raise SQLAlchemyError if the database fails.

    If the data causes an error, the batch is bisected to isolate the message. That message becomes a dead letter, so
    that it does not block the others.
    """
    try:
        with database.begin_write() as connection:
            _write_messages(connection, messages, datetime.now(UTC))
    except (DataError, IntegrityError, ArithmeticError, ValueError) as error:
        if len(messages) > 1:
            middle = len(messages) // 2
            store_batch(database, messages[:middle])
            store_batch(database, messages[middle:])
            return
        message = messages[0]
        if isinstance(message, RejectedMessage):
            raise
        cause = error.orig if isinstance(error, DBAPIError) else error
        topic = f"leafwatch/{message.sender.site}/{message.sender.station}"
        payload = message.payload.encode() if isinstance(message, EventMessage) else b""
        store_batch(database, [RejectedMessage.from_payload(topic, payload, f"cannot be stored: {cause}")])


def _write_messages(connection: Connection, messages: Sequence[ParsedMessage], now: datetime) -> None:
    rejected = [message for message in messages if isinstance(message, RejectedMessage)]
    if rejected:
        log.warning(
            "rejected %d message(s); the first, on %s: %s", len(rejected), rejected[0].topic, rejected[0].reason
        )
        record_dead_letters(connection, rejected, now)

    accepted = [message for message in messages if not isinstance(message, RejectedMessage)]
    station_ids = get_or_create_station_ids(connection, {message.sender for message in accepted}, now)
    events = [(station_ids[message.sender], message) for message in accepted if isinstance(message, EventMessage)]
    statuses = [(station_ids[message.sender], message) for message in accepted if isinstance(message, StatusMessage)]
    images = [(station_ids[message.sender], message) for message in accepted if isinstance(message, ImageMessage)]

    stream_keys = {(station_id, message.event.stream) for station_id, message in events}
    stream_keys |= {(station_id, message.status.stream) for station_id, message in statuses}
    stream_ids = get_or_create_stream_ids(connection, stream_keys)

    event_batch = [
        (EventRecord(station_id, stream_ids[station_id, message.event.stream], message.event), message)
        for station_id, message in events
    ]
    new_records = insert_new_events(connection, event_batch)
    record_statuses(connection, statuses, stream_ids, now)
    record_event_counts(connection, new_records)
    record_slot_observations(connection, new_records, now)
    record_patrol_events(connection, new_records)
    record_alert_events(connection, new_records, now)
    record_image_references(connection, new_records, now)
    store_images(connection, images, now)
