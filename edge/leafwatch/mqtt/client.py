"""Creates a paho client from the settings, and opens one connection with it."""

import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from leafwatch.errors import SettingsError
from leafwatch.settings.mqtt import MqttSettings

HANDSHAKE_TIMEOUT_S = 10.0


def create_client(
    settings: MqttSettings, client_id: str = "", reconnect: bool = True, persistent_session: bool = False
) -> Client:
    """Return an unconnected client with the credentials and TLS context of `settings`.

    `persistent_session` applies to MQTT 3.1.1 only. With MQTT 5, the caller requests it when connecting.

    Raises:
        SettingsError: A password, certificate or key cannot be loaded.
    """
    is_version_5 = settings.version == "5"
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if is_version_5 else not persistent_session,
        protocol=MQTTProtocolVersion.MQTTv5 if is_version_5 else MQTTProtocolVersion.MQTTv311,
        reconnect_on_failure=reconnect,
    )
    # An exception in a callback would end the network thread while the client still reports that it is connected.
    client.suppress_exceptions = True
    client.reconnect_delay_set(min_delay=1, max_delay=5)
    try:
        if settings.username:
            client.username_pw_set(settings.username, _load_password(settings))
        if settings.uses_tls:
            context = ssl.create_default_context(cafile=settings.ca_file)
            if settings.cert_file:
                context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
            client.tls_set_context(context)
    except UnicodeError:  # not chained, because its message quotes a byte of the password
        raise SettingsError("mqtt: the password is not UTF-8 text") from None
    except OSError as error:
        raise SettingsError(f"mqtt: cannot load the password, certificate or key file: {error}") from error
    return client


@contextmanager
def open_connection(
    client: Client,
    settings: MqttSettings,
    subscriptions: Sequence[tuple[str, int]] = (),
    on_disconnect: Callable[[ReasonCode], None] = lambda _reason: None,
) -> Iterator[Properties | None]:
    """Connect, subscribe to each (topic, QoS) in order, and yield the broker's CONNACK properties.

    Raises:
        OSError: The broker is unreachable, refuses the connection, or does not respond in `HANDSHAKE_TIMEOUT_S`.
    """
    responses: SimpleQueue[tuple[ReasonCode, Properties | None] | None] = SimpleQueue()  # None means disconnected

    def handle_disconnect(_client: Client, _data: object, _flags: object, reason: ReasonCode, _extra: object) -> None:
        responses.put(None)
        on_disconnect(reason)

    def wait_for_response() -> tuple[ReasonCode, Properties | None]:
        try:
            response = responses.get(timeout=HANDSHAKE_TIMEOUT_S)
        except Empty:
            raise ConnectionError(f"no response within {HANDSHAKE_TIMEOUT_S:g} s") from None
        if response is None:
            raise ConnectionError("connection closed without a response; check mqtt.tls and mqtt.version")
        return response

    client.on_connect = lambda _client, _data, _flags, reason, properties: responses.put((reason, properties))
    client.on_subscribe = lambda _client, _data, _id, reasons, properties: responses.put((reasons[0], properties))
    client.on_disconnect = handle_disconnect
    client.connect(*settings.address, keepalive=settings.keepalive_s)
    client.loop_start()
    try:
        reason, connack_properties = wait_for_response()
        if reason.is_failure:
            raise ConnectionError(f"connection rejected: {reason}")
        for topic, qos in subscriptions:
            client.subscribe(topic, qos)
            wait_for_response()
        yield connack_properties
    finally:
        client.disconnect()
        client.loop_stop()


def _load_password(settings: MqttSettings) -> str | None:
    password_path = settings.password_file
    credential_name = settings.password_credential
    if credential_name:
        credentials_directory = os.environ.get("CREDENTIALS_DIRECTORY")
        if not credentials_directory:
            raise SettingsError(
                f"mqtt: password_credential '{credential_name}' requires a systemd unit with "
                f"LoadCredential={credential_name}"
            )
        password_path = Path(credentials_directory, credential_name)
    if password_path:
        return password_path.read_text(encoding="utf-8-sig").rstrip("\n")
    return settings.password.get_secret_value() if settings.password else None
