"""A Mosquitto broker on loopback, and a subscriber that records every message."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import threading

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from support.polling import wait_until

COMMAND_TOPIC = "leafwatch/farm/robot-1/command"
SUBSCRIBE_TIMEOUT_S = 10
PUBLISH_TIMEOUT_S = 5


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Mosquitto:
    """It can be started again after `stop`, on the same port."""

    def __init__(self, directory, settings="allow_anonymous true"):
        self.port = find_free_port()
        self._config_path = directory / f"mosquitto-{self.port}.conf"
        self._config_path.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\n{settings}\n")
        self.process = None

    def start(self):
        executable = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert executable, "mosquitto is not installed; `make test` installs it"
        self.process = subprocess.Popen([executable, "-c", self._config_path], stderr=subprocess.DEVNULL)
        wait_until(self._is_listening)
        return self

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()


class Subscriber:
    """`login` is a user name and a password, and `tls` has the arguments of paho's `tls_set`."""

    def __init__(self, port, login=None, tls=None):
        self.messages = []
        subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2)
        if login:
            self.client.username_pw_set(*login)
        if tls:
            self.client.tls_set(**tls)
        self.client.on_connect = lambda client, *_: client.subscribe("leafwatch/#", qos=1)
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.on_message = lambda _client, _data, message: self.messages.append(message)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert subscribed.wait(SUBSCRIBE_TIMEOUT_S), f"no SUBACK from port {port} within {SUBSCRIBE_TIMEOUT_S} s"

    def get_events(self, event_type=""):
        """Include redelivered events."""
        messages = list(self.messages)
        return [json.loads(message.payload) for message in messages if f"/events/{event_type}" in message.topic]

    def get_statuses(self):
        return [json.loads(message.payload) for message in list(self.messages) if message.topic.endswith("/status")]

    def get_evidence(self):
        """Return the JPEG of each evidence name."""
        messages = [message for message in list(self.messages) if "/evidence/" in message.topic]
        return {message.topic.rpartition("/")[2]: bytes(message.payload) for message in messages}

    def wait_until_offline(self):
        """Return the latest status, once its state is `offline`."""

        def get_offline_status():
            statuses = self.get_statuses()
            return statuses[-1] if statuses and statuses[-1]["state"] == "offline" else None

        return wait_until(get_offline_status)

    def send_command(self, payload, retain=False):
        self.publish(COMMAND_TOPIC, payload, retain)

    def publish(self, topic, payload, retain=False):
        """Send bytes as they are, and any other `payload` as JSON."""
        encoded = payload if isinstance(payload, bytes) else json.dumps(payload)
        self.client.publish(topic, encoded, qos=1, retain=retain).wait_for_publish(PUBLISH_TIMEOUT_S)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
