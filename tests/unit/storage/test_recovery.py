from contextlib import closing

import pytest

from leafwatch import LeafwatchError
from leafwatch.storage.store import EventStore
from support.storage import (
    list_unsent_events,
    make_scene_batch,
    make_station_settings,
)

PAGE_BYTES = 4096


@pytest.mark.parametrize("content", [b"not a database" * 100, b""], ids=["overwritten", "truncated"])
def test_unreadable_outbox_is_quarantined_and_a_new_stream_starts(tmp_path, content):
    settings = make_station_settings(tmp_path)
    with closing(EventStore(settings)) as store:
        old_stream = store.outboxes[0].stream
    (tmp_path / "outbox.sqlite").write_bytes(content)

    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch())
        (quarantined_path,) = tmp_path.glob("outbox-damaged-*.sqlite")
        assert quarantined_path.read_bytes() == content
        assert quarantined_path.name in store.faults["damaged_outbox"]
        (event,) = list_unsent_events(store)
        assert event["stream"] != old_stream
        assert event["seq"] == 1

        quarantined_path.unlink()
        store.run_maintenance()
        assert not any(store.faults.values())


def test_corrupt_page_loses_only_its_own_events(tmp_path):
    settings = make_station_settings(tmp_path)
    with closing(EventStore(settings)) as store:
        batch = make_scene_batch(300)
        batch.state_changes["plant"] = "{}"
        store.write(batch)
        written_ids = {event["id"] for event in list_unsent_events(store)}
    content = bytearray((tmp_path / "outbox.sqlite").read_bytes())
    page_offset = content.index(b'"seq":150,') // PAGE_BYTES * PAGE_BYTES
    content[page_offset : page_offset + PAGE_BYTES] = b"\xff" * PAGE_BYTES
    (tmp_path / "outbox.sqlite").write_bytes(content)

    with closing(EventStore(settings)) as store:
        with pytest.raises(LeafwatchError):
            list_unsent_events(store)
        store.run_maintenance()
        recovered_ids = {event["id"] for event in list_unsent_events(store)}
        assert recovered_ids < written_ids
        assert len(recovered_ids) >= 290
        assert store.load_state() == {"plant": "{}"}
        assert [fault for fault, message in store.faults.items() if message] == ["damaged_outbox"]
