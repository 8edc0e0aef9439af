import json

import pytest

from leafwatch.messages.commands import PatrolCommand, ReplayCommand
from leafwatch.station.command_queue import MAX_QUEUED_PER_TYPE, NO_SOURCE_REASON, CommandQueue, RejectedTrigger
from support.station_doubles import ScriptedSource

TRIGGER = json.dumps({"type": "trigger", "id": "a"}).encode()
PATROL_START = json.dumps({"type": "patrol", "action": "start"}).encode()
REPLAY = json.dumps({"type": "replay", "from_seq": 1, "to_seq": 2}).encode()


def test_commands_keep_their_order_of_arrival():
    commands = CommandQueue()
    for payload in (REPLAY, TRIGGER, PATROL_START):
        commands.submit_payload(payload)
    assert [type(entry.command) for entry in commands.pop_entries()] == [ReplayCommand, RejectedTrigger, PatrolCommand]
    assert commands.pop_entries() == []


def test_accepted_trigger_bypasses_the_queue():
    commands = CommandQueue()
    target = ScriptedSource()
    commands.set_trigger_target(target)
    commands.submit_payload(TRIGGER)
    assert [trigger.id for trigger in target.triggers] == ["a"]
    assert commands.pop_entries() == []


def test_rejected_trigger_is_queued_with_its_reason():
    commands = CommandQueue()
    commands.submit_payload(TRIGGER)
    (entry,) = commands.pop_entries()
    assert entry.command.trigger.id == "a"
    assert entry.command.reason == NO_SOURCE_REASON
    assert commands.dropped_count == 0


@pytest.mark.parametrize("payload", [b"\xff{", b'{"type": "reboot"}', b" " * 20_000 + TRIGGER], ids=len)
def test_invalid_payload_is_counted_and_not_queued(payload):
    commands = CommandQueue()
    commands.submit_payload(payload)
    assert commands.dropped_count == 1
    assert commands.pop_entries() == []


def test_overflow_of_one_type_does_not_displace_another():
    commands = CommandQueue()
    for _ in range(MAX_QUEUED_PER_TYPE + 3):
        commands.submit_payload(TRIGGER)
    commands.submit_payload(PATROL_START)
    assert commands.dropped_count == 3
    assert isinstance(commands.pop_entries()[-1].command, PatrolCommand)
