"""The event store on a small loop-mounted file system that fills up."""

from contextlib import closing

import pytest

from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.station.health import HealthMonitor
from leafwatch.storage import memory_fallback
from leafwatch.storage import store as store_module
from leafwatch.storage.store import EventStore
from support.loop_disk import LoopDisk, can_mount
from support.storage import list_unsent_events, make_alert_batch, make_scene_batch, make_station_settings, mark_all_sent


@pytest.fixture
def disk(tmp_path):
    if not can_mount():
        pytest.skip("mounting a file system requires root and loop devices")
    disk = LoopDisk(tmp_path, 40)
    yield disk
    disk.unmount()


def make_large_scene_batch(event_count):
    return make_scene_batch(event_count, source="s" * 1000)


def test_full_disk_drops_images_then_sent_events_then_new_events_and_raises_faults(disk, monkeypatch):
    monkeypatch.setattr(memory_fallback, "MAX_BUFFERED_EVENTS", 400)
    monkeypatch.setattr(store_module, "DISK_RETRY_INTERVAL_S", 0)
    settings = make_station_settings(disk.root / "state")
    with closing(EventStore(settings)) as store:
        store.write(make_large_scene_batch(3000))
        mark_all_sent(store)
        for index in range(50):
            store.write(make_scene_batch(1, {str(index): bytes(100_000)}))
        written_count = 50
        drop_order = []
        while not store.dropped["events"]:
            store.write(make_large_scene_batch(100))
            store.run_maintenance()
            written_count += 100
            drop_order += [kind for kind, count in store.dropped.items() if count and kind not in drop_order]
        assert drop_order == ["pictures", "history", "events"]
        assert store.dropped["pictures"] == 50
        assert store.dropped["history"] == 3000

        alert_batch = make_alert_batch()
        alert_batch.state_changes["plant"] = "{}"
        store.write(alert_batch)
        assert store.backlog == written_count + 1 - store.dropped["events"]
        recorder = EventRecorder(settings)
        HealthMonitor(recorder, {}).record_storage_state(store.faults, store.dropped["events"])
        assert recorder.active_faults == {"storage_low", "storage_failed", "events_dropped"}

        # Once the events on disk are sent, they can be deleted, and the memory fallback fits.
        memory_outbox, disk_outbox = store.outboxes
        disk_outbox.mark_sent(disk_outbox.list_unsent("events", 0, 20_000))
        buffered_ids = {event["id"] for event in list_unsent_events(store)}
        store.run_maintenance()
        assert store.outboxes == (disk_outbox,)
        assert disk_outbox.stream == memory_outbox.stream

    with closing(EventStore(settings)) as store:
        assert {event["id"] for event in list_unsent_events(store)} == buffered_ids
        assert store.load_state() == {"plant": "{}"}
