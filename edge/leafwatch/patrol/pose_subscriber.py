"""Subscribes to the robot's position on a separate MQTT connection, so that an event backlog cannot delay it."""

import logging
import time
from datetime import UTC, datetime

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from leafwatch.mqtt.client import create_client
from leafwatch.patrol.pose_history import PoseHistory
from leafwatch.settings.mqtt import MqttSettings

log = logging.getLogger(__name__)


class PoseSubscriber:
    def __init__(self, broker: MqttSettings, topics: tuple[str, ...], poses: PoseHistory) -> None:
        host, port = broker.address
        self._address = f"{host}:{port}"
        self._topics = topics
        self._poses = poses
        self.connection_error: str | None = f"the broker at {self._address} has not responded"
        self._client = create_client(broker)
        self._client.on_connect = self._on_connect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_message = self._on_message
        self._client.on_disconnect = self._on_disconnect
        self._client.connect_async(host, port, keepalive=broker.keepalive_s)
        self._client.loop_start()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _on_connect(
        self, client: Client, _userdata: object, _flags: object, reason: ReasonCode, _properties: object
    ) -> None:
        if reason.is_failure:
            self.connection_error = f"the broker at {self._address} refused the connection: {reason}"
        else:
            client.subscribe([(topic, 0) for topic in self._topics])

    def _on_subscribe(
        self, _client: Client, _userdata: object, _message_id: int, reasons: list[ReasonCode], _properties: object
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            self.connection_error = f"the broker at {self._address} refused the subscription to patrol.position.topic"
            log.info("%s", self.connection_error)
        else:
            self.connection_error = None
            log.info("listening for positions at %s", self._address)

    def _on_disconnect(self, *_: object) -> None:
        self.connection_error = self.connection_error or f"the connection to the broker at {self._address} was lost"
        self._poses.record_disconnect(time.monotonic())

    def _on_message(self, _client: Client, _userdata: object, message: MQTTMessage) -> None:
        previous_count = self._poses.rejected_count
        self._poses.add_message(bytes(message.payload), time.monotonic(), datetime.now(UTC), message.retain)
        rejected_count = self._poses.rejected_count
        if rejected_count > previous_count and rejected_count.bit_count() == 1:  # log only at powers of two
            log.warning("ignored a position message (%d so far): %s", rejected_count, self._poses.last_error)
