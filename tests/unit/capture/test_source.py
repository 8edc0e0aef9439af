import pytest

from leafwatch.capture.source import MAX_PENDING_TRIGGERS, SlotAddress, Trigger, TriggerQueue, TriggerRejectedError
from leafwatch.messages.commands import TriggerCommand


def test_full_trigger_queue_rejects_a_trigger():
    queue = TriggerQueue()
    for index in range(MAX_PENDING_TRIGGERS):
        queue.submit_trigger(Trigger(str(index)))
    with pytest.raises(TriggerRejectedError, match="64 triggers"):
        queue.submit_trigger(Trigger("overflow"))
    assert queue.qsize() == MAX_PENDING_TRIGGERS


@pytest.mark.parametrize(
    ("fields", "expected_address"), [({}, None), ({"rack": "A", "level": 2, "slot": 7}, SlotAddress("A", 2, 7))]
)
def test_trigger_takes_id_and_slot_address_from_the_command(fields, expected_address):
    trigger = Trigger.from_command(TriggerCommand(type="trigger", id="t1", **fields))
    assert trigger.id == "t1"
    assert trigger.slot_address == expected_address
