"""Broker restarts, a dropped link, an ACL denial, and a large backlog."""

import json
import re
import signal
import statistics
import threading
import time
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple

import psutil
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support.event_flood import build_flood_command
from support.fault_scenarios.reporting import attach_to_failure
from support.harness import DIRECTORY_SOURCE, StationHarness
from support.mosquitto import SUBSCRIBE_TIMEOUT_S, Subscriber
from support.polling import wait_until
from support.tcp_proxy import TcpProxy

ACL_ALLOWING_EVENTS = "topic readwrite leafwatch/#\n"
ACL_DENYING_EVENTS = "topic read leafwatch/#\ntopic write leafwatch/+/+/status\n"
MAX_MEMORY_GROWTH = 1.1
MAX_ALERT_DELAY_S = 1


def read_retained_state(harness):
    """Wait until events arrive again, then return the state that a new subscriber receives."""
    harness.wait_for_events()
    with closing(Subscriber(harness.broker.port)) as new_subscriber:
        return wait_until(new_subscriber.get_statuses)[0]["state"]


def restart_broker(broker, signal_number):
    broker.process.send_signal(signal_number)
    broker.process.wait()
    broker.start()


def drop_link_until_timeout(harness, proxy):
    """Return the last will, which the broker publishes meanwhile."""
    proxy.is_dropping = True
    last_will = harness.subscriber.wait_until_offline()
    wait_until(lambda: "Keep alive" in harness.station.stderr)
    proxy.is_dropping = False
    return last_will


def deny_events_temporarily(harness, acl_path):
    acl_path.write_text(ACL_DENYING_EVENTS)
    harness.broker.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "refuses events" in harness.station.stderr)
    acl_path.write_text(ACL_ALLOWING_EVENTS)
    harness.broker.process.send_signal(signal.SIGHUP)
    last_denied_seq = harness.get_status().seq
    wait_until(lambda: harness.get_status().sent_seq >= last_denied_seq)


def replay_gaps(harness):
    """Return the number of gaps: events that the broker acknowledged while the subscriber was reconnecting."""
    harness.wait_for_events()
    gaps = harness.check_sequence().gaps
    for _, seq in gaps:
        harness.subscriber.send_command({"type": "replay", "from_seq": seq, "to_seq": seq})
    wait_until(lambda: not harness.check_sequence().gaps)
    return len(gaps)


def run_broker_faults(directory, restart_count):
    acl_path = directory / "acl"
    acl_path.write_text(ACL_ALLOWING_EVENTS)
    states_after_faults = []
    with StationHarness(directory, f"allow_anonymous true\nacl_file {acl_path}") as harness:
        proxy = harness.enter_context(closing(TcpProxy(harness.broker.port)))
        harness.subscriber.client.reconnect_delay_set(0.1, 0.1)
        harness.configure(port=proxy.port, mqtt={"keepalive_s": 2}, evidence={"quota_mb": 2})
        harness.start()
        for index in range(restart_count):
            restart_broker(harness.broker, signal.SIGKILL if index % 2 else signal.SIGTERM)
            states_after_faults.append(read_retained_state(harness))
        last_will = drop_link_until_timeout(harness, proxy)
        states_after_faults.append(read_retained_state(harness))
        deny_events_temporarily(harness, acl_path)
        states_after_faults.append(read_retained_state(harness))
        replayed_count = replay_gaps(harness)
        status = harness.stop()

    sequence = harness.check_sequence()
    summary = (
        f"{sequence}, after `replay` of {replayed_count} that a restarted broker had acknowledged but not forwarded; "
        f"`online` again {states_after_faults.count('online')} of {len(states_after_faults)} times"
    )
    with attach_to_failure(summary):
        assert states_after_faults == ["online"] * (restart_count + 2)
        assert last_will["reason"] == "connection_lost"
        assert status["backlog"] == 0
        assert status["sent_seq"] == status["seq"]
        assert sequence.last_seq_by_stream == {status["stream"]: status["seq"]}
        assert sequence.reused_numbers == []
    return summary


class AlertArrival(NamedTuple):
    delay_s: float
    message_number: int


class CountingSubscriber:
    """Stores one byte for each event, so that a million events fit in memory."""

    def __init__(self, port, expected_count):
        self.is_received = bytearray(2 * expected_count + 100_000)  # indexed by seq
        self.message_count = 0
        self.alert_arrivals = []
        subscribed = threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = self._record_message
        self._client.connect("127.0.0.1", port)
        self._client.subscribe("leafwatch/+/+/events/+")
        self._client.loop_start()
        assert subscribed.wait(SUBSCRIBE_TIMEOUT_S)

    def _record_message(self, _client, _data, message):
        seq = int(re.search(rb'"seq":(\d+)', message.payload)[1])
        self.is_received[seq] = 1
        self.message_count += 1
        if message.topic.endswith("/alert"):
            delay = datetime.now(UTC) - datetime.fromisoformat(json.loads(message.payload)["time"])
            self.alert_arrivals.append(AlertArrival(delay.total_seconds(), self.message_count))

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


def measure_memory_mb(process):
    return process.memory_info().rss / 1e6


def wait_for_backlog(harness, process, event_count):
    """Return the median memory in MB while the backlog was at 10 to 50%, and at 60 to 100%, of `event_count`."""
    memory_by_fraction = {}
    while (backlog := harness.get_status().backlog) < event_count:
        memory_by_fraction[backlog / event_count] = measure_memory_mb(process)
        time.sleep(0.2)
    early_samples = [memory_mb for fraction, memory_mb in memory_by_fraction.items() if 0.1 <= fraction <= 0.5]
    late_samples = [memory_mb for fraction, memory_mb in memory_by_fraction.items() if fraction >= 0.6]
    return statistics.median(early_samples), statistics.median(late_samples)


def run_backlog(directory, event_count, min_events_per_s=2000):
    with StationHarness(directory, start_broker=False) as harness:
        (directory / "images/decayed.jpg").unlink()
        harness.configure(DIRECTORY_SOURCE | {"interval_s": 0.05}, evidence={"quota_mb": 0})
        harness.launch(build_flood_command(event_count))
        process = psutil.Process(harness.station.process.pid)
        early_mb, late_mb = wait_for_backlog(harness, process, event_count)

        process.suspend()  # the subscriber must connect before the station does
        subscriber = harness.enter_context(closing(CountingSubscriber(harness.broker.start().port, event_count)))
        process.resume()
        wait_until(lambda: subscriber.message_count)
        start_s = time.monotonic()
        harness.settings.write_text("malformed: [")  # raises an alert while the backlog drains
        timeout_s = 60 + event_count / 500
        peak_mb = late_mb
        while subscriber.message_count < event_count:
            assert time.monotonic() - start_s < timeout_s, f"{subscriber.message_count} of {event_count} arrived"
            peak_mb = max(peak_mb, measure_memory_mb(process))
            time.sleep(0.05)
        events_per_s = event_count / (time.monotonic() - start_s)
        wait_until(lambda: 0 not in subscriber.is_received[1 : event_count + 1])
        (alert,) = wait_until(lambda: subscriber.alert_arrivals)

    summary = (
        f"{early_mb:.0f} MB early, {late_mb:.0f} MB late, at most {peak_mb:.0f} MB while draining; all arrived, "
        f"{events_per_s:,.0f} a second, during inspection; a new alert took {1000 * alert.delay_s:.0f} ms, "
        f"ahead of {event_count - alert.message_number:,} events"
    )
    with attach_to_failure(summary):
        assert late_mb < MAX_MEMORY_GROWTH * early_mb
        assert peak_mb < MAX_MEMORY_GROWTH * early_mb
        assert events_per_s >= min_events_per_s
        assert alert.message_number < event_count, "the alert must overtake the backlog"
        assert alert.delay_s < MAX_ALERT_DELAY_S
    return summary
