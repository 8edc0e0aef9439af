"""Publishes the outbox and the periodic status to the broker, and forwards received commands.

Each connection uses a new client and restarts from the outbox, so paho's queue never holds the only copy of a message.
"""

import hashlib
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode
from pydantic import ValidationError

from leafwatch.errors import CommandRejectedError, SettingsError
from leafwatch.messages.commands import ReplayCommand
from leafwatch.messages.events import Status, build_station_topic
from leafwatch.mqtt.client import HANDSHAKE_TIMEOUT_S, create_client, open_connection
from leafwatch.mqtt.scheduler import OutgoingMessage, SendScheduler
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.storage.store import EventStore

STATUS_INTERVAL_S = 5.0
MIN_RECONNECT_DELAY_S = 0.25
MAX_RECONNECT_DELAY_S = 4.0
SETTINGS_POLL_INTERVAL_S = 0.1
DRAIN_TIMEOUT_S = 2.0
PACKET_HEADER_BYTES = 16
MAX_PENDING_REPLAYS = 1000

log = logging.getLogger(__name__)


class _Acknowledgement(NamedTuple):
    message_id: int
    reason: ReasonCode


class _Disconnection(NamedTuple):
    reason: ReasonCode


# paho's callbacks only post these, so the publisher thread owns all connection state. None only wakes the thread.
type _Notification = _Acknowledgement | _Disconnection | ReplayCommand | None


class Publisher:
    """Maintains the broker connection on a background thread, and reconnects with exponential backoff.

    Args:
        store: Provides the outboxes and the current settings.
        get_status: Called on the publisher thread for each status message.
        on_command: Called on paho's network thread with the payload of each command.
        on_rejection: Called on the publisher thread with the reason why a queued replay was rejected.

    Attributes:
        failure: The unexpected exception that ended the thread, if any.
        last_error: The current connection or delivery problem, or None.
        heartbeat_s: The monotonic time at which the thread last began an iteration.
        dropped_image_count: The number of images that exceeded the broker's packet size limit.
    """

    def __init__(
        self,
        store: EventStore,
        get_status: Callable[[], Status],
        on_command: Callable[[bytes], None],
        on_rejection: Callable[[str], None],
    ) -> None:
        self._store = store
        self._get_status = get_status
        self._on_command = on_command
        self._on_rejection = on_rejection
        self._notifications: SimpleQueue[_Notification] = SimpleQueue()
        self._closing = Event()
        self._thread = Thread(target=self._run_connection_loop, name="publisher", daemon=True)
        self._logged_errors: set[str] = set()
        self._advertised_max_packet_bytes = math.inf
        self._inferred_max_packet_bytes = math.inf
        self._retained_status: Status | None = None
        self._next_status_s = 0.0
        self._needs_offline_status = False  # disconnected in order to reconnect, so the retained status is `online`
        self.failure: Exception | None = None
        self.is_connected = False
        self.last_error: str | None = "no response yet"
        self.heartbeat_s = time.monotonic()
        self.dropped_image_count = 0

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """Make the thread check the outbox for new messages."""
        if self.is_connected:
            self._notifications.put(None)

    def refresh_status(self) -> None:
        """Publish the status without waiting for `STATUS_INTERVAL_S`."""
        self._next_status_s = 0
        self.wake()

    def request_replay(self, command: ReplayCommand) -> None:
        """Queue `command` for the publisher thread. Raises `CommandRejectedError` if the queue is full."""
        if self._notifications.qsize() > MAX_PENDING_REPLAYS:
            raise CommandRejectedError(f"more than {MAX_PENDING_REPLAYS} replay commands are pending")
        self._notifications.put(command)

    def close(self) -> None:
        """If connected, publish the remaining events and the offline status, within a timeout."""
        self._closing.set()
        self.wake()
        if self._thread.is_alive():
            self._thread.join(3 * DRAIN_TIMEOUT_S)

    def _build_topic(self, suffix: str) -> str:
        return build_station_topic(self._store.settings.site, self._store.settings.station, suffix)

    def _run_connection_loop(self) -> None:
        reconnect_delay_s = MIN_RECONNECT_DELAY_S
        while True:
            start_s = time.monotonic()
            self.heartbeat_s = start_s
            self._needs_offline_status = False
            mqtt_settings = self._store.settings.mqtt
            try:
                self._run_session(mqtt_settings)
            except (OSError, UnicodeError, SettingsError) as error:
                host, port = mqtt_settings.address
                self._record_error(f"broker {host}:{port}: {error}; events wait in the outbox")
            except Exception as error:
                self.failure = error
                return
            if time.monotonic() - start_s > HANDSHAKE_TIMEOUT_S:
                reconnect_delay_s = MIN_RECONNECT_DELAY_S
            else:
                reconnect_delay_s = min(2 * reconnect_delay_s, MAX_RECONNECT_DELAY_S)
            self._wait_before_reconnect(reconnect_delay_s, mqtt_settings)
            if self._closing.is_set() and not self._needs_offline_status:
                return

    def _wait_before_reconnect(self, delay_s: float, mqtt_settings: MqttSettings) -> None:
        """Wait for `delay_s`, or until the publisher closes or the current settings differ from `mqtt_settings`."""
        deadline_s = time.monotonic() + delay_s
        while time.monotonic() < deadline_s and self._store.settings.mqtt == mqtt_settings:
            if self._closing.wait(SETTINGS_POLL_INTERVAL_S):
                return

    def _record_error(self, message: str) -> None:
        """Set `last_error`, and log each distinct message once until the next successful connection."""
        self.last_error = message
        if message not in self._logged_errors:
            self._logged_errors.add(message)
            log.warning("%s", message)

    def _run_session(self, mqtt_settings: MqttSettings) -> None:
        store = self._store
        stream = store.outboxes[0].stream
        client = self._create_session_client(mqtt_settings, stream)
        # The callbacks capture this queue, so a late callback from an old client cannot reach a later session.
        notifications: SimpleQueue[_Notification] = SimpleQueue()
        self._notifications = notifications
        client.on_publish = lambda _client, _data, message_id, reason, _properties: notifications.put(
            _Acknowledgement(message_id, reason)
        )

        def post_disconnection(reason: ReasonCode) -> None:
            notifications.put(_Disconnection(reason))

        def needs_reconnect() -> bool:
            # The last will names the stream, and can be set only when connecting.
            return store.settings.mqtt != mqtt_settings or store.outboxes[0].stream != stream

        # The retained status arrives before the acknowledgement of the second subscription.
        subscriptions = [(self._build_topic("status"), 0), (self._build_topic("command"), 1)]
        with open_connection(client, mqtt_settings, subscriptions, post_disconnection) as connack_properties:
            self._advertised_max_packet_bytes = getattr(connack_properties, "MaximumPacketSize", math.inf)
            store.check_retained_status(self._retained_status)
            client.unsubscribe(self._build_topic("status"))
            self.is_connected = True
            self.last_error = None
            self._logged_errors.clear()
            log.info("connected to the broker at %s:%d", *mqtt_settings.address)
            try:
                self._run_send_loop(client, needs_reconnect)
                if self._closing.is_set() or store.settings.mqtt.address != mqtt_settings.address:
                    offline_status = self._get_status().model_copy(update={"state": "offline", "reason": "stopped"})
                    self._publish_status(client, offline_status, wait=True)
                else:
                    self._needs_offline_status = True
            finally:
                self.is_connected = False

    def _create_session_client(self, mqtt_settings: MqttSettings, stream: str) -> Client:
        # With a stable client ID the broker closes a stale connection at once, and does not publish its will later.
        client_id = "leafwatch" + hashlib.sha256(self._build_topic("").encode()).hexdigest()[:14]
        client = create_client(mqtt_settings, client_id, reconnect=False)
        client.on_message = self._handle_message
        last_will = Status(
            site=self._store.settings.site,
            station=self._store.settings.station,
            stream=stream,
            run_id=self._store.restore_detector.run_id,
            state="offline",
            reason="connection_lost",
        )
        client.will_set(self._build_topic("status"), last_will.model_dump_json(exclude_none=True), qos=1, retain=True)
        return client

    def _handle_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        if message.topic == self._build_topic("status"):
            with suppress(ValidationError):
                self._retained_status = Status.model_validate_json(message.payload)
        elif not message.retain:  # a retained command is stale
            self._on_command(bytes(message.payload))

    def _publish_status(self, client: Client, status: Status, wait: bool = False) -> None:
        payload = status.model_dump_json(exclude_none=True)
        message_info = client.publish(self._build_topic("status"), payload, qos=1, retain=True)
        if wait and not message_info.rc:
            message_info.wait_for_publish(DRAIN_TIMEOUT_S)

    def _run_send_loop(self, client: Client, needs_reconnect: Callable[[], bool]) -> None:
        """Publish until the publisher closes or `needs_reconnect`, then drain for up to `DRAIN_TIMEOUT_S`.

        Closing drains the whole outbox. Reconnecting drains only the messages in flight.
        """
        scheduler = SendScheduler(self._store)
        in_flight: dict[int, OutgoingMessage] = {}  # by paho's message ID
        drain_deadline_s = math.inf
        self._next_status_s = 0
        while True:
            now_s = time.monotonic()
            self.heartbeat_s = now_s
            if now_s >= self._next_status_s:
                self._next_status_s = now_s + STATUS_INTERVAL_S
                self._publish_status(client, self._get_status())
            if self._closing.is_set() or needs_reconnect():
                drain_deadline_s = min(drain_deadline_s, now_s + DRAIN_TIMEOUT_S)
                is_drained = self._store.is_empty() if self._closing.is_set() else not in_flight
                if is_drained or now_s >= drain_deadline_s:
                    return
            if self._closing.is_set() or drain_deadline_s == math.inf:
                self._publish_due_messages(client, scheduler, in_flight)
            timeout_s = max(0, min(self._next_status_s, drain_deadline_s) - now_s)
            self._process_notifications(scheduler, in_flight, timeout_s)

    def _publish_due_messages(
        self, client: Client, scheduler: SendScheduler, in_flight: dict[int, OutgoingMessage]
    ) -> None:
        max_packet_bytes = min(self._advertised_max_packet_bytes, self._inferred_max_packet_bytes)
        for message in scheduler.get_due_messages():
            if message.row.queue == "pictures" and _compute_packet_bytes(message) > max_packet_bytes:
                scheduler.record_completion(message)
                self.dropped_image_count += 1
                self._record_error("an image is too large for the broker and was dropped; raise its packet size limit")
                self.wake()
            else:
                message_info = client.publish(message.row.topic, message.row.payload, qos=1)
                in_flight[message_info.mid] = message

    def _process_notifications(
        self, scheduler: SendScheduler, in_flight: dict[int, OutgoingMessage], timeout_s: float
    ) -> None:
        """Wait up to `timeout_s` for a notification, then process all that are queued."""
        try:
            notifications = [self._notifications.get(timeout=timeout_s)]
        except Empty:
            return
        notifications += [self._notifications.get() for _ in range(self._notifications.qsize())]
        for notification in notifications:
            match notification:
                case _Acknowledgement(message_id, reason) if message_id in in_flight:
                    message = in_flight.pop(message_id)
                    scheduler.record_completion(message, is_rejected=reason.is_failure)
                    if reason.is_failure:
                        kind = "images" if message.row.queue == "pictures" else "events"
                        self._record_error(f"the broker refuses {kind} ({reason}); they wait in the outbox")
                case ReplayCommand():
                    try:
                        scheduler.schedule_replay(notification)
                    except CommandRejectedError as error:
                        self._on_rejection(str(error))
                case _Disconnection(reason):
                    # Mosquitto does not advertise message_size_limit, and enforces it with a reason code that paho
                    # reports as a protocol error.
                    images = [message for message in in_flight.values() if message.row.queue == "pictures"]
                    if reason == "Protocol error" and images:
                        self._inferred_max_packet_bytes = max(map(_compute_packet_bytes, images)) - 1
                    raise ConnectionError(f"connection closed ({reason})")
        if self.last_error and not in_flight and not self._store.backlog:
            self.last_error = None


def _compute_packet_bytes(message: OutgoingMessage) -> int:
    return len(message.row.payload) + len(message.row.topic.encode()) + PACKET_HEADER_BYTES
