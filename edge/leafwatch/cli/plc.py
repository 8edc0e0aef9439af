"""`leafwatch plc`: a simulated PLC, for commissioning a station before the real PLC is connected."""

import itertools
import logging
import statistics
import time
from collections import Counter
from pathlib import Path
from threading import Event

from leafwatch.errors import LeafwatchError, SettingsError
from leafwatch.settings.line import LineSettings
from leafwatch.settings.loader import load_settings
from leafwatch.signals import install_signal_handlers
from leafwatch.sorting.grading import describe_cause
from leafwatch.sorting.simulated_plc import HeadInTransit, SimulatedPlc

READY_TIMEOUT_S = 10
READY_POLL_INTERVAL_S = 0.05
UNGRADED_CAUSES = ("no_answer", "late", "not_ready", "no_picture", "overrun")

log = logging.getLogger(__name__)


def run_plc_simulator(config: Path, head_count: int | None, heads_per_minute: float, recipe: int) -> int:
    line = load_settings(config).line
    if not (line and line.modbus):
        raise SettingsError(f"{config} has no line.modbus, so there is no Modbus server to connect to")
    return send_heads(line, install_signal_handlers(), head_count, heads_per_minute, recipe)


def send_heads(
    line: LineSettings, stop: Event, head_count: int | None, heads_per_minute: float, recipe: int = 0
) -> int:
    """Announce `head_count` heads, or without a limit if it is None, until `stop` is set.

    Returns the exit code: 1 if any head was not graded before its deadline.
    """
    assert line.modbus
    cause_counts: Counter[str | None] = Counter()
    latencies_ms: list[float] = []

    def report_head(head: HeadInTransit) -> None:
        cause_counts[head.cause] += 1
        if head.result_ms:
            latencies_ms.append(head.result_ms)
        # Text and newline go in one write, because the demo prints from several threads.
        print(f"{_format_head(head)}\n", end="", flush=True)

    plc = SimulatedPlc(line, report_head, recipe)
    try:
        ready_deadline_s = time.monotonic() + READY_TIMEOUT_S
        while not plc.is_ready and not stop.wait(READY_POLL_INTERVAL_S):
            if time.monotonic() > ready_deadline_s:
                raise LeafwatchError(f"the station at {line.modbus.host}:{line.modbus.port} {plc.not_ready_reason}")
        start_s = time.monotonic()
        for index in itertools.islice(itertools.count(), head_count):
            due_s = start_s + index * 60 / heads_per_minute
            if stop.wait(max(0, due_s - time.monotonic())):
                break
            plc.announce_head()
    finally:
        plc.close()
    if latencies_ms:
        log.info(
            "%d of %d heads passed; result latency: median %.0f ms, maximum %.0f ms",
            cause_counts[None],
            cause_counts.total(),
            statistics.median(latencies_ms),
            max(latencies_ms),
        )
    return 1 if any(cause_counts[cause] for cause in UNGRADED_CAUSES) else 0


def _format_head(head: HeadInTransit) -> str:
    decision = "pass" if head.passed else f"reject: {describe_cause(head.cause)}"
    text = f"{'':8}  PLC  head {head.id}: {decision}"
    if head.result_ms:
        text += f", grade {head.grade}, {head.result_ms:.0f} ms"
    if head.shadow:
        text += ", in shadow mode"
    return text
