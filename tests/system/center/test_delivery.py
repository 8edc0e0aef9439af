"""Lossless delivery to `leafwatch center` through Mosquitto, whose default queue holds 1,000 messages."""

import json
import time

from support.command import write_settings
from support.event_flood import build_flood_command
from support.polling import wait_until


def test_center_that_was_down_for_5000_events_stores_each_once(
    tmp_path, head_image_directory, broker, subscriber, start_command, make_center_process, database_url
):
    center = make_center_process(database_url).start()
    center.stop()
    for image_path in sorted(head_image_directory.iterdir())[1:]:
        image_path.unlink()
    source = {"kind": "folder", "path": str(head_image_directory), "loop": True, "interval_s": 0.2}
    settings_path = write_settings(tmp_path, source, broker.port, evidence={"healthy_share": 0.002})
    start_command("run", "--config", settings_path, program=build_flood_command(5000))
    wait_until(lambda: any(status["sent_seq"] > 5000 for status in subscriber.get_statuses()), 60)
    published_events = subscriber.get_events()
    max_seq = max(event["seq"] for event in published_events)
    expected_seqs = list(range(1, max_seq + 1))

    center.start()
    wait_until(lambda: center.get_json("delivery")["events"] >= max_seq, 60)
    wait_until(lambda: {event["seq"] for event in center.list_events()}.issuperset(expected_seqs), 60)
    stored_events = sorted(center.list_events(), key=lambda event: event["seq"])[:max_seq]
    assert [event["seq"] for event in stored_events] == expected_seqs
    for event in published_events:
        assert stored_events[event["seq"] - 1] == event
    assert any(message.topic.endswith("/command") for message in subscriber.messages), "no replay was requested"


def test_messages_are_acknowledged_only_after_they_are_stored(
    broker, subscriber, make_center_process, postgres, station
):
    """No station serves replays here, so only the broker's redelivery recovers from a kill or a database outage."""
    published_events = []

    def publish_events(count):
        for _ in range(count):
            topic, payload = station.make_plant()
            published_events.append(json.loads(payload))
            subscriber.client.publish(topic, payload, qos=1)

    center = make_center_process(postgres.create_database()).start()
    publish_events(400)
    wait_until(lambda: center.get_json("delivery")["events"])
    center.close()
    publish_events(200)
    center.start()
    postgres.stop()
    try:
        publish_events(200)
        wait_until(lambda: "database error" in center.command.stderr)
        assert center.client.get("/").status_code == 503
    finally:
        postgres.start()
    wait_until(lambda: center.get_json("delivery")["events"] == len(published_events))
    assert center.list_events() == published_events

    broker.stop()
    wait_until(lambda: "may be behind" in center.client.get("/").text)
    broker.start()
    wait_until(lambda: "may be behind" not in center.client.get("/").text)


def test_retained_status_of_a_stopped_station_arrives_despite_a_full_queue(subscriber, make_center_process, station):
    center = make_center_process().start()
    center.stop()
    for _ in range(1500):
        subscriber.client.publish(*station.make_plant(), qos=1)
    subscriber.publish(*station.make_status(state="offline", reason="stopped"), retain=True)
    time.sleep(0.2)
    center.start()
    (gap,) = wait_until(lambda: center.get_json("delivery")["gaps"])
    assert gap["from_seq"] == 1001
    assert gap["to_seq"] == 1500
    assert gap["state"] == "waiting_for_station"
