import errno
import shutil
from contextlib import closing
from types import SimpleNamespace

import pytest

from leafwatch import SettingsError
from leafwatch.storage import retention
from leafwatch.storage import store as store_module
from leafwatch.storage.disk_space import DiskSpaceMonitor
from leafwatch.storage.store import EventStore
from support.storage import (
    list_pending_rows,
    list_unsent_events,
    make_alert_batch,
    make_scene_batch,
    make_station_settings,
    mark_all_sent,
)


def test_image_quota_deletes_oldest_images_and_counts_only_unsent_ones(tmp_path):
    with closing(EventStore(make_station_settings(tmp_path, evidence={"quota_mb": 250e-6}))) as store:
        store.write(make_scene_batch(1, {"sent": bytes(100)}))
        mark_all_sent(store)
        for index in range(5):
            store.write(make_scene_batch(1, {str(index): bytes(100)}))
        topic_suffixes = [row.topic[-10:] for _, row in list_pending_rows(store, ["pictures"])]
        assert topic_suffixes == ["evidence/3", "evidence/4"]
        assert store.dropped["pictures"] == 3
        assert store.backlog == 5


def test_sent_rows_expire_after_keep_days_and_unsent_rows_never(tmp_path, monkeypatch):
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(retention, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    with closing(EventStore(make_station_settings(tmp_path, storage={"keep_days": 1}))) as store:
        (outbox,) = store.outboxes
        store.write(make_scene_batch(3, {"sent": b"jpeg"}))
        mark_all_sent(store)
        store.write(make_scene_batch(2, {"unsent": b"jpeg"}))

        clock.now_s += 3600
        store.run_maintenance()
        assert outbox.get_sequence_numbers()["oldest_seq"] == 1
        assert outbox.image_bytes == 8

        clock.now_s += 86_400 + 1
        store.run_maintenance()
        assert outbox.get_sequence_numbers()["oldest_seq"] == 4
        assert outbox.image_bytes == 4
        assert outbox.list_retained(outbox.stream, 1, 100) == [("events", 4), ("events", 5)]


def test_open_alerts_survive_a_restart(tmp_path):
    settings = make_station_settings(tmp_path)
    for state, expected_faults in [("raised", {"camera"}), ("cleared", set())]:
        with closing(EventStore(settings)) as store:
            store.write(make_alert_batch(state))
        with closing(EventStore(settings)) as store:
            assert store.faults_at_start == expected_faults


def test_two_stations_cannot_share_a_state_directory(tmp_path):
    settings = make_station_settings(tmp_path)
    with closing(EventStore(settings)), pytest.raises(SettingsError, match="in use"):
        EventStore(settings)


def test_deleted_state_directory_is_recreated(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "DISK_RETRY_INTERVAL_S", 0)
    settings = make_station_settings(tmp_path / "state")
    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch(2))
        shutil.rmtree(settings.state_dir)
        store.run_maintenance()
        store.write(make_scene_batch(1))
        assert store.dropped["events"] == 2
    with closing(EventStore(settings)) as store:
        assert [event["seq"] for event in list_unsent_events(store)] == [1]


def raise_disk_full(*_arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_store_fails_over_to_memory_and_back_without_loss(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "DISK_RETRY_INTERVAL_S", 0)
    settings = make_station_settings(tmp_path)
    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch(2))
        with monkeypatch.context() as patch:
            patch.setattr(DiskSpaceMonitor, "reclaim_space", raise_disk_full)
            batch = make_scene_batch(3, {"evidence-id": b"jpeg"})
            batch.state_changes["plant"] = "{}"
            store.write(batch)
            store.write(make_alert_batch())
            store.run_maintenance()
            memory_outbox, disk_outbox = store.outboxes
            assert memory_outbox.stream != disk_outbox.stream
            assert "No space left on device" in store.faults["storage_failed"]
            assert store.load_state() == {"plant": "{}"}
            event_ids = {event["id"] for event in list_unsent_events(store)}

        store.run_maintenance()
        assert store.outboxes == (disk_outbox,)
        assert disk_outbox.stream == memory_outbox.stream
        assert store.faults["storage_failed"] is None

    with closing(EventStore(settings)) as store:
        assert len(event_ids) == 6
        assert {event["id"] for event in list_unsent_events(store)} == event_ids
        assert [row.payload for _, row in list_pending_rows(store, ["pictures"])] == [b"jpeg"]
        assert store.load_state() == {"plant": "{}"}
        assert store.faults_at_start == {"camera"}


def test_close_returns_the_number_of_events_lost_with_the_memory_fallback(tmp_path, monkeypatch):
    store = EventStore(make_station_settings(tmp_path))
    store.write(make_scene_batch(2))
    monkeypatch.setattr(DiskSpaceMonitor, "reclaim_space", raise_disk_full)
    store.write(make_scene_batch(3))
    assert store.close() == 3
