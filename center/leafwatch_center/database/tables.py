"""The database schema. `events` is the log of what the stations sent.

Most other tables are derived from it during ingestion, so that no page has to scan it. A change here needs a
migration, which a test checks.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)


class Timestamp(TypeDecorator[datetime]):
    """A timezone-aware datetime, stored as Unix seconds because SQLite has no such type."""

    impl = Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return None if value is None else value.timestamp()

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


KEY_TEXT = Text().with_variant(Text(collation="C"), "postgresql")  # compared by bytes, as SQLite does
INT64 = BigInteger().with_variant(Integer, "sqlite")  # SQLite autoincrements only an INTEGER
NULLABLE_JSON = JSON(none_as_null=True)

metadata = MetaData()


def _build_partial_index(name: str, *columns: str, not_null: str) -> Index:
    """Index only the rows in which the column named by `not_null` is not null."""
    where = text(f"{not_null} IS NOT NULL")
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


def _build_id_column() -> Column[Any]:
    return Column("id", INT64, primary_key=True)


def _build_station_id_column(primary_key: bool = False) -> Column[Any]:
    return Column("station_id", INT64, nullable=False, primary_key=primary_key)


# Properties of the database itself, such as its id.
facts = Table("facts", metadata, Column("name", KEY_TEXT, primary_key=True), Column("value", Text, nullable=False))

counters = Table(
    "counters", metadata, Column("name", KEY_TEXT, primary_key=True), Column("total", INT64, nullable=False)
)

stations = Table(
    "stations",
    metadata,
    _build_id_column(),
    Column("site", KEY_TEXT, nullable=False),
    Column("name", KEY_TEXT, nullable=False),
    Column("status", NULLABLE_JSON),
    Column("heard", Timestamp, nullable=False),  # when its last status arrived
    Index("stations_by_name", "site", "name", unique=True),
)

streams = Table(
    "streams",
    metadata,
    _build_id_column(),
    _build_station_id_column(),
    Column("name", KEY_TEXT, nullable=False),
    Column("sent_seq", INT64, nullable=False, default=0),
    Column("oldest_seq", INT64, nullable=False, default=1),
    Column("checked_seq", INT64, nullable=False, default=0),  # each event up to here is stored or in a gap
    Column("probed_seq", INT64, nullable=False, default=-1),  # the `checked_seq` at the last tail request
    Index("streams_by_name", "name", "station_id", unique=True),
)

events = Table(
    "events",
    metadata,
    Column("number", INT64, primary_key=True),  # the storage order
    Column("id", KEY_TEXT, nullable=False),
    _build_station_id_column(),
    Column("stream_id", INT64, nullable=False),
    Column("seq", INT64, nullable=False),
    Column("type", KEY_TEXT, nullable=False),
    Column("time", Timestamp, nullable=False),
    Column("plant_id", KEY_TEXT),
    Column("listed", KEY_TEXT),  # `flagged` for a plant that is not healthy, `rejected` for a head
    Column("payload", Text),  # null for a duplicate that arrived in a new stream
    Index("events_by_id", "id", "stream_id", unique=True),
    Index("events_by_seq", "stream_id", "seq"),
    Index("events_by_time", "time", "number"),
    _build_partial_index("events_by_plant", "plant_id", "time", not_null="plant_id"),
    _build_partial_index("events_listed", "station_id", "listed", "time", not_null="listed"),
)

gaps = Table(
    "gaps",
    metadata,
    _build_id_column(),
    Column("stream_id", INT64, nullable=False),
    Column("from_seq", INT64, nullable=False),
    Column("to_seq", INT64, nullable=False),
    Column("found", Timestamp, nullable=False),  # when the gap was detected
    Column("asks", INT64, nullable=False, default=0),  # the number of replay requests
    Column("ask_after", Timestamp, nullable=False),  # when the next request is due
)

# Dead letters: messages that were rejected.
set_aside = Table(
    "set_aside",
    metadata,
    _build_id_column(),
    Column("time", Timestamp, nullable=False),
    Column("topic", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("size", INT64, nullable=False),
    Column("start", Text, nullable=False),  # the first bytes of the payload
)

# Event counts by time bucket. `span_s` is the bucket size.
tallies = Table(
    "tallies",
    metadata,
    _build_station_id_column(primary_key=True),
    Column("span_s", INT64, primary_key=True),
    Column("start_s", INT64, primary_key=True),
    Column("kind", KEY_TEXT, primary_key=True),
    Column("name", KEY_TEXT, primary_key=True),
    Column("total", INT64, nullable=False),
    sqlite_with_rowid=False,
)

slots = Table(
    "slots",
    metadata,
    Column("place", KEY_TEXT, primary_key=True),  # a SlotKey, as JSON
    _build_station_id_column(),
    Column("rack", KEY_TEXT, nullable=False),  # empty for trays
    Column("level", INT64, nullable=False),  # or the tray's marker
    Column("slot", Text, nullable=False),
    Column("zone", KEY_TEXT),
    Column("state", KEY_TEXT, nullable=False),
    Column("time", Timestamp, nullable=False),
    Column("change", KEY_TEXT),
    Column("sight", Text, nullable=False),  # the latest SlotObservation, as JSON
    Column("sight_before", Text),  # the previous one
    Index("slots_by_rack", "station_id", "rack", "level", "state", "time"),
    _build_partial_index("slots_changed", "change", "time", not_null="change"),
)

patrols = Table(
    "patrols",
    metadata,
    _build_station_id_column(primary_key=True),
    Column("started", Timestamp, primary_key=True),
    Column("name", Text, nullable=False),
    Column("racks", NULLABLE_JSON),
    Column("ended", Timestamp),
    Column("coverage", NULLABLE_JSON),
)

alerts = Table(
    "alerts",
    metadata,
    _build_id_column(),
    _build_station_id_column(),
    Column("subject", KEY_TEXT, nullable=False),  # the hash that pairs a `cleared` row with its `raised` row
    Column("stream_id", INT64),  # null for an alert that the center raised
    Column("seq", INT64, nullable=False),
    Column("time", Timestamp, nullable=False),
    Column("state", KEY_TEXT, nullable=False),
    Column("condition", Text, nullable=False),
    Column("zone", Text),
    Column("label", Text),
    Column("message", Text, nullable=False),
    Column("latest", KEY_TEXT),  # its state (or `closed`) if it is the newest row of its subject
    Column("acknowledged", Timestamp),
    Column("acknowledged_by", Text),
    Column("snoozed_until", Timestamp),
    Column("tell_after", Timestamp),  # when the webhook notification is due
    Index("alerts_by_subject", "subject", "time"),
    Index("alerts_by_time", "state", "time"),
    _build_partial_index("alerts_latest", "latest", "subject", not_null="latest"),
    _build_partial_index("alerts_untold", "tell_after", not_null="tell_after"),
)

notes = Table(
    "notes",
    metadata,
    _build_id_column(),
    Column("alert_id", INT64, ForeignKey("alerts.id"), nullable=False, index=True),
    Column("time", Timestamp, nullable=False),
    Column("author", Text),
    Column("text", Text, nullable=False),
)

pictures = Table(
    "pictures",
    metadata,
    _build_id_column(),
    _build_station_id_column(),
    Column("name", KEY_TEXT, nullable=False),
    Column("received", Timestamp, nullable=False),
    # From the plant's event, which may arrive before or after the image.
    Column("event_id", KEY_TEXT),
    Column("stream_id", INT64),
    Column("seq", INT64),
    Column("plant_id", KEY_TEXT),
    Column("rank", INT64),  # a ReviewPriority
    # From the image.
    Column("size", INT64),
    Column("width", INT64),
    Column("height", INT64),
    Column("asks", INT64, nullable=False, default=0),  # the number of replay requests
    Column("ask_after", Timestamp),  # when the next request is due, while the image is missing
    Column("queued", INT64),  # its `rank`, while event and image are stored and it is unreviewed
    Column("is_reviewed", Boolean, nullable=False, default=False),
    Index("pictures_by_name", "name", "station_id", unique=True),
    Index("pictures_by_age", "is_reviewed", "received", "size"),
    _build_partial_index("pictures_missing", "ask_after", not_null="ask_after"),
    _build_partial_index("pictures_queued", "queued", "id", not_null="queued"),
    sqlite_autoincrement=True,  # ids are never reused, because browsers cache images by id
)

jpegs = Table(
    "jpegs",
    metadata,
    Column("picture_id", INT64, ForeignKey("pictures.id", ondelete="CASCADE"), primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

reviews = Table(
    "reviews",
    metadata,
    Column("picture_id", INT64, ForeignKey("pictures.id"), primary_key=True),
    Column("plant_id", KEY_TEXT, nullable=False),
    Column("time", Timestamp, nullable=False),
    Column("author", Text),
    Column("label", KEY_TEXT),  # null for an unusable image
)

boxes = Table(
    "boxes",
    metadata,
    _build_id_column(),
    Column("picture_id", INT64, ForeignKey("reviews.picture_id", ondelete="CASCADE"), nullable=False, index=True),
    Column("label", KEY_TEXT, nullable=False),
    Column("corners", NULLABLE_JSON, nullable=False),
)

users = Table(
    "users", metadata, Column("name", KEY_TEXT, primary_key=True), Column("password_hash", Text, nullable=False)
)

logins = Table(
    "logins",
    metadata,
    Column("token_hash", KEY_TEXT, primary_key=True),
    Column("name", KEY_TEXT, ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    Column("expires", Timestamp, nullable=False),
)
