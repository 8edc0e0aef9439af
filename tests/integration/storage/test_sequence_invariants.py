"""A property test of the event store, with real synced writes."""

from hypothesis import given
from hypothesis import strategies as st

from leafwatch.storage.store import EventStore
from support.storage import (
    list_pending_rows,
    list_unsent_events,
    make_alert_batch,
    make_scene_batch,
    make_station_settings,
)

OPERATIONS = ["write event", "write alert", "send oldest", "send newest", "run maintenance", "restart"]


@given(st.lists(st.sampled_from(OPERATIONS), max_size=14))
def test_sequence_has_no_gaps_across_sending_expiry_and_restarts(tmp_path_factory, operations):
    settings = make_station_settings(tmp_path_factory.mktemp("state"), storage={"keep_days": 0})
    store = EventStore(settings)
    stream = store.outboxes[0].stream
    unsent_seqs = []
    last_seq = 0
    for operation in operations:
        if operation.startswith("write"):
            store.write(make_scene_batch() if operation == "write event" else make_alert_batch())
            last_seq += 1
            unsent_seqs.append(last_seq)
        elif operation == "restart":
            store.close()
            store = EventStore(settings)
        elif operation == "run maintenance":
            store.run_maintenance()
        elif unsent_seqs:
            index = 0 if operation == "send oldest" else -1
            outbox, row = list_pending_rows(store)[index]
            outbox.mark_sent([row])
            del unsent_seqs[index]
        (outbox,) = store.outboxes
        assert [event["seq"] for event in list_unsent_events(store)] == unsent_seqs
        assert outbox.stream == stream
        assert outbox.last_seq == last_seq
        assert store.backlog == len(unsent_seqs)
        assert outbox.get_sequence_numbers()["sent_seq"] == (unsent_seqs[0] - 1 if unsent_seqs else last_seq)
    store.close()
