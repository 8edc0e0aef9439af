import time
from contextlib import closing
from threading import Event

from leafwatch.storage import writer as writer_module
from leafwatch.storage.store import EventStore
from leafwatch.storage.writer import BatchWriter
from support.polling import wait_until
from support.storage import list_unsent_events, make_alert_batch, make_scene_batch, make_station_settings


class BlockingStore(EventStore):
    """Counts writes, and blocks each one until `is_unblocked` is set."""

    def __init__(self, settings):
        super().__init__(settings)
        self.write_started = Event()
        self.is_unblocked = Event()
        self.write_count = 0

    def write(self, batch):
        self.write_started.set()
        assert self.is_unblocked.wait(10)
        self.write_count += 1
        super().write(batch)


def test_nonblocking_put_on_stalled_disk_drops_events_but_no_alert_and_leaves_no_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "MAX_PENDING_EVENTS", 3)
    with closing(BlockingStore(make_station_settings(tmp_path))) as store:
        with closing(BatchWriter(store, lambda: None)) as writer:
            for _ in range(10):
                writer.put(make_scene_batch(), block=False)
                assert store.write_started.wait(10)
            writer.put(make_alert_batch(), block=False)
            store.is_unblocked.set()
        events = list_unsent_events(store)
    assert [event["seq"] for event in events] == [1, 2, 3, 4, 5]
    assert [event["type"] for event in events] == ["scene", "scene", "scene", "scene", "alert"]
    assert writer.dropped["events"] == 6


def test_events_wait_for_the_write_interval_unless_a_batch_is_urgent(tmp_path):
    with closing(BlockingStore(make_station_settings(tmp_path, storage={"write_every_s": 60}))) as store:
        store.is_unblocked.set()
        with closing(BatchWriter(store, lambda: None)) as writer:
            writer.put(make_scene_batch())
            wait_until(lambda: store.backlog == 1)
            for _ in range(50):
                writer.put(make_scene_batch())
                time.sleep(0.002)
            assert store.backlog == 1

            urgent_batch = make_alert_batch()
            urgent_batch.is_urgent = True
            writer.put(urgent_batch)
            wait_until(lambda: store.backlog == 52, 5)
        assert store.write_count == 2
