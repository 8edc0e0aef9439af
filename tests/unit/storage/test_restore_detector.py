import shutil
from contextlib import closing

import pytest

from leafwatch.messages.events import Status
from leafwatch.storage.store import EventStore
from support.storage import list_unsent_events, make_scene_batch, make_station_settings, mark_all_sent


@pytest.mark.parametrize("restore_method", ["replace directory", "overwrite files", "overwrite database"])
def test_restored_backup_starts_a_new_stream_and_keeps_its_unsent_events(tmp_path, restore_method):
    state_directory = tmp_path / "state"
    backup_directory = tmp_path / "backup"
    settings = make_station_settings(state_directory)
    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch(2))
    shutil.copytree(state_directory, backup_directory)
    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch(2))
        old_stream = store.outboxes[0].stream

    if restore_method == "replace directory":
        shutil.rmtree(state_directory)
    if restore_method == "overwrite database":
        shutil.copy2(backup_directory / "outbox.sqlite", state_directory)
    else:
        shutil.copytree(backup_directory, state_directory, dirs_exist_ok=True)

    for _ in range(2):  # the second start must not begin another stream
        with closing(EventStore(settings)) as store:
            store.write(make_scene_batch())
            new_stream = store.outboxes[0].stream
            events = list_unsent_events(store)
    assert new_stream != old_stream
    assert [(event["stream"], event["seq"]) for event in events] == [
        (old_stream, 1),
        (old_stream, 2),
        (new_stream, 1),
        (new_stream, 2),
    ]


@pytest.mark.parametrize(
    ("is_known_run", "retained_seq", "expects_new_stream", "expected_seqs"),
    [(True, 2, False, [3, 4]), (False, None, True, [1, 2]), (True, 9, True, [1, 2])],
)
def test_restored_disk_image_is_detected_from_the_retained_status(
    tmp_path, is_known_run, retained_seq, expects_new_stream, expected_seqs
):
    settings = make_station_settings(tmp_path)
    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch(2))
        mark_all_sent(store)
        old_stream = store.outboxes[0].stream
        run_id = store.restore_detector.run_id if is_known_run else "0" * 16
    retained_status = Status(site="s", station="t", stream=old_stream, state="offline", run_id=run_id, seq=retained_seq)

    with closing(EventStore(settings)) as store:
        store.write(make_scene_batch(2))
        events_before = list_unsent_events(store)
        store.check_retained_status(retained_status)
        stream = store.outboxes[0].stream
        assert (stream != old_stream) == expects_new_stream
        assert list_unsent_events(store) == [
            event | {"stream": stream, "seq": seq} for event, seq in zip(events_before, expected_seqs, strict=True)
        ]
