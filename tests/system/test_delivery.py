"""`leafwatch run` against a real Mosquitto: outages, restarts, authentication, TLS, size limits and replay."""

import json
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import trustme

from support.command import run_leafwatch, write_settings
from support.harness import DIRECTORY_SOURCE
from support.polling import wait_until

EXPECTED_EVENT_TYPES = ["plant", "scene", "plant", "defect", "scene", "plant", "defect", "scene"]
EVENT_COUNT = len(EXPECTED_EVENT_TYPES)
PASSWORD = "sésame 0123"
DEPLOYED_ACL_PATH = Path(__file__).parents[2] / "deploy/mosquitto/leafwatch.acl"


def read_unsent_events(directory):
    """Query the outbox of a station whose settings file is in `directory`, while that station may be running."""
    query = "SELECT payload FROM events JOIN unsent USING (number) WHERE lane != 'pictures'"
    try:
        with closing(sqlite3.connect(f"file:{directory}/state/outbox.sqlite?mode=ro", uri=True)) as connection:
            return [json.loads(payload) for (payload,) in connection.execute(query)]
    except sqlite3.OperationalError:
        return []


@pytest.fixture
def source(head_image_directory):
    """A directory source with one healthy and two decayed heads, which yields `EXPECTED_EVENT_TYPES`.

    The magnesium head is overwritten, because whether it also gets a defect event depends on the models.
    """
    _, magnesium_path, decayed_path = sorted(head_image_directory.iterdir())
    shutil.copy(decayed_path, magnesium_path)
    return {"kind": "folder", "path": head_image_directory.name}


@pytest.fixture
def password_config(tmp_path):
    """The Mosquitto option that allows only the users robot-1 and center, with `PASSWORD`."""
    password_path = tmp_path / "passwords"
    password_path.touch(0o600)
    for username in ("robot-1", "center"):
        subprocess.run(["mosquitto_passwd", "-b", password_path, username, PASSWORD], check=True)
    return f"password_file {password_path}"


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_killed_station_leaves_a_retained_last_will(tmp_path, source, broker, make_subscriber, start_command, version):
    settings_path = write_settings(tmp_path, source | {"loop": True}, broker.port, {"version": version})
    station = start_command("run", "--config", settings_path)
    wait_until(lambda: "connected" in station.stderr)
    subscriber = make_subscriber(broker)
    online_status = wait_until(subscriber.get_statuses)[0]
    assert online_status["state"] == "online"
    assert set(online_status["models_sha256"]) == {"segment", "classify", "detect"}

    wait_until(subscriber.get_events)
    station.stop_with_signal(signal.SIGKILL)
    assert subscriber.wait_until_offline()["reason"] == "connection_lost"
    late_subscriber = make_subscriber(broker)
    assert late_subscriber.wait_until_offline()["stream"] == online_status["stream"]


def test_events_recorded_offline_survive_a_kill_and_the_sequence_continues(
    tmp_path, source, make_broker, make_subscriber, start_command
):
    broker = make_broker()
    settings_path = write_settings(tmp_path, source, broker.port)
    station = start_command("run", "--config", settings_path)
    wait_until(lambda: len(read_unsent_events(tmp_path)) == EVENT_COUNT)
    wait_until(lambda: "events wait in the outbox" in station.stderr)
    assert station.process.poll() is None, "the station must not exit before every event is delivered"
    station.stop_with_signal(signal.SIGKILL)

    subscriber = make_subscriber(broker.start())
    assert run_leafwatch("run", "--config", settings_path).returncode == 0
    final_status = subscriber.wait_until_offline()
    events = subscriber.get_events()
    assert [event["type"] for event in events] == EXPECTED_EVENT_TYPES * 2
    assert [event["seq"] for event in events] == list(range(1, 2 * EVENT_COUNT + 1))
    assert {event["stream"] for event in events} == {final_status["stream"]}
    assert final_status["reason"] == "stopped"
    assert final_status["seq"] == 2 * EVENT_COUNT
    assert final_status["sent_seq"] == 2 * EVENT_COUNT
    assert final_status["backlog"] == 0
    assert len(subscriber.get_evidence()) == 4


def test_station_reconnects_and_sends_its_backlog_after_a_broker_restart(
    tmp_path, source, broker, make_subscriber, start_command
):
    settings_path = write_settings(tmp_path, source | {"loop": True, "interval_s": 0.05}, broker.port)
    station = start_command("run", "--config", settings_path)
    wait_until(lambda: "connected" in station.stderr)
    broker.stop()
    wait_until(lambda: len(read_unsent_events(tmp_path)) > 20)
    station.process.send_signal(signal.SIGSTOP)  # so that the subscriber connects before the station
    backlog_ids = {event["id"] for event in read_unsent_events(tmp_path)}
    subscriber = make_subscriber(broker.start())
    station.process.send_signal(signal.SIGCONT)
    wait_until(lambda: backlog_ids <= {event["id"] for event in subscriber.get_events()})
    assert subscriber.get_statuses()[-1]["state"] == "online"


def test_station_authenticates_with_a_password_file_and_mutual_tls(
    tmp_path, source, password_config, make_broker, make_subscriber
):
    ca_path = tmp_path / "ca.pem"
    key_and_cert_path = tmp_path / "key-and-cert.pem"
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_path)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key_and_cert_path)
    (tmp_path / "secret").write_bytes(f"{PASSWORD}\r\n".encode())
    broker_config = [
        f"cafile {ca_path}",
        f"certfile {key_and_cert_path}",
        f"keyfile {key_and_cert_path}",
        "require_certificate true",
        password_config,
    ]
    broker = make_broker("\n".join(broker_config)).start()
    tls_options = {"ca_certs": str(ca_path), "certfile": str(key_and_cert_path)}
    subscriber = make_subscriber(broker, login=("center", PASSWORD), tls=tls_options)

    mqtt = {"username": "robot-1", "password_file": "secret", "ca_file": "ca.pem", "cert_file": "key-and-cert.pem"}
    result = run_leafwatch("run", "--config", write_settings(tmp_path, source, broker.port, mqtt))
    subscriber.wait_until_offline()
    assert result.returncode == 0
    assert [event["type"] for event in subscriber.get_events()] == EXPECTED_EVENT_TYPES
    assert "0123" not in result.stderr.replace(str(broker.port), "")


def test_station_sends_nothing_to_a_broker_with_an_untrusted_certificate(tmp_path, source, make_broker, start_command):
    key_and_cert_path = tmp_path / "key-and-cert.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key_and_cert_path)
    broker = make_broker(f"certfile {key_and_cert_path}\nkeyfile {key_and_cert_path}\nallow_anonymous true").start()
    station = start_command("run", "--config", write_settings(tmp_path, source, broker.port, {"tls": True}))
    wait_until(lambda: "certificate verify failed" in station.stderr)
    wait_until(lambda: len(read_unsent_events(tmp_path)) == EVENT_COUNT)
    assert "connected" not in station.stderr


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_wrong_password_is_logged_and_loses_no_event(
    tmp_path, source, password_config, make_broker, start_command, version
):
    broker = make_broker(password_config).start()
    mqtt = {"username": "robot-1", "password": "wrong", "version": version}
    station = start_command("run", "--config", write_settings(tmp_path, source, broker.port, mqtt))
    wait_until(lambda: "Not authorized" in station.stderr)
    wait_until(lambda: len(read_unsent_events(tmp_path)) == EVENT_COUNT)
    assert station.stop_with_signal(signal.SIGTERM) == 0
    assert len(read_unsent_events(tmp_path)) == EVENT_COUNT


def test_events_denied_by_the_acl_are_sent_once_it_allows_them(
    tmp_path, source, password_config, make_broker, make_subscriber, start_command
):
    acl_path = tmp_path / "acl"
    acl_path.write_text("user center\ntopic read leafwatch/#\n")
    broker = make_broker(f"{password_config}\nacl_file {acl_path}").start()
    subscriber = make_subscriber(broker, login=("center", PASSWORD))
    mqtt = {"username": "robot-1", "password": PASSWORD}
    station = start_command("run", "--config", write_settings(tmp_path, source, broker.port, mqtt))
    wait_until(lambda: "refuses events (Not authorized)" in station.stderr)
    wait_until(lambda: len(read_unsent_events(tmp_path)) == EVENT_COUNT)

    acl_path.write_text(DEPLOYED_ACL_PATH.read_text())
    broker.process.send_signal(signal.SIGHUP)
    assert station.process.wait(30) == 0
    subscriber.wait_until_offline()
    # The ACL can change between two events in flight, in which case the later event arrives first.
    types_by_seq = {event["seq"]: event["type"] for event in subscriber.get_events()}
    assert types_by_seq == dict(enumerate(EXPECTED_EVENT_TYPES, start=1))


@pytest.mark.parametrize("size_limit", ["max_packet_size 5000", "message_size_limit 5000"])
def test_oversized_images_are_dropped_and_counted_without_blocking_events(
    tmp_path, source, make_broker, make_subscriber, size_limit
):
    broker = make_broker(f"allow_anonymous true\n{size_limit}").start()
    subscriber = make_subscriber(broker)
    result = run_leafwatch("run", "--config", write_settings(tmp_path, source, broker.port), timeout=30)
    assert subscriber.wait_until_offline()["dropped"]["pictures"] == 2
    types_by_id = {event["id"]: event["type"] for event in subscriber.get_events()}
    assert list(types_by_id.values()) == EXPECTED_EVENT_TYPES
    assert result.returncode == 0
    assert "too large" in result.stderr


def test_replay_resends_events_with_their_images_and_rejects_invalid_commands(harness, start_command):
    harness.configure(DIRECTORY_SOURCE | {"loop": False, "interval_s": 0})
    station = start_command("run", "--stay", "--config", harness.settings)
    subscriber = harness.subscriber
    wait_until(lambda: len(subscriber.get_events("scene")) == 2 and subscriber.get_evidence())
    events = subscriber.get_events()
    images = subscriber.get_evidence()
    subscriber.messages.clear()

    invalid_overrides = [{"from_seq": 900, "to_seq": 901}, {"to_seq": 20_000}, {"stream": "other"}, {"steam": "typo"}]
    for overrides in invalid_overrides:
        subscriber.send_command({"type": "replay", "from_seq": 1, "to_seq": 2} | overrides)
    subscriber.send_command({"type": "replay", "from_seq": 1, "to_seq": 3, "stream": events[0]["stream"]})
    wait_until(subscriber.get_evidence)
    assert station.stop_with_signal(signal.SIGTERM) == 0

    final_status = subscriber.wait_until_offline()
    assert subscriber.get_events() == events[:3]
    assert subscriber.get_evidence() == images
    assert final_status["dropped"]["commands"] == len(invalid_overrides)
    assert final_status["oldest_seq"] == 1
    assert final_status["seq"] == len(events)
