"""Measures the wall time and peak memory of one `leafwatch` command, including its startup."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from support.command import LEAFWATCH_EXECUTABLE


class CommandCost(NamedTuple):
    duration_s: float
    memory_mb: float


def read_peak_memory_kb(pid):
    """Not `ru_maxrss`, which for a child process starts at the size of its parent."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0])


def measure_command(*arguments):
    with TemporaryFile("w+") as log:
        peak_memory_kb = 0
        start_s = time.perf_counter()
        process = subprocess.Popen([LEAFWATCH_EXECUTABLE, *map(str, arguments)], stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(OSError, IndexError):  # the process has just exited
                peak_memory_kb = read_peak_memory_kb(process.pid)
            time.sleep(0.005)
        log.seek(0)
        assert process.returncode == 0, log.read()
        return CommandCost(time.perf_counter() - start_s, peak_memory_kb / 1024)
