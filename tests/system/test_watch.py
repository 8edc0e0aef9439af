import signal

from support.command import parse_json_lines, run_leafwatch, write_settings
from support.polling import wait_until


def test_watch_prints_each_event_once_and_ignores_malformed_messages(
    tmp_path, head_image_directory, broker, subscriber, start_command
):
    min(head_image_directory.iterdir()).rename(head_image_directory / "1-\x1b[2Jhealthy.jpg")
    settings_path = write_settings(tmp_path, {"kind": "folder", "path": head_image_directory.name}, broker.port)
    text_watcher = start_command("watch", "--port", broker.port)
    json_watcher = start_command("watch", "--config", settings_path, "--json")
    watchers = (text_watcher, json_watcher)
    wait_until(lambda: all("watching" in watcher.stderr for watcher in watchers))
    run_leafwatch("run", "--config", settings_path)
    subscriber.wait_until_offline()
    events = subscriber.get_events()

    first_message = next(message for message in subscriber.messages if "/events/" in message.topic)
    for payload in (first_message.payload, b"\xff malformed"):
        subscriber.client.publish(first_message.topic, payload, qos=1)
    wait_until(lambda: all("not a leafwatch message" in watcher.stderr for watcher in watchers))

    assert parse_json_lines(json_watcher.stdout) == events
    assert len(text_watcher.stdout.splitlines()) == len(events) + 2, "one line each for online and offline"
    assert "suspected magnesium deficiency" in text_watcher.stdout
    assert "\x1b" not in text_watcher.stdout
    assert text_watcher.stop_with_signal(signal.SIGINT) == 0


def test_watch_reports_an_unreachable_broker(make_broker):
    result = run_leafwatch("watch", "--port", make_broker().port)
    assert result.returncode == 1
    assert "cannot reach the broker" in result.stderr
