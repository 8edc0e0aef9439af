"""Builds batches for an event store, and reads its outboxes, without a running station."""

import json
from datetime import UTC, datetime

from leafwatch.messages.events import AlertBody, SceneBody
from leafwatch.settings.schema import StationSettings
from leafwatch.storage.outbox import EventBatch
from leafwatch.storage.rows import QUEUE_NAMES


def make_station_settings(state_directory, **overrides):
    source = {"kind": "simulator", "layout": "head"}
    return StationSettings(site="farm", station="robot-1", source=source, state_dir=state_directory, **overrides)


def make_scene_batch(count=1, images=(), source="s"):
    scene = SceneBody(
        time=datetime.now(UTC), source=source, trigger_id=None, verdict="empty", reason=None, error=None, plant_ids=[]
    )
    return EventBatch([scene] * count, dict(images))


def make_alert_batch(state="raised"):
    return EventBatch([AlertBody(time=datetime.now(UTC), condition="camera", state=state, message="")])


def list_pending_rows(store, queues=QUEUE_NAMES):
    rows = [
        (outbox, row) for outbox in store.outboxes for queue in queues for row in outbox.list_unsent(queue, 0, 100_000)
    ]
    return sorted(rows, key=lambda pair: pair[1].number)


def list_unsent_events(store):
    return [json.loads(row.payload) for _, row in list_pending_rows(store, ("alerts", "events"))]


def mark_all_sent(store):
    for outbox, row in list_pending_rows(store):
        outbox.mark_sent([row])
