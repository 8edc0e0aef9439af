from contextlib import closing

import pytest

from leafwatch.errors import CommandRejectedError
from leafwatch.messages.commands import ReplayCommand
from leafwatch.mqtt import scheduler as scheduler_module
from leafwatch.mqtt.scheduler import MAX_IN_FLIGHT, SendScheduler
from leafwatch.storage.store import EventStore
from support.storage import make_alert_batch, make_scene_batch, make_station_settings, mark_all_sent


@pytest.fixture
def store(tmp_path):
    with closing(EventStore(make_station_settings(tmp_path))) as store:
        yield store


def list_row_keys(messages):
    return [(message.row.queue, message.row.number) for message in messages]


def test_short_backlog_is_sent_in_sequence_order_before_images(store):
    store.write(make_scene_batch(1, {"image": b"jpeg"}))
    store.write(make_alert_batch())
    store.write(make_scene_batch())
    messages = SendScheduler(store).get_due_messages()
    assert list_row_keys(messages) == [("events", 1), ("alerts", 2), ("events", 3), ("pictures", 1)]


def test_alert_overtakes_a_long_backlog_and_images_wait(store):
    store.write(make_scene_batch(200, {"image": b"jpeg"}))
    store.write(make_alert_batch())
    messages = SendScheduler(store).get_due_messages()
    expected_events = [("events", number) for number in range(1, MAX_IN_FLIGHT["events"] + 1)]
    assert list_row_keys(messages) == [*expected_events, ("alerts", 201)]


def test_rejected_message_is_sent_again(store, monkeypatch):
    monkeypatch.setattr(scheduler_module, "REJECTED_RETRY_DELAY_S", 0)
    store.write(make_scene_batch(2))
    scheduler = SendScheduler(store)
    first_message, second_message = scheduler.get_due_messages()
    scheduler.record_completion(first_message, is_rejected=True)
    scheduler.record_completion(second_message)
    assert scheduler.get_due_messages() == [first_message]


def test_replay_sends_the_requested_range(store):
    store.write(make_scene_batch(4))
    mark_all_sent(store)
    scheduler = SendScheduler(store)
    scheduler.schedule_replay(ReplayCommand(type="replay", from_seq=2, to_seq=3))
    assert list_row_keys(scheduler.get_due_messages()) == [("events", 2), ("events", 3)]


def test_replay_of_events_that_are_not_stored_is_rejected(store):
    with pytest.raises(CommandRejectedError, match="seq 7 to 9"):
        SendScheduler(store).schedule_replay(ReplayCommand(type="replay", from_seq=7, to_seq=9))
