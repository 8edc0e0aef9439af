"""The center's MQTT session. A message is acknowledged only after it is stored.

One thread reads, stores and acknowledges in turn, so a slow database applies backpressure to the broker, and no
queue grows in this process. After any failure it reconnects, and the broker redelivers the unacknowledged messages.
"""

import logging
import time
from datetime import UTC, datetime
from threading import Event
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from sqlalchemy.exc import SQLAlchemyError

from leafwatch.errors import SettingsError
from leafwatch.messages.events import build_station_topic
from leafwatch.mqtt.client import HANDSHAKE_TIMEOUT_S, create_client
from leafwatch.settings.mqtt import MqttSettings
from leafwatch_center.database.connection import Database, describe_database_error
from leafwatch_center.ingestion.batches import store_batch
from leafwatch_center.ingestion.replays import claim_due_requests
from leafwatch_center.messages.parsing import ParsedMessage, parse_message
from leafwatch_center.repositories.gaps import update_gaps
from leafwatch_center.repositories.stations import load_stations

STATUS_TOPIC = build_station_topic("+", "+", "status")
TOPICS = (build_station_topic("+", "+", "events/+"), build_station_topic("+", "+", "evidence/+"), STATUS_TOPIC)
SESSION_EXPIRY_S = 7 * 86_400
RECEIVE_MAXIMUM = 2000  # unacknowledged messages that the broker may send
MAX_BATCH_MESSAGES = 1000
MAX_BATCH_BYTES = 32_000_000
BATCH_TIMEOUT_S = 0.2
IDLE_TIMEOUT_S = 0.004
GAP_CHECK_INTERVAL_S = 1.0
RECONNECT_DELAY_S = 1.0
FIRST_RESUBSCRIBE_DELAY_S = 3.0
RESUBSCRIBE_INTERVAL_S = 60.0

log = logging.getLogger(__name__)


class PendingMessage(NamedTuple):
    packet_id: int
    qos: int
    message: ParsedMessage | None


class MqttSubscriber:
    def __init__(self, settings: MqttSettings, database: Database) -> None:
        create_client(settings)  # raises now for an invalid password file, which would later look like a broker outage
        self._settings = settings
        self._database = database
        self._batch: list[PendingMessage] = []
        self._batch_bytes = 0
        self._failure_reason: ReasonCode | None = None
        self.subscribed = Event()
        self.error_message: str | None = "the broker has not responded yet"
        self.last_iteration_s = time.monotonic()

    def run(self, stop_event: Event) -> None:
        while not stop_event.is_set():
            try:
                self._run_session(stop_event)
            except (OSError, UnicodeError, SettingsError) as error:
                host, port = self._settings.address
                self._record_error(f"the broker at {host}:{port}: {error}")
            except SQLAlchemyError as error:
                cause = describe_database_error(error)
                self._record_error(f"database error, so events stay queued at the broker: {cause}")
            self.last_iteration_s = time.monotonic()
            stop_event.wait(RECONNECT_DELAY_S)

    def _record_error(self, message: str) -> None:
        if message != self.error_message:
            log.warning("%s", message)
        self.error_message = message

    def _run_session(self, stop_event: Event) -> None:
        client = self._connect_client()
        try:
            start_s = time.monotonic()
            next_gap_check_s = start_s
            next_resubscribe_s = start_s + FIRST_RESUBSCRIBE_DELAY_S
            while not stop_event.is_set():
                has_backlog = self._receive_batch(client)
                self._commit_batch(client)
                now_s = time.monotonic()
                self.last_iteration_s = now_s
                if not self.subscribed.is_set():
                    if now_s - start_s > HANDSHAKE_TIMEOUT_S and not client.is_connected():
                        raise ConnectionError(f"no response within {HANDSHAKE_TIMEOUT_S:g} s")
                elif now_s >= next_gap_check_s:
                    next_gap_check_s = now_s + GAP_CHECK_INTERVAL_S
                    self._request_replays(client, has_backlog)
                    if self.error_message:
                        log.info("listening to the broker at %s:%d", *self._settings.address)
                        self.error_message = None
                    # Resubscribing fetches the retained statuses again. A broker with a full queue drops them, and a
                    # stopped station sends no further status.
                    if now_s >= next_resubscribe_s and not has_backlog:
                        next_resubscribe_s = now_s + RESUBSCRIBE_INTERVAL_S
                        client.subscribe(STATUS_TOPIC, qos=1)
        finally:
            self.subscribed.clear()
            client.disconnect()

    def _connect_client(self) -> Client:
        self._clear_batch()
        self._failure_reason = None
        settings = self._settings
        # The client id derives from the database id, so a second center does not take over this center's session.
        client = create_client(settings, f"leafwatch{self._database.id[:14]}", reconnect=False, persistent_session=True)
        client.manual_ack_set(True)
        client.suppress_exceptions = False
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        if settings.version == "5":
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = SESSION_EXPIRY_S
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            client.connect(*settings.address, settings.keepalive_s, clean_start=False, properties=properties)
        else:
            client.connect(*settings.address, settings.keepalive_s)
        return client

    def _on_connect(
        self, client: Client, _userdata: object, _flags: object, reason: ReasonCode, _properties: object
    ) -> None:
        if reason.is_failure:
            self._failure_reason = reason
        else:
            client.subscribe([(topic, 1) for topic in TOPICS])

    def _on_subscribe(
        self, _client: Client, _userdata: object, _packet_id: int, reasons: list[ReasonCode], _properties: object
    ) -> None:
        self._failure_reason = next((reason for reason in reasons if reason.is_failure), None)
        self.subscribed.set()

    def _on_message(self, _client: Client, _userdata: object, message: MQTTMessage) -> None:
        parsed = parse_message(message.topic, bytes(message.payload), message.retain)
        self._batch.append(PendingMessage(message.mid, message.qos, parsed))
        self._batch_bytes += len(message.payload)

    def _receive_batch(self, client: Client) -> bool:
        """Read until the connection is idle, so that a few messages have low latency and many share one commit.

        Returns:
            True if the broker probably has more messages queued.
        """
        deadline_s = time.monotonic() + BATCH_TIMEOUT_S
        while len(self._batch) < MAX_BATCH_MESSAGES and self._batch_bytes < MAX_BATCH_BYTES:
            message_count = len(self._batch)
            poll_start_s = time.monotonic()
            if poll_start_s > deadline_s:
                return message_count >= MAX_BATCH_MESSAGES / 2
            error_code = client.loop(IDLE_TIMEOUT_S if message_count else BATCH_TIMEOUT_S)
            if self._failure_reason:
                raise ConnectionError(f"connection or subscription refused: {self._failure_reason}")
            if error_code:
                raise ConnectionError("the connection was closed")
            if len(self._batch) == message_count and time.monotonic() - poll_start_s >= IDLE_TIMEOUT_S:
                return False
        return True

    def _commit_batch(self, client: Client) -> None:
        batch = self._batch
        self._clear_batch()
        messages = [pending.message for pending in batch if pending.message]
        if messages:
            store_batch(self._database, messages)
        for pending in batch:
            client.ack(pending.packet_id, pending.qos)

    def _clear_batch(self) -> None:
        self._batch = []
        self._batch_bytes = 0

    def _request_replays(self, client: Client, has_backlog: bool) -> None:
        """Update the gaps. With a backlog nothing is requested, because replays would lengthen the broker's queue."""
        now = datetime.now(UTC)
        with self._database.begin_write() as connection:
            stations = load_stations(connection, now)
            update_gaps(connection, stations, now)
            requests = [] if has_backlog else claim_due_requests(connection, stations, now)
        for station, command in requests:
            client.publish(build_station_topic(station.site, station.name, "command"), command.model_dump_json(), qos=1)
