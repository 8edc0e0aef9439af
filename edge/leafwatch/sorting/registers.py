"""The Modbus register map, as documented in docs/line.md."""

from enum import IntFlag
from typing import NamedTuple, get_args

from leafwatch.codes import Cause

INPUT_ADDRESS = 0
OUTPUT_ADDRESS = 10
MAX_REGISTER_VALUE = 0xFFFF
CAUSES_BY_CODE: tuple[Cause | None, ...] = (None, *get_args(Cause))


class InputRegisters(NamedTuple):
    """The registers that the PLC writes, from `INPUT_ADDRESS`."""

    heartbeat: int = 0
    trigger_id: int = 0
    ack_id: int = 0
    recipe: int = 0


class StatusFlag(IntFlag):
    READY = 1
    RESULT_VALID = 2
    PASS = 4
    OVERRUN = 8
    ERROR = 16
    SHADOW = 32


class OutputRegisters(NamedTuple):
    """The registers that the PLC reads in one request, from `OUTPUT_ADDRESS`."""

    heartbeat: int = 0
    flags: int = 0
    trigger_id: int = 0
    result_id: int = 0
    pass_id: int = 0
    grade: int = 0
    cause: int = 0
    recipe: int = 0


def increment_head_id(head_id: int) -> int:
    """Return the next id. It wraps from 65535 to 1, because 0 means no head."""
    return head_id % MAX_REGISTER_VALUE + 1
