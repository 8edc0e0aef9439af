"""An embedded MQTT broker, so that the demo needs no installed one."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

from amqtt.broker import Broker
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.session import Session

LOOPBACK_ADDRESS = "127.0.0.1"
DRAIN_POLL_INTERVAL_S = 0.01


class DrainingBroker(Broker):  # type: ignore[misc]
    """Forwards a client's queued messages before handling its disconnect. amqtt would drop them, even if acked."""

    async def _client_message_loop(self, client_session: Session, handler: BrokerProtocolHandler) -> None:
        wait_for_disconnect = handler.wait_disconnect

        async def wait_for_disconnect_and_drain() -> DisconnectPacket | None:
            packet = await wait_for_disconnect()
            while not client_session.delivered_message_queue.empty():
                await asyncio.sleep(DRAIN_POLL_INTERVAL_S)
            return packet

        handler.wait_disconnect = wait_for_disconnect_and_drain
        await super()._client_message_loop(client_session, handler)


@contextmanager
def run_embedded_broker() -> Iterator[int]:
    """Run a broker on the loopback interface, and yield its port."""
    port = find_free_port()
    for logger_name in ("amqtt", "asyncio"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)

    async def start_broker() -> Broker:
        broker = DrainingBroker(
            {
                "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK_ADDRESS}:{port}"}},
                "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
            }
        )
        await broker.start()
        return broker

    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="broker", daemon=True).start()
    broker = asyncio.run_coroutine_threadsafe(start_broker(), loop).result()
    try:
        yield port
    finally:
        asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


def find_free_port() -> int:
    with socket.create_server((LOOPBACK_ADDRESS, 0)) as listener:
        return int(listener.getsockname()[1])
