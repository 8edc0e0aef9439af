from datetime import UTC, datetime, timedelta

import pytest
from fastapi.testclient import TestClient

from leafwatch_center.database.connection import Database
from leafwatch_center.ingestion.batches import store_batch
from leafwatch_center.ingestion.replays import claim_due_requests
from leafwatch_center.messages.parsing import parse_message
from leafwatch_center.repositories.gaps import update_gaps
from leafwatch_center.repositories.stations import load_stations
from leafwatch_center.settings import CenterSettings
from leafwatch_center.web.app import create_app
from leafwatch_center.web.context import AppState
from support.center_fixtures import database_url, postgres, station  # noqa: F401


class InProcessCenter:
    """The center's database and web application, in the test's process and without a broker."""

    def __init__(self, settings):
        self.settings = settings
        self.database = Database(settings.database_url)
        app = create_app(AppState(settings, self.database, lambda: {"intake": None}))
        self.client = TestClient(app, base_url="http://127.0.0.1:8470")

    def ingest_messages(self, *messages, is_retained=False):
        parsed_messages = [parse_message(topic, payload, is_retained) for topic, payload in messages]
        store_batch(self.database, [message for message in parsed_messages if message])

    def claim_replay_ranges(self, elapsed_s=0):
        """Update the gaps, and return the ranges of `seq` that would be requested `elapsed_s` from now."""
        now = datetime.now(UTC)
        with self.database.begin_write() as connection:
            stations = load_stations(connection, now)
            update_gaps(connection, stations, now)
            requests = claim_due_requests(connection, stations, now + timedelta(seconds=elapsed_s))
        return [(request.command.from_seq, request.command.to_seq) for request in requests]

    def get_json(self, path, **parameters):
        return self.client.get(f"/api/{path}", params=parameters).raise_for_status().json()

    def post_json(self, path, **body):
        return self.client.post(f"/api/{path}", json=body)

    def close(self):
        self.database.close()


@pytest.fixture
def make_center(tmp_path, database_url, request):  # noqa: F811
    def create_center(**overrides):
        settings = {"state_dir": tmp_path, "database": database_url, "timezone": "UTC"} | overrides
        center = InProcessCenter(CenterSettings(**settings))
        request.addfinalizer(center.close)
        return center

    return create_center


@pytest.fixture
def center(make_center):
    return make_center()
