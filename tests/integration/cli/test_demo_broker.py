from contextlib import closing

from leafwatch.cli.demo_broker import run_embedded_broker
from support.mosquitto import Subscriber
from support.polling import wait_until

MESSAGE_COUNT = 200


def test_acknowledged_messages_are_delivered_after_the_sender_disconnects():
    with run_embedded_broker() as port, closing(Subscriber(port)) as receiver:
        with closing(Subscriber(port)) as sender:
            sender.client.unsubscribe("leafwatch/#")
            publications = [
                sender.client.publish("leafwatch/a/b/events/plant", str(index), qos=1) for index in range(MESSAGE_COUNT)
            ]
            for publication in publications:
                publication.wait_for_publish(5)
        wait_until(lambda: len(receiver.messages) >= MESSAGE_COUNT)
    assert receiver.get_events() == list(range(MESSAGE_COUNT))
