import json
import sqlite3
from contextlib import closing

import pytest

from leafwatch import LeafwatchError
from leafwatch.storage.store import EventStore
from support.storage import list_pending_rows, make_scene_batch, make_station_settings

FORMAT_1_SCRIPT = """
    CREATE TABLE stream (id TEXT NOT NULL);
    CREATE TABLE events (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE pictures (number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload BLOB NOT NULL);
    CREATE TABLE open_alerts (condition TEXT PRIMARY KEY);
    INSERT INTO stream VALUES ('old');
    INSERT INTO events VALUES (40, 'leafwatch/a/b/events/alert', CAST('{"seq":40}' AS BLOB));
    INSERT INTO events VALUES (41, 'leafwatch/a/b/events/plant', CAST('{"seq":41}' AS BLOB));
    INSERT INTO pictures VALUES (3, 'leafwatch/a/b/evidence/c', x'02');
    INSERT INTO open_alerts VALUES ('camera');
    PRAGMA user_version = 1;
"""
FORMAT_2_SCRIPT = f"""{FORMAT_1_SCRIPT}
    CREATE TABLE memory (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    INSERT INTO memory VALUES ('key', 'value');
    PRAGMA user_version = 2;
"""


def create_outbox_file(state_directory, script):
    with closing(sqlite3.connect(state_directory / "outbox.sqlite")) as connection:
        connection.executescript(script)


def test_newer_format_is_rejected(tmp_path):
    create_outbox_file(tmp_path, "PRAGMA user_version = 99")
    with pytest.raises(LeafwatchError, match="format 99"):
        EventStore(make_station_settings(tmp_path))


@pytest.mark.parametrize(
    ("script", "expected_state"),
    [(FORMAT_1_SCRIPT, {}), (FORMAT_2_SCRIPT, {"key": "value"})],
    ids=["format 1", "format 2"],
)
def test_older_format_is_migrated_without_loss(tmp_path, script, expected_state):
    create_outbox_file(tmp_path, script)
    with closing(EventStore(make_station_settings(tmp_path))) as store:
        assert [(row.queue, row.payload) for _, row in list_pending_rows(store)] == [
            ("pictures", b"\2"),
            ("alerts", b'{"seq":40}'),
            ("events", b'{"seq":41}'),
        ]
        assert store.faults_at_start == {"camera"}
        assert store.load_state() == expected_state

        store.write(make_scene_batch())
        _, newest_row = list_pending_rows(store)[-1]
        newest_event = json.loads(newest_row.payload)
        assert newest_event["stream"] == "old"
        assert newest_event["seq"] == 42
