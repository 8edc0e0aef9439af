"""A fuzz test of the event store on an outbox file with corrupt bytes."""

import random
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch.mqtt.scheduler import SendScheduler
from leafwatch.storage.store import EventStore
from support.storage import (
    make_alert_batch,
    make_scene_batch,
    make_station_settings,
    mark_all_sent,
)


@pytest.fixture(scope="module")
def populated_outbox_bytes(tmp_path_factory):
    """An outbox file with sent and unsent events, alerts and images."""
    state_directory = tmp_path_factory.mktemp("populated")
    with closing(EventStore(make_station_settings(state_directory))) as store:
        for is_sent in (True, False):
            batch = make_scene_batch(12, {"image": bytes(6000)})
            batch.state_changes["plant"] = "{}"
            store.write(batch)
            store.write(make_alert_batch())
            if is_sent:
                mark_all_sent(store)
    return (state_directory / "outbox.sqlite").read_bytes()


def corrupt_randomly(content, seed):
    rng = random.Random(seed)
    corrupted = bytearray(content)
    nonzero_offsets = [offset for offset, byte in enumerate(content) if byte]
    for offset in rng.sample(nonzero_offsets, rng.choice([1, 5, 40])):
        size = rng.choice([1, 1, 8, 500])
        generate_bytes = rng.choice([bytes, rng.randbytes])
        corrupted[offset : offset + size] = generate_bytes(size)
    return corrupted


def send_due_payloads(store):
    scheduler = SendScheduler(store)
    payloads = []
    while messages := scheduler.get_due_messages():
        for message in messages:
            payloads.append(message.row.payload)
            scheduler.record_completion(message)
    return payloads


@given(st.integers(0, 2**32))
def test_random_corruption_never_blocks_a_new_event(tmp_path_factory, populated_outbox_bytes, seed):
    state_directory = tmp_path_factory.mktemp("corrupt")
    (state_directory / "outbox.sqlite").write_bytes(corrupt_randomly(populated_outbox_bytes, seed))
    with closing(EventStore(make_station_settings(state_directory, storage={"keep_days": 0}))) as store:
        assert all(isinstance(text, str) for item in store.load_state().items() for text in item)
        store.write(make_scene_batch(source="new event"))
        payloads = []
        for _ in range(3):
            payloads += send_due_payloads(store)
            store.run_maintenance()
        assert all(isinstance(payload, bytes) for payload in payloads)
        assert any(b"new event" in payload for payload in payloads)
        assert store.is_empty()
