"""Alert states, offline-station alerts, and webhook notifications."""

import json
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from leafwatch_center.notifications.webhook import WebhookNotifier
from leafwatch_center.repositories.alerts import update_offline_alerts
from leafwatch_center.repositories.stations import load_stations
from support.fake_station import FakeStation
from support.polling import wait_until

CHAT_MARKUP = "<script>alert(1)</script> @channel [a](b) é"


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.error_statuses:
            self.send_response(self.server.error_statuses.pop(0))
        else:
            self.server.accepted_bodies.append(body)
            self.send_response(200)
        self.end_headers()


@pytest.fixture
def webhook_server():
    """Responds with each of `error_statuses` in turn, and then accepts every request."""
    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.accepted_bodies = []
        server.error_statuses = []
        server.url = f"http://127.0.0.1:{server.server_port}/secret"
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def list_alert_states(center):
    """Return one entry for each alert."""
    states = ("open", "acknowledged", "snoozed", "cleared")
    return [state for state in states for _ in center.get_json("alerts", state=state)]


def test_alert_can_be_acknowledged_annotated_snoozed_and_closed(center, station):
    center.ingest_messages(station.make_alert(), station.make_status())
    assert list_alert_states(center) == ["open"]
    assert center.post_json("alerts/1/close").status_code == 422

    center.post_json("alerts/1/acknowledge")
    assert list_alert_states(center) == ["acknowledged"]
    assert center.post_json("alerts/1/notes", text=" Pump 2 ").json()["notes"][0]["text"] == "Pump 2"

    center.post_json("alerts/1/snooze", hours=1)
    center.ingest_messages(station.make_alert("cleared"), station.make_alert())
    assert list_alert_states(center) == ["snoozed", "cleared"]

    center.post_json("alerts/3/snooze", hours=0)
    assert list_alert_states(center) == ["open", "cleared"]

    center.ingest_messages(FakeStation(stream="after a new disk").make_status())
    center.post_json("alerts/3/close")
    assert list_alert_states(center) == ["cleared", "cleared"]


def test_webhook_posts_once_in_order_with_retries_and_again_after_a_snooze(
    make_center, station, webhook_server, caplog
):
    center = make_center(webhook=webhook_server.url)
    notifier = WebhookNotifier(center.settings.webhook, center.database)
    bodies = webhook_server.accepted_bodies

    def send_and_count_posts():
        notifier.send_due_alerts()
        return len(bodies)

    def wait_for_posts(expected_count):
        wait_until(lambda: send_and_count_posts() >= expected_count)
        notifier.send_due_alerts()  # must post nothing further
        return [(body["alert"]["label"], body["alert"]["state"]) for body in bodies]

    station.time = datetime.now(UTC) - timedelta(days=3)
    center.ingest_messages(station.make_alert(label="old"), station.make_alert("cleared", label="old"))
    station.time = None
    webhook_server.error_statuses = [400, 503]
    center.ingest_messages(station.make_alert(label="rejected with 400"))
    duplicated_alert = station.make_alert(label="a", message=CHAT_MARKUP)
    center.ingest_messages(duplicated_alert, station.make_alert(label="b"))
    center.ingest_messages(duplicated_alert, station.make_alert("cleared", label="b"))
    assert wait_for_posts(3) == [("a", "raised"), ("b", "raised"), ("b", "cleared")]
    for markup in ("<", "@channel", "]("):
        assert markup not in bodies[0]["text"]
    assert "503" in caplog.text
    assert "secret" not in caplog.text

    center.post_json(f"alerts/{bodies[0]['alert']['id']}/snooze", hours=1 / 3600)
    center.ingest_messages(station.make_alert("cleared", label="a"), station.make_alert(label="a"))
    assert wait_for_posts(4)[3:] == [("a", "raised")]


def test_offline_alert_is_raised_after_the_timeout_unless_the_station_was_stopped(center, station):
    def list_open_alerts(elapsed_minutes):
        now = datetime.now(UTC) + timedelta(minutes=elapsed_minutes)
        with center.database.begin_write() as connection:
            update_offline_alerts(connection, load_stations(connection, now).values(), timedelta(minutes=30), now)
        return [(alert["station"], alert["condition"]) for alert in center.get_json("alerts")]

    stopped_status = FakeStation("robot-2").make_status(state="offline", reason="stopped")
    center.ingest_messages(station.make_status(), stopped_status, station.make_last_will())
    assert list_open_alerts(elapsed_minutes=29) == []
    assert list_open_alerts(elapsed_minutes=31) == [("farm/robot-1", "offline")]
    assert list_open_alerts(elapsed_minutes=32) == [("farm/robot-1", "offline")]

    center.ingest_messages(station.make_status())
    assert list_open_alerts(elapsed_minutes=0) == []
