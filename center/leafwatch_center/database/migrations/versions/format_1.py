"""Format 1. Once released, a migration never changes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")
JSON = sa.JSON()


def _build_not_null_options(column: str) -> dict[str, Any]:
    return dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text(f"{column} IS NOT NULL"))


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("subject", KEY, nullable=False),
        sa.Column("stream_id", NUMBER),
        sa.Column("seq", NUMBER, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("state", KEY, nullable=False),
        sa.Column("condition", sa.Text(), nullable=False),
        sa.Column("zone", sa.Text()),
        sa.Column("label", sa.Text()),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("latest", KEY),
        sa.Column("acknowledged", sa.Double()),
        sa.Column("acknowledged_by", sa.Text()),
        sa.Column("snoozed_until", sa.Double()),
        sa.Column("tell_after", sa.Double()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("alerts_by_subject", "alerts", ["subject", "time"])
    op.create_index("alerts_by_time", "alerts", ["state", "time"])
    op.create_index("alerts_latest", "alerts", ["latest", "subject"], **_build_not_null_options("latest"))
    op.create_index("alerts_untold", "alerts", ["tell_after"], **_build_not_null_options("tell_after"))
    op.create_table(
        "counters",
        sa.Column("name", KEY, nullable=False),
        sa.Column("total", NUMBER, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "events",
        sa.Column("number", NUMBER, nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("stream_id", NUMBER, nullable=False),
        sa.Column("seq", NUMBER, nullable=False),
        sa.Column("type", KEY, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("plant_id", KEY),
        sa.Column("listed", KEY),
        sa.Column("payload", sa.Text()),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_index("events_by_id", "events", ["id", "stream_id"], unique=True)
    op.create_index("events_by_plant", "events", ["plant_id", "time"], **_build_not_null_options("plant_id"))
    op.create_index("events_by_seq", "events", ["stream_id", "seq"])
    op.create_index("events_by_time", "events", ["time", "number"])
    op.create_index("events_listed", "events", ["station_id", "listed", "time"], **_build_not_null_options("listed"))
    op.create_table(
        "facts",
        sa.Column("name", KEY, nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "gaps",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("stream_id", NUMBER, nullable=False),
        sa.Column("from_seq", NUMBER, nullable=False),
        sa.Column("to_seq", NUMBER, nullable=False),
        sa.Column("found", sa.Double(), nullable=False),
        sa.Column("asks", NUMBER, nullable=False),
        sa.Column("ask_after", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "patrols",
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("started", sa.Double(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("racks", JSON),
        sa.Column("ended", sa.Double()),
        sa.Column("coverage", JSON),
        sa.PrimaryKeyConstraint("station_id", "started"),
    )
    op.create_table(
        "pictures",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("received", sa.Double(), nullable=False),
        sa.Column("event_id", KEY),
        sa.Column("stream_id", NUMBER),
        sa.Column("seq", NUMBER),
        sa.Column("plant_id", KEY),
        sa.Column("rank", NUMBER),
        sa.Column("size", NUMBER),
        sa.Column("width", NUMBER),
        sa.Column("height", NUMBER),
        sa.Column("asks", NUMBER, nullable=False),
        sa.Column("ask_after", sa.Double()),
        sa.Column("queued", NUMBER),
        sa.Column("is_reviewed", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("pictures_by_age", "pictures", ["is_reviewed", "received", "size"])
    op.create_index("pictures_by_name", "pictures", ["name", "station_id"], unique=True)
    op.create_index("pictures_missing", "pictures", ["ask_after"], **_build_not_null_options("ask_after"))
    op.create_index("pictures_queued", "pictures", ["queued", "id"], **_build_not_null_options("queued"))
    op.create_table(
        "set_aside",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("size", NUMBER, nullable=False),
        sa.Column("start", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "slots",
        sa.Column("place", KEY, nullable=False),
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("rack", KEY, nullable=False),
        sa.Column("level", NUMBER, nullable=False),
        sa.Column("slot", sa.Text(), nullable=False),
        sa.Column("zone", KEY),
        sa.Column("state", KEY, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("change", KEY),
        sa.Column("sight", sa.Text(), nullable=False),
        sa.Column("sight_before", sa.Text()),
        sa.PrimaryKeyConstraint("place"),
    )
    op.create_index("slots_by_rack", "slots", ["station_id", "rack", "level", "state", "time"])
    op.create_index("slots_changed", "slots", ["change", "time"], **_build_not_null_options("change"))
    op.create_table(
        "stations",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("site", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("status", JSON),
        sa.Column("heard", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("stations_by_name", "stations", ["site", "name"], unique=True)
    op.create_table(
        "streams",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("sent_seq", NUMBER, nullable=False),
        sa.Column("oldest_seq", NUMBER, nullable=False),
        sa.Column("checked_seq", NUMBER, nullable=False),
        sa.Column("probed_seq", NUMBER, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("streams_by_name", "streams", ["name", "station_id"], unique=True)
    op.create_table(
        "tallies",
        sa.Column("station_id", NUMBER, nullable=False),
        sa.Column("span_s", NUMBER, nullable=False),
        sa.Column("start_s", NUMBER, nullable=False),
        sa.Column("kind", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("total", NUMBER, nullable=False),
        sa.PrimaryKeyConstraint("station_id", "span_s", "start_s", "kind", "name"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "users",
        sa.Column("name", KEY, nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "jpegs",
        sa.Column("picture_id", NUMBER, nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["picture_id"], ["pictures.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("picture_id"),
    )
    op.create_table(
        "logins",
        sa.Column("token_hash", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["name"], ["users.name"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("token_hash"),
    )
    op.create_table(
        "notes",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("alert_id", NUMBER, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("author", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["alert_id"],
            ["alerts.id"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_notes_alert_id", "notes", ["alert_id"])
    op.create_table(
        "reviews",
        sa.Column("picture_id", NUMBER, nullable=False),
        sa.Column("plant_id", KEY, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("author", sa.Text()),
        sa.Column("label", KEY),
        sa.ForeignKeyConstraint(
            ["picture_id"],
            ["pictures.id"],
        ),
        sa.PrimaryKeyConstraint("picture_id"),
    )
    op.create_table(
        "boxes",
        sa.Column("id", NUMBER, nullable=False),
        sa.Column("picture_id", NUMBER, nullable=False),
        sa.Column("label", KEY, nullable=False),
        sa.Column("corners", JSON, nullable=False),
        sa.ForeignKeyConstraint(["picture_id"], ["reviews.picture_id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_boxes_picture_id", "boxes", ["picture_id"])
