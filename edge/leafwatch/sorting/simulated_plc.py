"""A simulated PLC that follows the handshake rules in docs/line.md."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, Lock, Thread

from pymodbus.client import ModbusTcpClient
from pymodbus.exceptions import ModbusException

from leafwatch.settings.line import LineSettings
from leafwatch.sorting.handshake import HEARTBEAT_TIMEOUT_S
from leafwatch.sorting.registers import (
    CAUSES_BY_CODE,
    INPUT_ADDRESS,
    MAX_REGISTER_VALUE,
    OUTPUT_ADDRESS,
    InputRegisters,
    OutputRegisters,
    StatusFlag,
    increment_head_id,
)

SCAN_INTERVAL_S = 0.005
RESPONSE_TIMEOUT_S = 0.1

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # otherwise it logs every failed connection


@dataclass(eq=False)
class HeadInTransit:
    """A head between the camera and the gate."""

    id: int | None  # with `numbering: station`, None until the station has assigned it
    announced_s: float = field(default_factory=time.monotonic)
    is_echoed: bool = False
    passed: bool = False
    cause: str | None = "no_answer"
    grade: int = 0
    result_ms: float | None = None
    shadow: bool = False


class SimulatedPlc:
    """Scans the station's registers on a dedicated thread, which calls `on_decided` once for each head."""

    def __init__(
        self, line: LineSettings, on_decided: Callable[[HeadInTransit], None], recipe: int = 0, last_id: int = 0
    ) -> None:
        assert line.modbus
        self._line = line
        self._on_decided = on_decided
        self._last_id = last_id
        self._client = ModbusTcpClient(line.modbus.host, port=line.modbus.port, timeout=RESPONSE_TIMEOUT_S, retries=0)
        self._inputs = InputRegisters(recipe=recipe)
        self._outputs = OutputRegisters()
        self._station_heartbeat_s = -math.inf
        self._pending_heads: list[HeadInTransit] = []
        self._lock = Lock()
        self._stop = Event()
        self._thread = Thread(target=self._run_scan_loop, name="plc", daemon=True)
        self._thread.start()

    @property
    def is_ready(self) -> bool:
        is_station_alive = time.monotonic() - self._station_heartbeat_s < HEARTBEAT_TIMEOUT_S
        return is_station_alive and bool(self._outputs.flags & StatusFlag.READY)

    @property
    def not_ready_reason(self) -> str:
        if not self._outputs.flags:
            return "does not respond"
        return f"is not ready: it has no camera, or its settings have no recipe {self._inputs.recipe}"

    def announce_head(self) -> HeadInTransit:
        """Simulate a head that interrupts the light barrier."""
        with self._lock:
            if self._line.numbering == "plc":
                self._last_id = increment_head_id(self._last_id)
                self._inputs = self._inputs._replace(trigger_id=self._last_id)
            head = HeadInTransit(self._inputs.trigger_id or None)
            self._pending_heads.append(head)
            return head

    def close(self, drain: bool = True) -> None:
        """With `drain`, first wait until every announced head is decided."""
        while drain and self._pending_heads:
            time.sleep(SCAN_INTERVAL_S)
        self._stop.set()
        self._thread.join()
        if drain:
            self._exchange_registers()  # sends the last acknowledgement
        self._client.close()

    def _run_scan_loop(self) -> None:
        while not self._stop.wait(SCAN_INTERVAL_S):
            outputs = self._exchange_registers()
            with self._lock:
                now_s = time.monotonic()
                answered_heads = self._process_outputs(outputs, now_s) if outputs else []
                overdue_heads = [head for head in self._pending_heads if self._is_overdue(head, now_s)]
                for head in answered_heads + overdue_heads:
                    self._on_decided(head)
                    self._pending_heads.remove(head)

    def _exchange_registers(self) -> OutputRegisters | None:
        """Write the inputs and read the outputs in one request. Return None if the request fails."""
        with self._lock:
            inputs = self._inputs._replace(heartbeat=(self._inputs.heartbeat + 1) & MAX_REGISTER_VALUE)
            self._inputs = inputs
        with suppress(ModbusException, OSError):
            response = self._client.readwrite_registers(
                read_address=OUTPUT_ADDRESS,
                read_count=len(OutputRegisters._fields),
                write_address=INPUT_ADDRESS,
                values=list(inputs),
            )
            if not response.isError():
                return OutputRegisters(*response.registers)
        self._client.close()
        self._outputs = self._outputs._replace(flags=0)
        return None

    def _process_outputs(self, outputs: OutputRegisters, now_s: float) -> list[HeadInTransit]:
        """Return the heads that `outputs` answers before their deadline."""
        previous_outputs = self._outputs
        self._outputs = outputs
        if outputs.heartbeat != previous_outputs.heartbeat:
            self._station_heartbeat_s = now_s
        for head in self._pending_heads:
            if now_s - head.announced_s <= self._line.max_lag_ms / 1000:
                if head.id is None and outputs.trigger_id not in (0, previous_outputs.trigger_id):
                    head.id = outputs.trigger_id
                if head.id == outputs.trigger_id:
                    head.is_echoed = True
        if not outputs.flags & StatusFlag.RESULT_VALID:
            return []
        self._inputs = self._inputs._replace(ack_id=outputs.result_id)  # even if it matches no head
        answered_heads = [
            head for head in self._pending_heads if head.id == outputs.result_id and not self._is_overdue(head, now_s)
        ]
        for head in answered_heads:
            _apply_result(head, outputs, now_s)
        return answered_heads

    def _is_overdue(self, head: HeadInTransit, now_s: float) -> bool:
        return now_s - head.announced_s > self._line.deadline_ms / 1000


def _apply_result(head: HeadInTransit, outputs: OutputRegisters, now_s: float) -> None:
    head.passed = head.is_echoed and outputs.pass_id == head.id
    # A pass whose id was not echoed within `most_lag_ms` is a late reject.
    reject_cause = CAUSES_BY_CODE[outputs.cause % len(CAUSES_BY_CODE)] or "late"
    head.cause = None if head.passed else reject_cause
    head.grade = outputs.grade if head.passed or outputs.cause else 0
    head.result_ms = 1000 * (now_s - head.announced_s)
    head.shadow = bool(outputs.flags & StatusFlag.SHADOW)
