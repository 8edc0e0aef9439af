"""Tests a broker on a separate connection, without disconnecting a station that uses it."""

from queue import Empty, SimpleQueue

from paho.mqtt.reasoncodes import ReasonCode

from leafwatch.errors import BrokerError, SettingsError
from leafwatch.messages.events import Status, build_station_topic
from leafwatch.mqtt.client import HANDSHAKE_TIMEOUT_S, create_client, open_connection
from leafwatch.settings.mqtt import MqttSettings


def probe_broker(settings: MqttSettings, status: Status | None = None) -> None:
    """Connect to the broker. If `status` is given, also publish it, not retained, to test the access control list.

    Raises:
        BrokerError: The credentials cannot be loaded, the connection fails, or the broker rejects `status`.
    """
    broker_name = "the broker at {}:{}".format(*settings.address)
    acknowledgements: SimpleQueue[ReasonCode] = SimpleQueue()
    try:
        client = create_client(settings, reconnect=False)
        client.on_publish = lambda _client, _data, _id, reason, _properties: acknowledgements.put(reason)
        with open_connection(client, settings):
            if status:
                topic = build_station_topic(status.site, status.station, "status")
                client.publish(topic, status.model_dump_json(exclude_none=True), qos=1)
                reason = acknowledgements.get(timeout=HANDSHAKE_TIMEOUT_S)
                if reason.is_failure:
                    raise BrokerError(f"{broker_name} does not allow this user to write to {topic}: {reason}")
    except SettingsError as error:
        raise BrokerError(str(error)) from error
    except Empty:
        raise BrokerError(f"{broker_name}: no response within {HANDSHAKE_TIMEOUT_S:g} s") from None
    except (OSError, UnicodeError) as error:
        raise BrokerError(f"{broker_name}: {str(error) or 'no response'}") from error
