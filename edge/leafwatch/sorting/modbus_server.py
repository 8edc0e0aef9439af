"""The Modbus TCP server: an adapter between pymodbus and `Handshake`."""

import asyncio
import logging
import socket
import time
from threading import Thread

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from leafwatch.errors import SettingsError
from leafwatch.settings.line import ModbusSettings
from leafwatch.sorting.handshake import TIMER_INTERVAL_S, Handshake
from leafwatch.sorting.registers import INPUT_ADDRESS, OUTPUT_ADDRESS, InputRegisters, OutputRegisters

REGISTER_FUNCTION_CODES = (3, 4, 6, 16, 23)
ANY_UNIT_ID = 0
IDLE_CONNECTION_TIMEOUT_S = 60  # a PLC that restarts does not close its previous connection
INPUT_COUNT = len(InputRegisters._fields)
OUTPUT_COUNT = len(OutputRegisters._fields)
RESULT_ID_ADDRESS = OUTPUT_ADDRESS + OutputRegisters._fields.index("result_id")

logging.getLogger("pymodbus").setLevel(logging.CRITICAL)  # otherwise it logs every malformed packet


class ModbusServer:
    """Serves the registers and runs the handshake's timers on a dedicated thread."""

    def __init__(self, settings: ModbusSettings, handshake: Handshake) -> None:
        self._settings = settings
        self._handshake = handshake
        _check_address_available(settings)
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(self._start_listening())
        self._thread = Thread(target=self._loop.run_forever, name="modbus", daemon=True)
        self._loop.call_soon(self._run_timers)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop_listening(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start_listening(self) -> ModbusTcpServer:
        blocks = [
            SimData(INPUT_ADDRESS, count=INPUT_COUNT, datatype=DataType.REGISTERS),
            SimData(OUTPUT_ADDRESS, count=OUTPUT_COUNT, datatype=DataType.REGISTERS, readonly=True),
        ]
        address = self._settings.host, self._settings.port
        device = SimDevice(ANY_UNIT_ID, blocks, action=self._handle_request)
        server = ModbusTcpServer(device, address=address, max_silence=IDLE_CONNECTION_TIMEOUT_S)
        await server.serve_forever(background=True)
        return server

    async def _stop_listening(self) -> None:
        await self._server.shutdown()
        await asyncio.sleep(TIMER_INTERVAL_S)  # lets the connection tasks finish

    def _run_timers(self) -> None:
        self._handshake.check_timeouts(time.monotonic())
        self._loop.call_later(TIMER_INTERVAL_S, self._run_timers)

    async def _handle_request(
        self,
        function_code: int,
        _start_address: int,
        address: int,
        count: int,
        registers: list[int],
        written_values: list[int] | list[bool] | None,
    ) -> ExcCodes | None:
        if function_code not in REGISTER_FUNCTION_CODES:
            return ExcCodes.ILLEGAL_FUNCTION
        if written_values:
            registers[address : address + count] = written_values
            inputs = InputRegisters(*registers[INPUT_ADDRESS : INPUT_ADDRESS + INPUT_COUNT])
            self._handshake.write_inputs(inputs, time.monotonic())
        elif address >= OUTPUT_ADDRESS:
            includes_result = address <= RESULT_ID_ADDRESS < address + count
            outputs = self._handshake.read_outputs(time.monotonic(), includes_result=includes_result)
            registers[OUTPUT_ADDRESS : OUTPUT_ADDRESS + OUTPUT_COUNT] = map(int, outputs)
        return None


def _check_address_available(settings: ModbusSettings) -> None:
    """Bind the address once, because pymodbus does not report why it cannot listen."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        message = f"line.modbus: cannot listen: {error.strerror}"
        if isinstance(error, PermissionError):
            message += "; a port under 1024 needs CAP_NET_BIND_SERVICE"
        raise SettingsError(message) from error
