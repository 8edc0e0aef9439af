"""`leafwatch watch`: prints the events and state changes of every station on a broker."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode
from pydantic import ValidationError

from leafwatch.cli.formatting import format_plant
from leafwatch.codes import describe_finding
from leafwatch.errors import BrokerError, escape_unprintable
from leafwatch.messages.events import (
    EVENT_ADAPTER,
    AlertEvent,
    Event,
    PatrolEvent,
    PlantEvent,
    SceneEvent,
    SlotEvent,
    Status,
)
from leafwatch.mqtt.client import HANDSHAKE_TIMEOUT_S, create_client
from leafwatch.settings.loader import load_settings
from leafwatch.settings.mqtt import MqttSettings
from leafwatch.signals import install_signal_handlers

TOPIC_FILTERS = ("leafwatch/+/+/events/+", "leafwatch/+/+/status")
MAX_RECENT_EVENT_IDS = 10_000

log = logging.getLogger(__name__)


class MessagePrinter:
    """Prints each event once, and each change of a station's state. Sets `stop` when standard output is closed."""

    def __init__(self, as_json: bool, stop: threading.Event) -> None:
        self._as_json = as_json
        self._stop = stop
        self._recent_event_ids: dict[str, None] = {}  # an insertion-ordered set
        self.states: dict[str, str] = {}  # by "site/station"

    def on_message(self, _client: Client, _data: object, message: MQTTMessage) -> None:
        try:
            process_payload = self._process_status if message.topic.endswith("/status") else self._process_event
            line = process_payload(bytes(message.payload))
            if line:
                text = line if self._as_json else escape_unprintable(line)
                print(f"{text}\n", end="", flush=True)  # one write, so that other threads cannot split the line
        except ValidationError:
            if message.payload:  # an empty payload only clears a retained status
                log.warning("%s: not a leafwatch message", escape_unprintable(message.topic))
        except BrokenPipeError:
            self._stop.set()

    def _process_status(self, payload: bytes) -> str | None:
        """Return the line to print, or None if the station's state is unchanged or the output is JSON."""
        status = Status.model_validate_json(payload)
        station_name = f"{status.site}/{status.station}"
        previous_state = self.states.get(station_name)
        self.states[station_name] = status.state
        if self._as_json or previous_state == status.state:
            return None
        reason = f" ({status.reason.replace('_', ' ')})" if status.reason else ""
        return f"{'':8}  {station_name}  is {status.state}{reason}"

    def _process_event(self, payload: bytes) -> str | None:
        """Return the line to print, or None for a duplicate."""
        event = EVENT_ADAPTER.validate_json(payload)
        if event.id in self._recent_event_ids:
            return None
        self._recent_event_ids[event.id] = None
        if len(self._recent_event_ids) > MAX_RECENT_EVENT_IDS:
            del self._recent_event_ids[next(iter(self._recent_event_ids))]
        if self._as_json:
            return json.dumps(json.loads(payload))
        header = f"{event.time.astimezone():%H:%M:%S}  {event.site}/{event.station}  {event.seq:>5} {event.type:10}"
        return f"{header}  {_format_event_details(event)}"


def _format_event_details(event: Event) -> str:
    match event:
        case PlantEvent():
            return f"{format_plant(event.model_dump()):56}  {event.location or event.source}"
        case SceneEvent(grade=str(grade)):
            cause = (event.cause or "").replace("_", " ")
            details = ", ".join(filter(None, [cause, *event.findings]))
            return f"{grade:8}  {details:46}  {event.trigger_id or event.source}"
        case SceneEvent():
            plant_count = len(event.plant_ids)
            details = event.error or event.reason or f"{plant_count} {'plant' if plant_count == 1 else 'plants'}"
            return f"{event.verdict:8}  {details:46}  {event.trigger_id or event.source}"
        case SlotEvent():
            details = f"its plant was {event.gone}" if event.gone else ""
            return f"{event.state.replace('_', ' '):8}  {details:46}  {event.location}"
        case PatrolEvent(state="ended"):
            coverage = f"{event.occupied} slots occupied, {event.empty} empty, {event.not_seen} not seen"
            return f"{event.state:8}  {event.patrol_id}: {coverage}"
        case PatrolEvent():
            return f"{event.state:8}  {event.patrol_id}"
        case AlertEvent():
            return f"{event.state:8}  {event.message}"
        case _:
            return f"{'':8}  {describe_finding(event.label, event.type, event.tested_on_real)} ({event.score:.2f})"


@contextmanager
def subscribe_to_stations(settings: MqttSettings, printer: MessagePrinter) -> Iterator[None]:
    """Pass messages to `printer` during the block. Reconnects indefinitely once the first connection has succeeded.

    Raises:
        BrokerError: The first connection or subscription fails.
    """
    has_response = threading.Event()
    rejections: list[ReasonCode] = []

    def on_connect(client: Client, _data: object, _flags: object, reason: ReasonCode, _properties: object) -> None:
        if reason.is_failure:
            rejections.append(reason)
            has_response.set()
        else:
            client.subscribe([(topic_filter, 1) for topic_filter in TOPIC_FILTERS])

    def on_subscribe(_client: Client, _data: object, _mid: int, reasons: list[ReasonCode], _properties: object) -> None:
        rejections.extend(reason for reason in reasons if reason.is_failure)
        has_response.set()

    client = create_client(settings)
    client.on_connect = on_connect
    client.on_subscribe = on_subscribe
    client.on_message = printer.on_message
    broker_name = "the broker at {}:{}".format(*settings.address)
    try:
        client.connect(*settings.address, keepalive=settings.keepalive_s)
    except (OSError, ValueError) as error:
        raise BrokerError(f"cannot reach {broker_name}: {error}") from error
    client.loop_start()
    try:
        if not has_response.wait(HANDSHAKE_TIMEOUT_S):
            raise BrokerError(f"{broker_name} did not respond within {HANDSHAKE_TIMEOUT_S:g} s")
        if rejections:
            raise BrokerError(f"{broker_name} rejected the connection or subscription: {rejections[0]}")
        client.on_disconnect = lambda *_: log.warning(
            "lost the connection to %s; events published until it is restored will not be shown", broker_name
        )
        log.info("watching %s; press Ctrl-C to stop", broker_name)
        yield
    finally:
        client.on_disconnect = None
        client.disconnect()
        client.loop_stop()


def watch_broker(config: Path | None, host: str | None, port: int | None, as_json: bool) -> None:
    overrides = {key: value for key, value in (("host", host), ("port", port)) if value}
    stop = install_signal_handlers()
    settings = load_settings(config).mqtt.model_copy(update=overrides)
    with subscribe_to_stations(settings, MessagePrinter(as_json, stop)):
        stop.wait()
